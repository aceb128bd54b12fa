"""torchvision's and CrowdDet's checkpoints: which model they are, and what they mean in ours."""

import dataclasses
import re
from typing import TYPE_CHECKING, Any

from zoo import Weights, ZooError

if TYPE_CHECKING:
    from torch import Tensor

    Tensors = dict[str, Tensor]

_CLASS_LAYERS = {
    "fasterrcnn": "roi_heads.box_predictor.cls_score",
    "retinanet": "head.classification_head.cls_logits",
}
_BOX_LAYER = "roi_heads.box_predictor.bbox_pred"
_COCO_ROWS = 91  # one for each category id, used or not
_RESNETS = {(False, 2): 18, (False, 6): 34, (True, 6): 50, (True, 23): 101, (True, 36): 152}
_BATCH_NORM_EPS = 1e-5

# torchvision's first COCO files predate its wrapping each convolution in a block.
_TORCHVISION_NAMES: list[tuple[str, Any]] = [
    (r"^backbone\.body\.", "backbone."),
    (r"^backbone\.fpn\.", "fpn."),
    (r"^(fpn\.(?:inner|layer)_blocks\.\d)\.(weight|bias)$", r"\1.0.\2"),
    (r"^rpn\.head\.conv\.(weight|bias)$", r"rpn.head.conv.0.0.\1"),
    (r"^(head\.\w+\.conv)\.(\d)\.(weight|bias)$", lambda old: f"{old[1]}.{int(old[2]) // 2}.0.{old[3]}"),
]
_PUBLISHED = {"image_size": 800, "anchor_size": 32.0, "anchor_growth": 2.0, "frozen_backbone_bn": True}


def identify(weights: Weights) -> str:
    if "RCNN.fc1.weight" in weights.tensors and "RPN.rpn_conv.weight" in weights.tensors:
        return "crowddet"
    return next((model for model, layer in _CLASS_LAYERS.items() if f"{layer}.weight" in weights.tensors), "")


def convert(weights: Weights) -> Weights:
    """Foreign weights under our names, with the options and classes that they imply. Others pass through."""
    model, names = identify(weights), weights.tensors
    try:
        if model == "crowddet" and "resnet50.conv1.weight" in names:
            tensors, options, classes = _from_crowddet(names)
        elif model and any(name.startswith("backbone.body.") for name in names):
            tensors, options, classes = _from_torchvision(names, model)
        else:
            return weights
    except KeyError as error:
        raise ZooError(
            f"{weights.name} looks like {model}, but not on a plain ResNet with a feature pyramid: it lacks "
            f"{error}. Use a checkpoint of that kind."
        ) from error
    return dataclasses.replace(
        weights, tensors=tensors, model=model, options=_PUBLISHED | options, facts={"classes": classes}
    )


def _from_torchvision(source: "Tensors", model: str) -> tuple["Tensors", dict[str, Any], list[str]]:
    tensors = {}
    for name, tensor in source.items():
        for old, new in _TORCHVISION_NAMES:
            name = re.sub(old, new, name)
        tensors[name] = tensor
    two_stage, class_layer = model == "fasterrcnn", _CLASS_LAYERS[model]
    second = (
        "fpn.inner_blocks.0.1.weight" if two_stage else "head.regression_head.conv.0.1.weight"
    ) in tensors
    options = {
        "backbone": _resnet(tensors),
        "version": 2 if second else 1,
        "pyramid_width": len(tensors["fpn.inner_blocks.0.0.weight"]),
        "first_level": 2 if "fpn.inner_blocks.3.0.weight" in tensors else 3,
        "anchor_ratios": [0.5, 1.0, 2.0],
        "anchor_scales": 1 if two_stage else 3,
        "max_aspect": 1333 / 800,
    }
    if two_stage:
        options |= {"head_width": tensors[f"{class_layer}.weight"].shape[1], "test_proposals": 1000}

    repeats = 1 if two_stage else 9
    rows = len(tensors[f"{class_layer}.weight"]) // repeats
    if rows != _COCO_ROWS:
        return tensors, options, [f"class {row}" for row in range(two_stage, rows)]

    from torchvision.models.detection import FasterRCNN_ResNet50_FPN_Weights

    categories = FasterRCNN_ResNet50_FPN_Weights.COCO_V1.meta["categories"]
    used = [row for row, name in enumerate(categories) if row and name != "N/A"]
    for name, tensor in tensors.items():
        if name.startswith((f"{class_layer}.", f"{_BOX_LAYER}.")):
            kept = [0, *used] if two_stage else used
            tensors[name] = tensor.unflatten(0, (repeats, rows, -1))[:, kept].flatten(0, 2)
    if not second:
        _fold_eps(tensors)
    return tensors, options, [categories[row] for row in used]


def _fold_eps(tensors: "Tensors") -> None:
    """torchvision runs its first COCO weights with a BatchNorm epsilon of 0; the scale can say the same."""
    for name in [name for name in tensors if name.startswith("backbone.") and name.endswith(".running_var")]:
        scale = name.removesuffix("running_var") + "weight"
        variance = tensors[name].float()
        tensors[scale] = (
            tensors[scale] * (1 + _BATCH_NORM_EPS / variance.where(variance > 0, float("inf"))).sqrt()
        )


def _from_crowddet(source: "Tensors") -> tuple["Tensors", dict[str, Any], list[str]]:
    # The backbone is stored twice, the second time as part of the pyramid.
    tensors = {
        re.sub(r"^resnet50\.", "backbone.", name): tensor
        for name, tensor in source.items()
        if not name.startswith("FPN.bottom_up.")
    }
    # The authors feed BGR with ImageNet's statistics, so only the order of the channels differs.
    tensors["backbone.conv1.weight"] = tensors["backbone.conv1.weight"].flip(1)
    single = "RCNN.pred_cls.weight" in tensors
    options = {
        "backbone": _resnet(tensors),
        "variant": "baseline" if single else "emd_refine" if "RCNN.fc3.weight" in tensors else "emd_simple",
        "pyramid_width": len(tensors["FPN.lateral_convs.0.weight"]),
        "head_width": len(tensors["RCNN.fc1.weight"]),
        "first_level": 2,
        "anchor_ratios": [1.0, 2.0, 3.0],
        "anchor_scales": 1,
        "max_aspect": 1400 / 800,
        "test_proposals": 1000,
        "clip_boxes": False,
        "score_floor": 0.01,
        "max_detections": 0,
    }
    rows = len(tensors["RCNN.pred_cls.weight" if single else "RCNN.emd_pred_cls_0.weight"])
    return tensors, options, ["person"] if rows == 2 else [f"class {row}" for row in range(1, rows)]


def _resnet(tensors: "Tensors") -> str:
    blocks = sum(bool(re.fullmatch(r"backbone\.layer3\.\d+\.conv1\.weight", name)) for name in tensors)
    if depth := _RESNETS.get(("backbone.layer1.0.conv3.weight" in tensors, blocks)):
        return f"resnet{depth}"
    raise KeyError("the stages of a ResNet-18 to -152")
