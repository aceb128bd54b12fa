"""Narrowing layers, and the description of them that a pruned model's file holds.

That description is the metadata entry `pruned`. It gives each narrowed layer's channels, on the sides that
changed: {"net.conv1": {"out": 48}, "net.bn1": {"out": 48}, "net.conv2": {"in": 48}}.
"""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import Any

import torch
from torch import Tensor, nn

from zoo_trainer.errors import ZooError
from zoo_trainer.layers import BATCH_NORMS, CONVOLUTIONS, INSTANCE_NORMS

Widths = dict[str, dict[str, int]]
Kept = Mapping[tuple[Any, str], Sequence[int]]  # the channels that stay, by layer and side

# The attribute that holds each side's width. A layer that treats every channel alone has only "out".
_ATTRIBUTES: dict[type | tuple[type, ...], dict[str, str]] = {
    CONVOLUTIONS: {"in": "in_channels", "out": "out_channels"},
    nn.Linear: {"in": "in_features", "out": "out_features"},
    BATCH_NORMS + INSTANCE_NORMS: {"out": "num_features"},
    nn.GroupNorm: {"out": "num_channels"},
    nn.LayerNorm: {"out": "normalized_shape"},
    nn.PReLU: {"out": "num_parameters"},
}


def is_depthwise(layer: Any) -> bool:
    return isinstance(layer, CONVOLUTIONS) and 1 < layer.groups == layer.in_channels == layer.out_channels


def _attributes(layer: Any) -> dict[str, str]:
    if is_depthwise(layer):
        return {"out": "out_channels"}
    return next((names for kind, names in _ATTRIBUTES.items() if isinstance(layer, kind)), {})


def sides(layer: Any) -> dict[str, int]:
    """The widths that can be narrowed. A computed weight, as under weight norm, has none."""
    if not _attributes(layer) or not isinstance(getattr(layer, "weight", 0), nn.Parameter | None):
        return {}
    if isinstance(layer, nn.LayerNorm):
        return {"out": layer.normalized_shape[0]} if len(layer.normalized_shape) == 1 else {}
    return {side: getattr(layer, name) for side, name in _attributes(layer).items()}


def widths_of(task: nn.Module) -> Widths:
    return {name: found for name, layer in task.named_modules() if (found := sides(layer))}


def narrowed_since(built: Widths, task: nn.Module) -> Widths:
    changes = {
        name: {side: width for side, width in now.items() if width != built[name].get(side)}
        for name, now in widths_of(task).items()
    }
    return {name: change for name, change in changes.items() if change}


def blocks_of(layer: Any) -> int:
    """In how many runs of channels the layer works. They must stay equally long."""
    return 1 if is_depthwise(layer) else getattr(layer, "groups", getattr(layer, "num_groups", 1))


def weight_dim(layer: Any, side: str) -> int:
    return 0 if is_depthwise(layer) else int((side == "in") != getattr(layer, "transposed", False))


def narrow(layer: Any, side: str, kept: Sequence[int]) -> None:
    blocks, width, depthwise = blocks_of(layer), sides(layer)[side], is_depthwise(layer)
    index = torch.tensor(kept, dtype=torch.long)
    if len((index // (width // blocks)).bincount(minlength=blocks).unique()) != 1:
        raise ValueError(f"its {blocks} groups would differ in size")
    for name, tensor in _own_tensors(layer).items():
        if name == "weight" and tensor.ndim > 1 and weight_dim(layer, side):
            rows = (index % (width // blocks)).chunk(blocks)
            parts = zip(tensor.detach().chunk(blocks), rows, strict=True)
            setattr(layer, name, _like(tensor, torch.cat([part[:, own] for part, own in parts])))
        elif tensor.shape[:1] == (width,) and (side == "out" or name == "weight"):
            setattr(layer, name, _like(tensor, tensor.detach()[index]))
    size = (len(kept),) if isinstance(layer, nn.LayerNorm) else len(kept)
    setattr(layer, _attributes(layer)[side], size)
    if depthwise:
        layer.in_channels = layer.groups = len(kept)


def _own_tensors(layer: nn.Module) -> dict[str, Tensor]:
    return dict([*layer.named_parameters(recurse=False), *layer.named_buffers(recurse=False)])


def _like(old: Tensor, values: Tensor) -> Tensor:
    values = values.clone(memory_format=torch.contiguous_format)
    return nn.Parameter(values, old.requires_grad) if isinstance(old, nn.Parameter) else values


@contextmanager
def restored(layers: Sequence[nn.Module]) -> Iterator[None]:
    """Afterwards the layers have the tensors and widths that they had before."""
    saved = [vars(layer) | _own_tensors(layer) for layer in layers]
    try:
        yield
    finally:
        for layer, attributes in zip(layers, saved, strict=True):
            for name, value in attributes.items():
                setattr(layer, name, value)


def apply_widths(task: nn.Module, pruned: Any, origin: object) -> None:
    """Give a task the shape of a pruned one, so that its weights fit."""
    if not isinstance(pruned, dict) or not all(isinstance(entry, dict) for entry in pruned.values()):
        raise ZooError(f"{origin} is damaged: its `pruned` entry is no table of layers. Copy it again.")
    layers = dict(task.named_modules())
    for name, entry in pruned.items():
        for side, width in entry.items():
            layer = layers.get(name)
            full, blocks = sides(layer).get(side, 0), blocks_of(layer)
            if type(width) is not int or not 0 < width <= full or width % blocks:
                raise ZooError(
                    f"{origin} is pruned to {width!r} channels on the '{side}' side of {name}, which does "
                    "not fit this model. Pruned weights need the model and options that they were made with."
                )
            starts = range(0, full, full // blocks)
            narrow(layer, side, [start + offset for start in starts for offset in range(width // blocks)])
