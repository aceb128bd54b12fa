"""Narrowing layers, and the description of them that a pruned model's file holds.

That description is the metadata entry `pruned`. It gives each narrowed layer's channels, on the sides that
changed: {"net.conv1": {"out": 48}, "net.bn1": {"out": 48}, "net.conv2": {"in": 48}}.
"""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn.modules.batchnorm import _NormBase
from torch.nn.modules.conv import _ConvNd

from zoo_trainer.errors import ZooError

Widths = dict[str, dict[str, int]]
Kept = Mapping[tuple[Any, str], Sequence[int]]  # the channels that stay, by layer and side

# The attribute that holds each side's width. A layer that treats every channel alone has only "out".
_ATTRIBUTES: dict[type, dict[str, str]] = {
    _ConvNd: {"in": "in_channels", "out": "out_channels"},
    nn.Linear: {"in": "in_features", "out": "out_features"},
    _NormBase: {"out": "num_features"},
    nn.GroupNorm: {"out": "num_channels"},
    nn.LayerNorm: {"out": "normalized_shape"},
    nn.PReLU: {"out": "num_parameters"},
}


def is_depthwise(layer: Any) -> bool:
    return isinstance(layer, _ConvNd) and 1 < layer.groups == layer.in_channels == layer.out_channels


def _attributes(layer: Any) -> dict[str, str]:
    if is_depthwise(layer):
        return {"out": "out_channels"}
    return next((names for kind, names in _ATTRIBUTES.items() if isinstance(layer, kind)), {})


def sides(layer: Any) -> dict[str, int]:
    """The widths that can be narrowed. A computed weight, as under weight norm, has none."""
    if not _attributes(layer) or "weight" not in layer._parameters:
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
    for table in (layer._parameters, layer._buffers):
        for name, tensor in table.items():
            if name == "weight" and tensor is not None and tensor.ndim > 1 and weight_dim(layer, side):
                rows = (index % (width // blocks)).chunk(blocks)
                parts = zip(tensor.detach().chunk(blocks), rows, strict=True)
                table[name] = _like(tensor, torch.cat([part[:, own] for part, own in parts]))
            elif tensor is not None and tensor.shape[:1] == (width,) and (side == "out" or name == "weight"):
                table[name] = _like(tensor, tensor.detach()[index])
    size = (len(kept),) if isinstance(layer, nn.LayerNorm) else len(kept)
    setattr(layer, _attributes(layer)[side], size)
    if depthwise:
        layer.in_channels = layer.groups = len(kept)


def _like(old: Tensor, values: Tensor) -> Tensor:
    values = values.clone(memory_format=torch.contiguous_format)
    return nn.Parameter(values, old.requires_grad) if isinstance(old, nn.Parameter) else values


@contextmanager
def restored(layers: Sequence[nn.Module]) -> Iterator[None]:
    """Afterwards the layers have the tensors and widths that they had before."""
    tables: list[Any] = [t for layer in layers for t in (vars(layer), layer._parameters, layer._buffers)]
    saved = [dict(table) for table in tables]
    try:
        yield
    finally:
        for table, content in zip(tables, saved, strict=True):
            table.update(content)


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
