"""A task's graph, and the place in the task that it stands for."""

import functools
import inspect
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import replace
from typing import Any

import torch
from torch import Tensor, nn

from zoo.graphs.inferred import Prediction, infer_graph, tensors_in
from zoo_trainer.contract.graph import Graph
from zoo_trainer.contract.task import Task
from zoo_trainer.errors import ZooError, listing
from zoo_trainer.hardware.seeding import callers_randomness_kept, seed_globals


class NoGraph(ZooError):
    """The task declares no graph, and none can be inferred."""


@torch.no_grad()
@callers_randomness_kept()
def graph_of(task: Task, model: str, examples: Iterable[Any]) -> Graph:
    """The declared graph, or one inferred from a batch of `examples`: the same each time, on its device."""
    seed_globals(0)
    graph = task.graph() or infer_graph(task, examples)
    name = type(task).__name__
    if graph is None:
        raise NoGraph(
            f"{model} does not say what to export, and neither `predict` nor any of its nets "
            f"was seen to turn tensors into tensors. Give {name} a `graph` method that returns a zoo.Graph."
        )
    if not isinstance(graph, Graph) or not all(isinstance(each, Tensor) for each in graph.inputs.values()):
        raise ZooError(f"{name}.graph must return a zoo.Graph, with a tensor for each of its inputs.")
    if unknown := graph.axes.keys() - graph.inputs.keys():
        raise ZooError(f"{name}.graph has axes for {listing(unknown)}, which are not among its inputs.")
    if isinstance(graph.outputs, str) or graph.inputs.keys() & graph.outputs:
        raise ZooError(f"{name}.graph must list its outputs' names, and they must differ from its inputs'.")
    return replace(graph, inputs={key: each.to(task.device) for key, each in graph.inputs.items()})


class Traceable(nn.Module):
    """The graph as a module that owns its weights, and no training-only ones."""

    def __init__(self, task: Task, graph: Graph) -> None:
        super().__init__()
        self.function = graph.module
        if not isinstance(graph.module, nn.Module):
            for name, child in task.named_children():
                if name not in task.training_only:
                    self.add_module(name, child)
        self.eval()

    def forward(self, *inputs: Tensor) -> Tensor | tuple[Tensor, ...]:
        outputs = self.function(*inputs)
        return outputs if isinstance(outputs, Tensor) else tuple(outputs)


def place_of(task: Task, graph: Graph) -> dict[str, Any]:
    """As JSON: the module or method of the task that the graph is, if it is one."""
    function = graph.module
    if isinstance(function, Prediction):
        return {"method": "predict", "tensors": function.positions}
    for name, module in task.named_modules():
        if function is module:
            return {"module": name, "method": "forward"}
        if inspect.ismethod(function) and function.__self__ is module:
            return {"module": name, "method": function.__name__}
    return {}


def divert(task: Task, place: Mapping[str, Any], run: Callable[..., Any]) -> None:
    """Make the task call `run` in place of the graph's function."""
    owner = task.get_submodule(place.get("module", ""))
    if "tensors" in place:
        vars(owner)["predict"] = lambda batch: run(*(tensors_in(batch)[at] for at in place["tensors"]))
        return
    signature = inspect.signature(getattr(owner, place["method"]))
    vars(owner)[place["method"]] = lambda *given, **named: run(*signature.bind(*given, **named).args)


@contextmanager
def _watched(task: Task, graph: Graph, seen: list[dict[str, Tensor]]) -> Iterator[None]:
    if not (place := place_of(task, graph)):
        raise ZooError(f"{type(task).__name__} does not predict through the graph that it exports.")
    owner = task.get_submodule(place.get("module", ""))
    method = functools.partial(getattr(type(owner), place["method"]), owner)
    original = graph.module if "tensors" in place else method

    def watch(*inputs: Tensor) -> Any:
        seen.append(dict(zip(graph.inputs, inputs, strict=False)))
        return original(*inputs)

    divert(task, place, watch)
    try:
        yield
    finally:
        del vars(owner)[place["method"]]


@torch.no_grad()
def inputs_seen(task: Task, graph: Graph, batch: Any, run: Callable[[Any], Any]) -> list[dict[str, Tensor]]:
    """The inputs of each call of the graph while `run`, a method of the task, takes a batch."""
    seen: list[dict[str, Tensor]] = []
    with _watched(task, graph, seen):
        run(batch)
    return seen
