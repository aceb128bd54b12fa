"""What every exported file says of itself.

ONNX has these entries in `metadata_props`, safetensors in its header, and pt2 as one JSON object in the extra
file `zoo.json`. `producer`, `model`, `weights` and `data_source` are words, and the others are JSON. `data`,
`load` and the paths of your code are left out; other options stay as you gave them.

- `producer`, `format_version`: `zoo` and `1`. A newer format is refused by an older zoo.
- `labels`: The classes, in the order of the outputs.
- `preprocessing`: How raw data becomes the inputs, such as `mean`, `std` and `image_size`.
- `graph`: `inputs` and `outputs`; the `min` and `multiple` of the free `axes`; `usage`, which explains the
  outputs; and the part of the task that it `replaces`. `with_preprocessing` marks such a file, and lists its
  `differences` from `predict`.
- `buffers`: In ONNX: the task's small buffers, such as a fitted threshold, for `predict` to use around the
  graph.
- `base`: For a model from a file or from Python: the base class that can run this graph without it.
- `model`, `options`, `facts`, `data_source`, `split`, `step`, `weights`, `versions`: As in the run's model
  file.
"""

from collections.abc import Sequence
from importlib.metadata import version
from typing import Any

from torch import Tensor

from zoo.catalog import discovery
from zoo.config.scopes import without_private
from zoo.contract import revision
from zoo.graphs.graphs import place_of
from zoo.graphs.sizes import dimension_name, free_axes
from zoo.models.building import settle
from zoo.models.trained import Trained
from zoo_trainer.contract.graph import Graph
from zoo_trainer.contract.task import Task
from zoo_trainer.storage.files import FORMAT_VERSION


def describe_model(trained: Trained, task: Task) -> dict[str, Any]:
    stored = trained.main.config if trained.main.model else {}
    options = settle(trained.resolved, task.facts).plain_values()
    entry = discovery.entry_of(trained.resolved.record)
    versions = {name: version(name) for name in ("torch", "zoo-core")}
    versions |= {entry.package: entry.version} if entry else {}
    return {
        "producer": "zoo",
        "format_version": FORMAT_VERSION,
        "model": trained.resolved.name,
        "labels": task.facts.get("classes", []),
        "options": without_private(options),
        "facts": task.facts,
        revision.KEY: revision.REVISION,
        **{
            key: stored[key]
            for key in ("data_source", "split", "step", "weights", "example", "pruned")
            if key in stored
        },
        "versions": stored.get("versions", {}) | versions,
        "graph": {},
        **({"base": base} if (base := getattr(trained.resolved.record, "base", "")) else {}),
    }


def describe_graph(task: Task, graph: Graph, outputs: Sequence[Tensor]) -> dict[str, Any]:
    free = free_axes(graph)
    inputs = {
        name: {
            "dtype": _dtype(example),
            "shape": [
                dimension_name(free[name][dim]) if dim in free[name] else size
                for dim, size in enumerate(example.shape)
            ],
        }
        for name, example in graph.inputs.items()
    }
    limits: dict[str, Any] = {}
    for axis in (axis for axes in free.values() for axis in axes.values()):
        limits.setdefault(axis.name, {"min": axis.min, "multiple": axis.multiple})
    return {
        "preprocessing": dict(graph.preprocessing),
        "graph": {
            "inputs": inputs,
            "outputs": {
                name: {"dtype": _dtype(each)} for name, each in zip(graph.outputs, outputs, strict=True)
            },
            "axes": limits,
            "usage": graph.usage,
            "replaces": place_of(task, graph),
        },
    }


def _dtype(tensor: Tensor) -> str:
    return str(tensor.dtype).removeprefix("torch.")
