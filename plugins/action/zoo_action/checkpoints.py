"""Other tools' video classifiers: which model they are, and what they mean in ours.

A file that the registry lists gets its own settings. Any other gets its maker's usual ones, so give `--set`
for what you trained differently. A head of 400 rows gets Kinetics' names, and any other gets `0`, `1` and so
on. Such weights turn `ported` on, so a clip of under 8 frames keeps the maker's strides in time. MC3,
non-local blocks and TSM's flow net are refused.

Given the same pixels, the nets give their makers' scores. The pixels differ in these ways:

- torchvision squeezes each frame to 128 x 171. Here its short side becomes 128, so a 16:9 video loses more of
  its sides.
- torchvision samples at 15 frames a second, which `frame_stride=2` gives only for a video of 30.
- Frames are scaled with another filter, and a crop or a frame may lie one step from the maker's.
- One centre clip is scored. Most published figures need `test_clips=10` and `test_crops=3`.

The R(2+1)D nets of 112 px have no pool in their stem. VMZ's port adds one to R(2+1)D-152 by default, but the
published 329.1 GFLOPs are those of the net without it.
"""

import logging
import re
from collections import Counter
from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any

import torch
from torch import Tensor

from zoo import Weights
from zoo.labels import published_classes
from zoo_action.nets.blocks import Layers, middle_width
from zoo_action.options import DEPTHS, STAGE_BLOCKS, model_name

log = logging.getLogger("zoo")

Tensors = dict[str, Tensor]


@dataclass(frozen=True)
class Layout:
    maker: str
    net: str
    stem: str  # their first convolution; what stands before it in a file is the backbone's prefix
    modules: Mapping[str, Any]  # from a pattern of their names to ours, for every module of the backbone
    head: str
    eps: float  # of their BatchNorm
    options: Mapping[str, Any]
    narrower: bool = False  # an R(2+1)D unit may have fewer channels in its middle than ours


_IMAGENET = {"mean": (0.485, 0.456, 0.406), "std": (0.229, 0.224, 0.225)}
_KINETICS = {"mean": (0.43216, 0.394666, 0.37645), "std": (0.22803, 0.22145, 0.216989)}
_GREY = {"mean": (0.45, 0.45, 0.45), "std": (0.225, 0.225, 0.225)}
_SMALL = {"sampling": "dense", "frames": 32, "frame_stride": 1, "image_size": 112, "stem_pool": False}
_LARGE = _SMALL | {"frame_stride": 2, "image_size": 224, "stem_pool": True}
_AT_15_FPS = _SMALL | {"frames": 16, "frame_stride": 2}
_SEGMENTS = _LARGE | {"sampling": "segments", "frames": 8}

_BLOCK = r"(layer\d\.\d+)"
_SHORTCUT = {rf"{_BLOCK}\.downsample\.[01]": r"\g<0>"}
_TV = _SHORTCUT | {
    r"stem\.0": "conv1",
    r"stem\.1": "bn1",
    rf"{_BLOCK}\.conv(\d)\.0": r"\1.conv\2",
    rf"{_BLOCK}\.conv(\d)\.1": r"\1.bn\2",
}
_TV_FACTORISED = _TV | {
    r"stem\.0": "conv1.spatial",
    r"stem\.1": "conv1.bn",
    r"stem\.3": "conv1.temporal",
    r"stem\.4": "bn1",
    rf"{_BLOCK}\.conv(\d)\.0\.0": r"\1.conv\2.spatial",
    rf"{_BLOCK}\.conv(\d)\.0\.1": r"\1.conv\2.bn",
    rf"{_BLOCK}\.conv(\d)\.0\.3": r"\1.conv\2.temporal",
}
_TV_SEPARATED = _TV | {
    rf"{_BLOCK}\.conv2\.0\.0": r"\1.conv2.pointwise",
    rf"{_BLOCK}\.conv2\.0\.1": r"\1.conv2.bn",
    rf"{_BLOCK}\.conv2\.0\.2": r"\1.conv2.depthwise",
}
_MM = {
    r"conv1\.(conv|bn)": r"\g<1>1",
    rf"{_BLOCK}\.conv([13])\.(conv|bn)": r"\1.\3\2",
    rf"{_BLOCK}\.downsample\.conv": r"\1.downsample.0",
    rf"{_BLOCK}\.downsample\.bn": r"\1.downsample.1",
}
_MM_REDUCED = _MM | {rf"{_BLOCK}\.conv2\.0\.(conv|bn)": r"\1.\g<2>2"}
_MM_SEPARATED = _MM | {
    rf"{_BLOCK}\.conv2\.0\.conv": r"\1.conv2.pointwise",
    rf"{_BLOCK}\.conv2\.0\.bn": r"\1.conv2.bn",
    rf"{_BLOCK}\.conv2\.1\.conv": r"\1.conv2.depthwise",
    rf"{_BLOCK}\.conv2\.1\.bn": r"\1.bn2",
}
_PTV_BLOCK = r"([1-4])\.res_blocks\.(\d+)"
_PTV = {
    r"0\.conv": "conv1",
    r"0\.norm": "bn1",
    rf"{_PTV_BLOCK}\.branch1_conv": r"layer\1.\2.downsample.0",
    rf"{_PTV_BLOCK}\.branch1_norm": r"layer\1.\2.downsample.1",
    **{
        rf"{_PTV_BLOCK}\.branch2\.{theirs}_{letter}": rf"layer\1.\2.{ours}{number}"
        for theirs, ours in (("conv", "conv"), ("norm", "bn"))
        for number, letter in enumerate("abc", 1)
    },
}
# A first convolution without `net` has no shift before it, which ours always have.
_TSM = _SHORTCUT | {rf"conv1|bn1|{_BLOCK}\.(conv[23]|bn\d)": r"\g<0>", rf"{_BLOCK}\.conv1\.net": r"\1.conv1"}

_FC = r"fc(\.\d+)?"  # a fine-tuned one often stands behind a dropout
_LAYOUTS = (
    Layout("torchvision", "r3d", "stem.0", _TV, _FC, 1e-5, _AT_15_FPS | _KINETICS),
    Layout("VMZ", "r2plus1d", "stem.0", _TV_FACTORISED, _FC, 1e-3, _SMALL | _KINETICS),
    Layout("torchvision", "r2plus1d", "stem.0", _TV_FACTORISED, _FC, 1e-5, _AT_15_FPS | _KINETICS, True),
    Layout("VMZ", "ir-csn", "stem.0", _TV, _FC, 1e-3, _LARGE | _KINETICS),
    Layout("VMZ", "ip-csn", "stem.0", _TV_SEPARATED, _FC, 1e-3, _LARGE | _KINETICS),
    Layout("MMAction2", "ir-csn", "conv1.conv", _MM_REDUCED, "fc_cls", 1e-3, _LARGE | _IMAGENET),
    Layout("MMAction2", "ip-csn", "conv1.conv", _MM_SEPARATED, "fc_cls", 1e-3, _LARGE | _IMAGENET),
    Layout("PyTorchVideo", "ir-csn", "0.conv", _PTV, r"5\.proj", 1e-5, _LARGE | _GREY),
    Layout("TSM", "tsm", "conv1", _TSM, "(new_)?fc", 1e-5, _SEGMENTS | _IMAGENET),
)
_BACKBONE = re.compile(r"(stem|conv1|bn1|layer\d|[0-4])\.")
# The last convolution of a unit, and the kernels that the stages may have beside pointwise ones.
_UNITS: dict[str, tuple[str, set[tuple[int, ...]]]] = {
    "r3d": ("conv2", {(3, 3, 3)}),
    "r2plus1d": ("conv2.temporal", {(1, 3, 3), (3, 1, 1)}),
    "ir-csn": ("conv2", {(3, 3, 3)}),
    "ip-csn": ("conv2.depthwise", {(3, 3, 3)}),
    "tsm": ("conv2", {(3, 3)}),
}


@dataclass(frozen=True)
class Checkpoint:
    layout: Layout
    model: str
    options: dict[str, Any]
    renamed: Tensors

    def converted(self) -> Tensors:
        """Tensors with which our net computes what theirs does."""
        tensors, ours, theirs = dict(self.renamed), Layers(self.layout.net).eps, self.layout.eps
        for name, variance in self.renamed.items():
            scale = name.removesuffix("running_var") + "weight"
            if ours != theirs and name.endswith(".running_var") and scale in tensors:
                variance = variance.float()
                tensors[scale] = tensors[scale] * ((variance + ours) / (variance + theirs)).sqrt()
        for unit, lacking in _lacking_middles(tensors).items():
            for name in [name for name in tensors if name.startswith(f"{unit}.") and tensors[name].ndim]:
                axis, shape = int(".temporal." in name), list(tensors[name].shape)
                shape[axis] = lacking
                silent = tensors[name].new_full(shape, name.endswith("running_var"))
                tensors[name] = torch.cat([tensors[name], silent], axis)
        return tensors


def identify(weights: Weights) -> str:
    checkpoint = recognise(weights.tensors)
    return checkpoint.model if checkpoint else ""


def described(weights: Weights, checkpoint: Checkpoint) -> Weights:
    """With the options and classes that its layout implies, under those that it has."""
    options, facts = checkpoint.options | weights.options, weights.facts
    if "fc.weight" in checkpoint.renamed and not facts.get("classes"):
        numbers = [str(row) for row in range(len(checkpoint.renamed["fc.weight"]))]
        facts = {
            **facts,
            **(published_classes("kinetics-400") if len(numbers) == 400 else {"classes": numbers}),
        }
    if not weights.options:
        log.info(
            f"{weights.name} does not say how it was trained, so {checkpoint.layout.maker}'s clips are the "
            f"default: {options['frames']} frames of {options['image_size']} pixels, mean {options['mean']}."
        )
    return replace(weights, options=options, facts=facts, resembles=checkpoint.model)


def recognise(tensors: Tensors) -> Checkpoint | None:
    for layout in _LAYOUTS:
        renamed = _renamed(tensors, layout)
        if renamed and _is_such_a_net(renamed, layout):
            depth, shape = _shape(renamed, layout.net)
            options = {**layout.options, **shape, "crop_fraction": 0.875, "ported": True}
            if depth in DEPTHS[layout.net]:
                return Checkpoint(layout, model_name(layout.net, depth), options, renamed)
    return None


def _renamed(source: Tensors, layout: Layout) -> Tensors:
    """Empty unless there is one backbone, and the layout has all its modules. What is beside it stays."""
    first = f"{layout.stem}.weight"
    stems = [n for n, t in source.items() if f".{n}".endswith(f".{first}") and t.shape[-2:] == (7, 7)]
    if len(stems) != 1:
        return {}
    prefix, tensors = stems[0].removesuffix(first), {}
    heads = [m[1] for name in source if (m := re.fullmatch(rf"((.*\.)?{layout.head})\.weight", name))]
    for name, tensor in source.items():
        module, _, leaf = name.rpartition(".")
        if name.startswith(prefix) and _BACKBONE.match(name, len(prefix)):
            matches = ((re.fullmatch(old, module[len(prefix) :]), new) for old, new in layout.modules.items())
            if not (ours := next((match.expand(new) for match, new in matches if match), "")):
                return {}
            name = f"{ours}.{leaf}"
        elif [module] == heads:
            name = f"fc.{leaf}"
        tensors[name] = tensor
    return tensors


def _is_such_a_net(tensors: Tensors, layout: Layout) -> bool:
    """The makers give the same names to other nets too, such as MC3, SlowOnly or one that takes flow."""
    last, kernels = _UNITS[layout.net]
    units = [tensors.get(f"layer{stage}.0.{last}.weight") for stage in "1234"]
    used = {tuple(t.shape[2:]) for name, t in tensors.items() if name.startswith("layer") and t.ndim > 2}
    stem = tensors.get("conv1.spatial.weight", tensors.get("conv1.weight"))
    if used - {(1, 1), (1, 1, 1)} != kernels or stem is None or stem.shape[1] != 3:
        return False
    if any(unit is None for unit in units) or "bn1.weight" not in tensors:
        return False
    if layout.net == "r2plus1d":
        return all(layout.narrower and lacking > 0 for lacking in _lacking_middles(tensors).values())
    return all(u.shape[1] == (1 if "csn" in layout.net else len(u)) for u in units if u is not None)


def _lacking_middles(tensors: Tensors) -> dict[str, int]:
    """torchvision gives both R(2+1)D units of a block the middle width of the first."""
    lacking = {}
    for name, spatial in tensors.items():
        unit = name.removesuffix(".spatial.weight")
        if unit.startswith("layer") and (temporal := tensors.get(f"{unit}.temporal.weight")) is not None:
            lacking[unit] = middle_width(spatial.shape[1], len(temporal)) - len(spatial)
    return {unit: count for unit, count in lacking.items() if count}


def _shape(tensors: Tensors, net: str) -> tuple[int, dict[str, Any]]:
    """The depth, which the model's name holds, and the options that say the rest."""
    counts = Counter(m[1] for name in tensors if (m := re.fullmatch(r"layer(\d)\.\d+\.bn1\.weight", name)))
    blocks, bottlenecks = tuple(counts[stage] for stage in "1234"), "layer1.0.conv3.weight" in tensors
    alike = [depth for depth in DEPTHS[net] if (depth >= 50) == bottlenecks]
    depth = min(alike, key=lambda depth: abs(sum(STAGE_BLOCKS[depth]) - sum(blocks)), default=0)
    width, stem = (
        len(tensors["bn1.weight"]),
        tensors.get("conv1.temporal.weight", tensors.get("conv1.weight")),
    )
    return depth, {
        "width": width,
        "blocks": "auto" if blocks == STAGE_BLOCKS.get(depth) else blocks,
        "bottleneck_scale": len(tensors[f"layer1.0.{_UNITS[net][0]}.weight"]) / width,
        "stem_frames": stem.shape[2] if stem is not None and stem.ndim == 5 else 3,
    }
