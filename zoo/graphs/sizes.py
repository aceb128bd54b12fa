"""A graph's examples at other batch sizes, and along its other free axes."""

from collections.abc import Mapping

import torch
from torch import Tensor

from zoo_trainer.contract.graph import Axis, Graph

BATCH = Axis("batch")

_LONGEST_STEP = 24


def free_axes(graph: Graph) -> dict[str, dict[int, Axis]]:
    """For every input, its free dimensions with the batch among them."""
    return {
        name: ({0: BATCH} if example.ndim and not graph.unbatched else {})
        | {dim % example.ndim: axis for dim, axis in graph.axes.get(name, {}).items()}
        for name, example in graph.inputs.items()
    }


def inputs_at(graph: Graph, batch: int, growth: int) -> list[Tensor]:
    """The examples repeated to fill larger sizes. With a `growth` of 0 only the batch changes."""
    axes = free_axes(graph)
    values = {BATCH.name: batch}
    for name, example in graph.inputs.items():
        for dim, axis in axes[name].items():
            value = example.shape[dim] // axis.scale
            # Each axis grows by another amount, so that one cannot pass for another.
            steps = min(value // 4, _LONGEST_STEP) // axis.multiple + len(values)
            values.setdefault(axis.name, value + growth * steps * axis.multiple)
    return [_tiled(example, axes[name], values) for name, example in graph.inputs.items()]


def _tiled(tensor: Tensor, axes: Mapping[int, Axis], values: Mapping[str, int]) -> Tensor:
    for dim, axis in axes.items():
        places = torch.arange(values[axis.name] * axis.scale, device=tensor.device)
        tensor = tensor.index_select(dim, places % tensor.shape[dim])
    return tensor.contiguous()


def dimension_name(axis: Axis) -> str:
    return axis.name if axis.scale == 1 else f"{axis.scale}*{axis.name}"
