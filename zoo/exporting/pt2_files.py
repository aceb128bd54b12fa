"""`torch.export` programs."""

import json
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any

import torch
from torch import Tensor, nn

from zoo.exporting.tracing import trace
from zoo_trainer.graph import Graph

METADATA = "zoo.json"


def write(
    module: nn.Module, graph: Graph, inputs: Sequence[Tensor], metadata: Mapping[str, Any], path: Path
) -> None:
    program = trace(module, graph, inputs)
    # The tracer notes that sizes were not 1 when it chose a memory layout. The check runs such a size.
    guards = getattr(program, "_guards_code", [])
    guards[:] = [guard for guard in guards if not guard.endswith(" != 1")]
    for part in program.graph_module.modules():
        for node in part.graph.nodes if isinstance(part, torch.fx.GraphModule) else ():
            node.meta.pop("stack_trace", None)  # paths on the user's machine
    with path.open("wb") as file:
        torch.export.save(program, file, extra_files={METADATA: json.dumps(metadata)})


def runner(path: Path) -> Callable[..., Any]:
    with path.open("rb") as file:
        return torch.export.load(file).module()
