"""A timm classifier as a source of feature maps."""

import logging
import os
import re
from contextlib import suppress
from typing import Any

import timm
import torch.nn.functional as F
from timm.data import IMAGENET_DEFAULT_MEAN, IMAGENET_DEFAULT_STD
from torch import Tensor, nn

from zoo import ZooError, info, suggest
from zoo.backbones import for_timm
from zoo_detection.options import DetectorOptions

log = logging.getLogger("zoo")

_DEFAULT = "resnet18"
# What timm's classifiers have after their last feature map.
_CLASSIFIER_PARTS = {
    *("bn2", "classifier", "conv_head", "fc", "final_conv", "head", "last_linear"),
    *("norm", "norm_head", "norm_pre", "fc_norm", "attn_pool", "head_dist"),
}


class FrozenNorm(nn.Module):
    """BatchNorm as constants: a detector's batches are too small for statistics."""

    weight: Tensor
    bias: Tensor
    running_mean: Tensor
    running_var: Tensor

    def __init__(self, norm: nn.BatchNorm2d) -> None:
        super().__init__()
        for name in ("weight", "bias", "running_mean", "running_var"):
            self.register_buffer(name, getattr(norm, name).detach().clone())
        self.eps = norm.eps
        self.act = getattr(norm, "act", nn.Identity())  # timm fuses some activations into the norm

    def forward(self, x: Tensor) -> Tensor:
        return self.act(
            F.batch_norm(x, self.running_mean, self.running_var, self.weight, self.bias, eps=self.eps)
        )


def settle_backbone(options: DetectorOptions) -> dict[str, Any]:
    """The net, its input, and what to freeze of it: nothing, if it starts from random weights."""
    sources = [entry.removeprefix("backbone=") for entry in options.load if entry.startswith("backbone=")]
    stored = _stored_options(sources[-1]) if sources and "auto" in (options.backbone, options.mean) else {}
    name = options.backbone
    if name == "auto":
        name = stored.get("architecture") or stored.get("backbone") or _DEFAULT
        if sources and not stored:
            log.warning(
                f"{sources[-1]} is taken to be a {_DEFAULT}. For another net, add --set backbone=NAME."
            )
    try:
        config = timm.get_pretrained_cfg(name.removeprefix("timm/"))
    except RuntimeError as error:
        raise ZooError(f"timm has no weights called '{name}'. Try '{name.partition('.')[0]}'.") from error
    trained = bool(options.load or (options.pretrained and config and config.hf_hub_id))
    values: dict[str, Any] = {
        "backbone": name,
        "frozen_stages": (5 if is_vit(name) else 2) if trained else 0,
        "frozen_backbone_bn": trained,
    }
    if options.backbone == "auto" and not options.backbone_args and is_vit(name):
        values["backbone_args"] = stored.get("timm_args") or stored.get("backbone_args") or {}
    for key, usual in (("mean", IMAGENET_DEFAULT_MEAN), ("std", IMAGENET_DEFAULT_STD)):
        values[key] = tuple(stored[key] if len(stored.get(key, ())) == 3 else getattr(config, key, usual))
    return values


def _stored_options(source: str) -> dict[str, Any]:
    """What the SRC of `--load backbone=SRC` says of its net."""
    name = source.removeprefix("timm/")
    if timm.is_model(name) and not os.path.exists(source):
        return {"architecture": name}
    with suppress(ZooError):  # loading it says what is wrong
        return (
            info(os.path.abspath(source) if os.path.exists(source) else source, depth=0).get("options") or {}
        )
    return {}


def is_vit(name: str) -> bool:
    """Of those whose blocks all work on one grid of patches."""
    modules = ["vision_transformer", "deit", "eva"]
    return timm.models.is_model_in_modules(name.removeprefix("timm/"), modules)


def build_backbone(options: DetectorOptions) -> Any:
    """A net that returns feature maps by rising stride. `feature_info` describes them."""
    name = options.backbone.removeprefix("timm/")
    if not timm.is_model(name):
        raise ZooError(f"timm has no backbone '{name}'.{suggest(name, timm.list_models())}")
    if loading := [
        key for key in options.backbone_args if re.match("pretrained|checkpoint_path|cache_dir", key)
    ]:
        raise ZooError(f"backbone_args cannot hold {loading[0]}. Give weights with --load backbone=SRC.")
    advice = "Choose one such as resnet50, convnext_tiny, efficientnet_b0 or vit_small_patch14_dinov2."
    form = {"num_classes": 0, "dynamic_img_size": True} if is_vit(name) else {"features_only": True}
    try:
        backbone: Any = timm.create_model(name, **options.backbone_args | form)
    except (RuntimeError, TypeError, AssertionError) as error:
        raise ZooError(f"The backbone '{name}' cannot be used: {error} {advice}") from error
    if is_vit(name):
        return _as_vit_backbone(backbone, int(options.frozen_stages))
    strides = backbone.feature_info.reduction()
    if strides[-4:] != [4, 8, 16, 32] or backbone.pretrained_cfg.get("fixed_input_size"):
        raise ZooError(f"The backbone '{name}' gives no feature pyramid for images of any size. {advice}")
    if options.frozen_backbone_bn:
        for parent in list(backbone.modules()):
            for child_name, child in parent.named_children():
                if isinstance(child, nn.BatchNorm2d):
                    setattr(parent, child_name, FrozenNorm(child))
    _freeze_to_stride(backbone, 2 ** int(options.frozen_stages))
    return backbone


def _as_vit_backbone(net: Any, frozen_stages: int) -> Any:
    """Its embeddings count as the stem, and each quarter of its blocks as a stage."""
    net.fc_norm, net.attn_pool = nn.Identity(), None
    net.requires_grad_(not frozen_stages)
    if 0 < frozen_stages < 5:
        for part in (*net.blocks[len(net.blocks) * (frozen_stages - 1) // 4 :], net.norm):
            part.requires_grad_(True)
    return net


def vit_pyramid(net: Any, images: Tensor, levels: int) -> list[Tensor]:
    """The last block's patches, scaled to each stride up to 32, as in ViTDet (Li et al., 2022)."""
    height, width = images.shape[2:]
    if (patch := net.patch_embed.patch_size[0]) < 16 and 32 % patch:  # so that the patches cover the image
        images = F.interpolate(images, (height // 16 * patch, width // 16 * patch), mode="bilinear")
    (patches,) = net.forward_intermediates(images, indices=1, norm=True, intermediates_only=True)
    sizes = [(height // 2**level, width // 2**level) for level in range(6 - levels, 6)]
    return [F.interpolate(patches, size, mode="bilinear") for size in sizes]


def fit_classifier(tensors: dict[str, Tensor], backbone: nn.Module) -> dict[str, Tensor]:
    """A classifier's tensors under the backbone's names, without the classifier's head."""
    own, tensors = {_flat(name): name for name in backbone.state_dict()}, for_timm(tensors, backbone)
    return {
        own.get(_flat(name), name): tensor
        for name, tensor in tensors.items()
        if _flat(name) in own or name.partition(".")[0] not in _CLASSIFIER_PARTS
    }


def _freeze_to_stride(backbone: Any, stride: int) -> None:
    stages = [
        _flat(stage["module"]) for stage in backbone.feature_info.get_dicts() if stage["reduction"] <= stride
    ]
    if not stages:
        return
    modules = list(backbone.named_modules())
    inside = [i for i, (name, _) in enumerate(modules) if f"{_flat(name)}_".startswith(f"{stages[-1]}_")]
    for _, module in modules[: max(inside, default=-1) + 1]:
        for parameter in module.parameters(recurse=False):
            parameter.requires_grad_(False)


def _flat(name: str) -> str:
    """timm's feature extractors rename `stages.0` to `stages_0`."""
    return name.replace(".", "_")
