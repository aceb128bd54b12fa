"""`torch.export` programs."""

import json
import re
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any

import torch
from torch import Tensor, nn

from zoo.graphs.sizes import inputs_at
from zoo.graphs.tracing import trace
from zoo_trainer.contract.graph import Graph

METADATA = "zoo.json"

_LOWER_BOUND = re.compile(r"L\['inputs'\]\[(\d+)\]\.size\(\)\[(\d+)\] (>=?) (\d+)")


def write(
    module: nn.Module, graph: Graph, inputs: Sequence[Tensor], metadata: Mapping[str, Any], path: Path
) -> None:
    program = trace(module, graph, inputs)
    _admit(program, inputs_at(graph, 1, 0))
    for part in program.graph_module.modules():
        for node in part.graph.nodes if isinstance(part, torch.fx.GraphModule) else ():
            node.meta.pop("stack_trace", None)  # paths on the user's machine
    with path.open("wb") as file:
        torch.export.save(program, file, extra_files={METADATA: json.dumps(metadata)})


def _admit(program: torch.export.ExportedProgram, smallest: Sequence[Tensor]) -> None:
    """The tracer demands sizes above 1 wherever it chose a memory layout. The check runs such sizes."""

    def is_needed(guard: str) -> bool:
        if bound := _LOWER_BOUND.fullmatch(guard):
            return smallest[int(bound[1])].shape[int(bound[2])] >= int(bound[4]) + (bound[3] == ">")
        return not guard.endswith(" != 1")

    guards, ranges = getattr(program, "_guards_code", []), program.range_constraints
    guards[:] = filter(is_needed, guards)
    inputs = [node for node in program.graph.nodes if node.name in program.graph_signature.user_inputs]
    for node, example in zip(inputs, smallest, strict=True):
        for traced, size in zip(node.meta["val"].shape, example.shape, strict=True):
            symbol = traced.node.expr if isinstance(traced, torch.SymInt) else None
            if symbol in ranges and ranges[symbol].lower > max(size, 2):
                ranges[symbol] = type(ranges[symbol])(size, ranges[symbol].upper)


def runner(path: Path) -> Callable[..., Any]:
    with path.open("rb") as file:
        return torch.export.load(file).module()
