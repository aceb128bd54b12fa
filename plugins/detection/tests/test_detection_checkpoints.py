"""Foreign checkpoints. The published files are not at hand, so these have their layout and random values."""

import re

import pytest
import torch
import torch.nn.functional as F
from box_exports import export
from PIL import Image
from tiny_detectors import scene
from torchvision.models import detection, resnet18
from torchvision.models.detection.faster_rcnn import FastRCNNConvFCHead, FastRCNNPredictor, TwoMLPHead
from torchvision.models.detection.retinanet import RetinaNetHead
from torchvision.models.detection.rpn import RPNHead
from torchvision.ops import FrozenBatchNorm2d
from torchvision.ops.feature_pyramid_network import LastLevelP6P7
from torchvision.transforms.functional import to_tensor

import zoo

COCO = detection.FasterRCNN_ResNet50_FPN_Weights.COCO_V1.meta["categories"]
UNUSED = [row for row, name in enumerate(COCO) if name == "N/A"]
WIDTH = 16
PHOTO = Image.merge(
    "RGB", [Image.effect_mandelbrot((128, 96), (-2, -1, 1, 1), depth) for depth in (5, 20, 80)]
)


def torchvision_model(name, version):
    """As torchvision's builders make it, on a ResNet-18 and narrower."""
    torch.manual_seed(0)
    second, sizes = version == 2, {"min_size": 96, "max_size": 1333}
    body = resnet18(norm_layer=None if second else FrozenBatchNorm2d)
    for buffer_name, buffer in body.named_buffers():
        if buffer_name.endswith("running_var"):
            buffer.uniform_(1, 3)
    layers, norm = (
        ([1, 2, 3, 4], torch.nn.BatchNorm2d if second else None)
        if name == "fasterrcnn"
        else ([2, 3, 4], None)
    )
    extra = LastLevelP6P7(512 if second else WIDTH, WIDTH) if name == "retinanet" else None
    backbone = detection.backbone_utils.BackboneWithFPN(
        body,
        {f"layer{k}": str(i) for i, k in enumerate(layers)},
        [32 * 2**k for k in layers],
        WIDTH,
        extra,
        norm,
    )
    if name == "retinanet":
        head = RetinaNetHead(WIDTH, 9, 91, (lambda width: torch.nn.GroupNorm(2, width)) if second else None)
        for layer in head.modules():
            if isinstance(layer, torch.nn.Conv2d):
                torch.nn.init.normal_(layer.weight, std=0.1)
        # Training leaves the rows of unused ids far below the others.
        head.classification_head.cls_logits.bias.data.view(9, 91)[:, [0, *UNUSED]] = -50
        model = detection.RetinaNet(backbone, 91, head=head, score_thresh=0.001, **sizes)
    else:
        predictor = FastRCNNPredictor(32, 91)
        predictor.cls_score.bias.data[UNUSED] = -50
        model = detection.FasterRCNN(
            backbone,
            rpn_head=RPNHead(WIDTH, 3, conv_depth=version),
            box_head=FastRCNNConvFCHead((WIDTH, 7, 7), [WIDTH] * 4, [32], norm)
            if second
            else TwoMLPHead(WIDTH * 49, 32),
            box_predictor=predictor,
            box_score_thresh=0.001,
            **sizes,
        )
    if not second:
        detection._utils.overwrite_eps(model, 0.0)
    return model.eval()


def with_first_names(state):
    """The names in the COCO_V1 files, from before torchvision 0.13."""
    renamed = {}
    for name, tensor in state.items():
        name = re.sub(r"(_blocks\.\d)\.0\.", r"\1.", name).replace("rpn.head.conv.0.0", "rpn.head.conv")
        renamed[re.sub(r"_head\.conv\.(\d)\.0", lambda m: f"_head.conv.{2 * int(m[1])}", name)] = tensor
    return renamed


@pytest.mark.parametrize("version", [1, 2])
@pytest.mark.parametrize("name", ["fasterrcnn", "retinanet"])
def test_torchvision_checkpoints_predict_as_in_torchvision(tmp_path, name, version):
    model = torchvision_model(name, version)
    state = model.state_dict()
    if version == 1:
        state = with_first_names(state)
        model.load_state_dict(state)  # torchvision itself accepts these names
    torch.save(state, tmp_path / "coco.pth")
    with torch.no_grad():
        (expected,) = model([to_tensor(PHOTO)])
    predictor = zoo.load(tmp_path / "coco.pth", image_size=96, min_score=0)
    (record,) = predictor.predict([PHOTO])
    assert (predictor.model, len(predictor.task.classes)) == (name, 80)
    solid = (expected["boxes"][:, 2:] > expected["boxes"][:, :2]).all(1)
    boxes, labels, scores = (expected[key][solid][:10] for key in ("boxes", "labels", "scores"))
    assert record["labels"][:10] == [COCO[label] for label in labels]
    assert record["scores"][:10] == pytest.approx(scores.tolist(), abs=1e-4)
    torch.testing.assert_close(torch.tensor(record["boxes"][:10]), boxes, atol=0.05, rtol=0)


@pytest.mark.parametrize(
    ("name", "layer", "shape"),
    [
        ("fasterrcnn", "roi_heads.box_predictor.bbox_pred", (1, -1, 4)),
        ("retinanet", "head.classification_head.cls_logits", (9, -1, 1)),
    ],
)
def test_fine_tuning_keeps_the_rows_of_classes_with_the_same_name(cli, tmp_path, name, layer, shape):
    state = torchvision_model(name, 1).state_dict()
    torch.save(state, tmp_path / "coco.pth")
    data = export("voc", tmp_path / "data", {"a": [("aardvark", 0, 0, 30, 30), ("dog", 30, 20, 80, 60)]})
    arguments = ("--recipe", "quick", "--steps", 0, "--set", "image_size=64", "--out", "run")
    cli("finetune", "--load", "coco.pth", "--data", data, *arguments)
    task = zoo.load("run").task
    old, new = (tensors[f"{layer}.weight"].unflatten(0, shape) for tensors in (state, task.state_dict()))
    assert task.classes == ["aardvark", "dog"]
    assert torch.equal(new[:, -1], old[:, COCO.index("dog")])
    assert not any(torch.equal(new[:, -2], rows) for rows in old.unbind(1))


def published_crowddet(variant):
    torch.manual_seed(0)
    backbone = {
        k: v for k, v in resnet18(norm_layer=FrozenBatchNorm2d).state_dict().items() if k[:3] != "fc."
    }
    shapes = {
        "RPN.rpn_conv": (8, 8, 3, 3),
        "RPN.rpn_cls_score": (6, 8, 1, 1),
        "RPN.rpn_bbox_offsets": (12, 8, 1, 1),
    }
    shapes |= {"RCNN.fc1": (16, 392), "RCNN.fc2": (16, 16)}
    for index, width in enumerate((512, 256, 128, 64)):
        shapes |= {f"FPN.lateral_convs.{index}": (8, width, 1, 1), f"FPN.output_convs.{index}": (8, 8, 3, 3)}
    slots = ["pred_{}"] if variant == "baseline" else ["emd_pred_{}_0", "emd_pred_{}_1"]
    if variant == "emd_refine":
        shapes["RCNN.fc3"], slots = (16, 36), [*slots, "ref_pred_{}_0", "ref_pred_{}_1"]
    for slot in slots:
        shapes |= {f"RCNN.{slot.format('cls')}": (2, 16), f"RCNN.{slot.format('delta')}": (8, 16)}
    state = {f"{prefix}.{k}": v for prefix in ("resnet50", "FPN.bottom_up") for k, v in backbone.items()}
    for layer, shape in shapes.items():
        state |= {f"{layer}.weight": torch.randn(shape) / 50, f"{layer}.bias": torch.randn(shape[0]) / 50}
    return state


@pytest.mark.parametrize("variant", ["baseline", "emd_simple", "emd_refine"])
def test_published_crowddet_layout(tmp_path, variant):
    state = published_crowddet(variant)
    torch.save({"epoch": 30, "state_dict": state}, tmp_path / "rcnn.pth")
    predictor = zoo.load(tmp_path / "rcnn.pth", image_size=96, min_score=0.1, test_proposals=20)
    task = predictor.task
    assert (predictor.model, task.options.variant) == ("crowddet", variant)
    assert set(predictor.predict([PHOTO])[0]["labels"]) == {"person"}

    mean, std = torch.tensor([[103.53, 116.28, 123.675], [57.375, 57.12, 58.395]])[..., None, None]
    bgr = F.pad((to_tensor(PHOTO).flip(0) * 255 - mean) / std, (0, 0, 0, 32))
    ours = task.backbone.conv1(
        task._stack([task.transform(False)(scene([], PHOTO.size, image=PHOTO))]).tensors
    )
    theirs = F.conv2d(bgr[None], state["resnet50.conv1.weight"], stride=2, padding=3)
    torch.testing.assert_close(ours, theirs, atol=1e-4, rtol=0)


def test_other_torchvision_backbones_are_refused_by_name(tmp_path):
    state = {
        "backbone.body.0.0.weight": torch.ones(1),
        "roi_heads.box_predictor.cls_score.weight": torch.ones(2, 2),
    }
    torch.save(state, tmp_path / "mobile.pth")
    with pytest.raises(zoo.ZooError, match=r"mobile\.pth looks like fasterrcnn, but not on a plain ResNet"):
        zoo.load(tmp_path / "mobile.pth")
