"""Telling which classifier a foreign file holds."""

import re
from collections import Counter
from typing import Any

import timm
from torch import Tensor

from zoo import Weights
from zoo.backbones import for_timm
from zoo_classification import SHORT_NAMES, transformers_configs

# Blocks in each stage, the shape of a first-stage 3x3 convolution, and convolutions in a block.
_RESNETS: dict[tuple[tuple[int, ...], tuple[int, ...], int], str] = {
    ((2, 2, 2, 2), (64, 64), 2): "resnet18",
    ((3, 4, 6, 3), (64, 64), 2): "resnet34",
    ((3, 4, 6, 3), (64, 64), 3): "resnet50",
    ((3, 4, 23, 3), (64, 64), 3): "resnet101",
    ((3, 8, 36, 3), (64, 64), 3): "resnet152",
    ((3, 4, 6, 3), (128, 4), 3): "resnext50_32x4d",
    ((3, 4, 23, 3), (256, 8), 3): "resnext101_32x8d",
    ((3, 4, 23, 3), (256, 4), 3): "resnext101_64x4d",
    ((3, 4, 6, 3), (128, 128), 3): "wide_resnet50_2",
    ((3, 4, 23, 3), (128, 128), 3): "wide_resnet101_2",
}


def identify(weights: Weights) -> str:
    name = architecture_of(weights)
    return name and SHORT_NAMES.get(name, f"timm/{name}")


def architecture_of(weights: Weights) -> str:
    """timm's name for the net: as its hub config or its checkpoint says, else by the tensors' shapes."""
    # A TSM's script states the ResNet that it was made from, and wraps that net's convolutions.
    is_video_net = any(name.endswith("conv1.net.weight") for name in weights.tensors)
    stated = "" if is_video_net else stated_architecture(weights.config).partition(".")[0]
    if stated or transformers_configs.is_other_net(weights.config):
        return stated
    return transformers_configs.vit_of(weights.config)[0] or _resnet_by_shape(for_timm(weights.tensors))


def stated_architecture(config: dict[str, Any]) -> str:
    """With the tag of the weights that it started from, if it has one."""
    arguments = config.get("args")
    script = arguments.get("model") if isinstance(arguments, dict) else None
    names = (config.get("architecture"), script, config.get("arch"))
    return next((name for name in names if isinstance(name, str) and timm.is_model(name)), "")


def _resnet_by_shape(tensors: dict[str, Tensor]) -> str:
    landmark = "layer1.0.conv2.weight"
    prefix = next((name.removesuffix(landmark) for name in tensors if name.endswith(landmark)), None)
    if prefix is None or tensors[prefix + landmark].ndim != 4 or _is_part_of_more(tensors):
        return ""
    names = {name.removeprefix(prefix) for name in tensors if name.startswith(prefix)}
    blocks = Counter(m[1] for name in names if (m := re.fullmatch(r"layer(\d)\.\d+\.conv1\.weight", name)))
    depths = tuple(blocks[stage] for stage in "1234")
    convolutions = 3 if "layer1.0.conv3.weight" in names else 2
    plain = _RESNETS.get((depths, tuple(tensors[prefix + landmark].shape[:2]), convolutions), "")
    if "layer1.0.se_module.fc1.weight" in names:
        found = f"legacy_se{plain}"
    elif "conv1.weight" in names:  # not the deep stem of the "d" variants
        found = f"se{plain}" if "layer1.0.se.fc1.weight" in names else plain
    else:
        found = ""
    return found if plain and timm.is_model(found) else ""


def _is_part_of_more(tensors: dict[str, Tensor]) -> bool:
    """A detector or a segmenter has convolutions outside its ResNet; a classifier has only linear layers."""
    inside = re.compile(r"(^|\.)(conv1|layer[0-4]\..*)\.weight$")
    stems = tuple(
        name.partition("layer1.0.")[0] for name in tensors if name.endswith("layer1.0.conv2.weight")
    )
    return any(
        tensor.ndim == 4
        and min(tensor.shape[:2]) > 1
        and not (name.startswith(stems) and inside.search(name))
        for name, tensor in tensors.items()
    )
