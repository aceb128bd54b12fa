"""Telling which classifier a foreign file holds."""

import re
from collections import Counter
from typing import Any

import timm
from torch import Tensor

from zoo import Weights
from zoo_classification import SHORT_NAMES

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
_TRANSFORMERS_NAMES = (
    (r"^(resnet\.)?embedder\.embedder\.convolution", lambda m: "conv1"),
    (r"^(resnet\.)?embedder\.embedder\.normalization", lambda m: "bn1"),
    (r"^(?:resnet\.)?encoder\.stages\.(\d)\.layers", lambda m: f"layer{int(m[1]) + 1}"),
    (r"\.layer\.(\d)\.convolution", lambda m: f".conv{int(m[1]) + 1}"),
    (r"\.layer\.(\d)\.normalization", lambda m: f".bn{int(m[1]) + 1}"),
    (r"\.shortcut\.convolution", lambda m: ".downsample.0"),
    (r"\.shortcut\.normalization", lambda m: ".downsample.1"),
    (r"^classifier\.1", lambda m: "fc"),
)


def identify(weights: Weights) -> str:
    name = architecture_of(weights)
    return name and SHORT_NAMES.get(name, f"timm/{name}")


def architecture_of(weights: Weights) -> str:
    """timm's name for the net: as its hub config or its checkpoint says, else by the tensors' shapes."""
    stated = stated_architecture(weights.config).partition(".")[0]
    return stated or _resnet_by_shape(with_timm_names(weights.tensors))


def stated_architecture(config: dict[str, Any]) -> str:
    """With the tag of the weights that it started from, if it has one."""
    arguments = config.get("args")
    script = arguments.get("model") if isinstance(arguments, dict) else None
    names = (config.get("architecture"), script, config.get("arch"))
    return next((name for name in names if isinstance(name, str) and timm.is_model(name)), "")


def with_timm_names(tensors: dict[str, Tensor]) -> dict[str, Tensor]:
    """Rename a ResNet of the transformers library, such as microsoft/resnet-50. Others stay as they are."""
    if not any(re.match(_TRANSFORMERS_NAMES[0][0], name) for name in tensors):
        return tensors
    for pattern, replacement in _TRANSFORMERS_NAMES:
        tensors = {re.sub(pattern, replacement, name): tensor for name, tensor in tensors.items()}
    return tensors


def _resnet_by_shape(tensors: dict[str, Tensor]) -> str:
    landmark = "layer1.0.conv2.weight"
    prefix = next((name.removesuffix(landmark) for name in tensors if name.endswith(landmark)), None)
    if prefix is None:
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
