"""A timm classifier as a source of feature maps."""

import re
from collections.abc import Mapping
from typing import Any

import timm
import torch.nn.functional as F
from torch import Tensor, nn

from zoo.backbones.names import for_timm
from zoo_trainer.errors import ZooError, suggest

# What timm's classifiers have after their last feature map.
_CLASSIFIER_PARTS = {
    *("bn2", "classifier", "conv_head", "fc", "final_conv", "head", "last_linear"),
    *("norm", "norm_head", "norm_pre", "fc_norm", "attn_pool", "head_dist"),
}


class FrozenNorm(nn.Module):
    """BatchNorm as constants: batches of large images are too small for statistics."""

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


def is_vit(name: str) -> bool:
    """Of those whose blocks all work on one grid of patches."""
    modules = ["vision_transformer", "deit", "eva"]
    return timm.models.is_model_in_modules(name.removeprefix("timm/"), modules)


def build_backbone(name: str, arguments: Mapping[str, Any], frozen_stages: int, frozen_bn: bool) -> Any:
    """The net for `feature_maps`. `frozen_stages` counts from the stem, and 5 is all."""
    name = name.removeprefix("timm/")
    if not timm.is_model(name):
        raise ZooError(f"timm has no backbone '{name}'.{suggest(name, timm.list_models())}")
    if loading := [key for key in arguments if re.match("pretrained|checkpoint_path|cache_dir", key)]:
        raise ZooError(f"backbone_args cannot hold {loading[0]}. Give weights with --load backbone=SRC.")
    form = {"num_classes": 0, "dynamic_img_size": True} if is_vit(name) else {"features_only": True}
    try:
        backbone: Any = timm.create_model(name, **{**arguments, **form})
    except (RuntimeError, TypeError, AssertionError) as error:
        raise ZooError(
            f"The backbone '{name}' cannot be used: {error} Choose one such as resnet50, convnext_tiny, "
            "efficientnet_b0 or vit_small_patch14_dinov2."
        ) from error
    if is_vit(name):
        return _as_vit_backbone(backbone, frozen_stages)
    for parent in list(backbone.modules()) if frozen_bn else ():
        for child_name, child in parent.named_children():
            if isinstance(child, nn.BatchNorm2d):
                setattr(parent, child_name, FrozenNorm(child))
    _freeze_to_stride(backbone, 2**frozen_stages)
    return backbone


def _as_vit_backbone(net: Any, frozen_stages: int) -> Any:
    """Its embeddings count as the stem, and each quarter of its blocks as a stage."""
    net.fc_norm, net.attn_pool = nn.Identity(), None
    net.requires_grad_(not frozen_stages)
    if 0 < frozen_stages < 5:
        for part in (*net.blocks[len(net.blocks) * (frozen_stages - 1) // 4 :], net.norm):
            part.requires_grad_(True)
    return net


def feature_maps(backbone: Any, images: Tensor) -> list[Tensor]:
    """(N, C, H, W) by rising stride. A ViT gives one: the patches of its last block."""
    if hasattr(backbone, "patch_embed") and hasattr(backbone, "forward_intermediates"):
        return backbone.forward_intermediates(images, indices=1, norm=True, intermediates_only=True)
    has_channels_last = getattr(backbone, "output_fmt", "") == "NHWC"
    return [each.movedim(3, 1) if has_channels_last else each for each in backbone(images)]


def for_backbone(tensors: dict[str, Tensor], backbone: nn.Module) -> dict[str, Tensor]:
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
