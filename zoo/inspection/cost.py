"""Counting a graph's multiply-adds, layer by layer.

Convolutions, linear and recurrent layers and attention count; norms, activations and pooling do not. A figure
in FLOPs is twice this.
"""

import math
from collections import Counter
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from typing import Any

import torch
from torch.nn.attention import SDPBackend, sdpa_kernel
from torch.utils.flop_counter import FlopCounterMode

from zoo.inspection.layers import Layers, first_tensor, hooked
from zoo_trainer.contract.graph import Graph


@dataclass
class Cost:
    """Of one pass. Convolutions and matrix products count; norms, activations and pooling do not."""

    inputs: dict[str, list[int]]
    own: Counter[str] = field(default_factory=Counter)  # by layer, without its inner ones; "" is no layer
    outputs: dict[str, list[int]] = field(default_factory=dict)  # the shape that each layer first gave


def count_cost(graph: Graph, layers: Layers) -> Cost:
    packed = any(0 in axes for axes in graph.axes.values())  # its rows are nodes or edges, not samples
    inputs = {name: each if packed or not each.ndim else each[:1] for name, each in graph.inputs.items()}
    inputs = {name: _at_full_size(graph, name, example) for name, example in inputs.items()}
    cost = Cost({name: list(example.shape) for name, example in inputs.items()})
    counter = FlopCounterMode(display=False, custom_mapping=_formulas())
    running = [""]

    def book() -> None:
        cost.own[running[-1]] += counter.get_total_flops() // 2 - cost.own.total()

    def enter(name: str, _: Any) -> None:
        book()
        running.append(name)

    def leave(name: str, output: Any) -> None:
        book()
        running.pop()
        if (tensor := first_tensor(output)) is not None:
            cost.outputs.setdefault(name, list(tensor.shape))

    with torch.no_grad(), _unfused(), hooked(layers, enter, leave), counter:
        graph.module(*inputs.values())
        book()
    return cost


def _at_full_size(graph: Graph, name: str, example: torch.Tensor) -> torch.Tensor:
    """A graph's example may be smaller than the images that the model takes, to keep its export quick."""
    size, axes = graph.preprocessing.get("image_size"), graph.axes.get(name, {})
    if (
        not isinstance(size, int)
        or set(axes) != {2, 3}
        or example.ndim != 4
        or max(example.shape[2:]) >= size
    ):
        return example
    sides = [math.ceil(size / axes[index].multiple) * axes[index].multiple for index in (2, 3)]
    return torch.nn.functional.interpolate(example, sides)


@contextmanager
def _unfused() -> Iterator[None]:
    """The counter cannot see into the fused kernels of attention and recurrent layers."""
    before = torch.backends.mkldnn.enabled, torch.backends.mha.get_fastpath_enabled()
    torch.backends.mkldnn.enabled = False  # type: ignore[assignment]
    torch.backends.mha.set_fastpath_enabled(False)
    try:
        with sdpa_kernel(SDPBackend.MATH):
            yield
    finally:
        torch.backends.mkldnn.enabled = before[0]
        torch.backends.mha.set_fastpath_enabled(before[1])


def _formulas() -> dict[Any, Any]:
    def deformable(_: Any, weight: Sequence[int], *rest: Any, out_shape: Sequence[int]) -> int:
        return 2 * math.prod(out_shape) * math.prod(weight[1:])

    operator = getattr(torch.ops.torchvision, "deform_conv2d", None)
    return {operator: deformable} if operator else {}
