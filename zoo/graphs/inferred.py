"""The graph of a task that declares none, found by watching it run.

1. If `predict` returns a tensor, the graph is `predict`. Its inputs are the tensors of the batch that it
  reads, so labels are left out.
2. Otherwise it is the largest module that `predict`, `samples` or `step` calls with tensors alone, leaving
  out `training_only` parts. For a GAN that is the generator. If it has only a part of the weights, the
  command says so.

Inputs are named `input`, or `input_0` and so on, and outputs likewise. A dimension is free if the function
takes larger sizes along it.
"""

import bisect
import logging
from collections.abc import Callable, Iterable, Sequence
from contextlib import ExitStack, suppress
from dataclasses import replace
from typing import Any

from torch import Tensor, nn
from torch.overrides import TorchFunctionMode

from zoo.graphs.sizes import inputs_at
from zoo_trainer.contract.graph import Axis, Graph
from zoo_trainer.contract.task import Task
from zoo_trainer.hardware.devices import map_tensors
from zoo_trainer.optimizing.ema import model_part

log = logging.getLogger("zoo")

_MULTIPLES = (1, 2, 4, 8, 16, 32, 64)
_AXIS_NAMES = {(2, 1): "length", (3, 1): "length", (3, 2): "length", (4, 2): "height", (4, 3): "width"}


def tensors_in(batch: Any) -> list[Tensor]:
    found: list[Tensor] = []

    def note(tensor: Tensor) -> Tensor:
        found.append(tensor)
        return tensor

    map_tensors(batch, note)
    return found


class Prediction:
    """`Task.predict` as a function of those tensors of a batch that it reads, which leaves out the labels."""

    def __init__(self, task: Task, batch: Any, positions: list[int]) -> None:
        self._task, self._batch, self.positions = task, batch, positions

    def __call__(self, *inputs: Tensor) -> Any:
        tensors = dict(enumerate(tensors_in(self._batch))) | dict(zip(self.positions, inputs, strict=True))
        in_order = iter(tensors.values())
        return type(self._task).predict(self._task, map_tensors(self._batch, lambda _: next(in_order)))


class _Reads(TorchFunctionMode):
    def __init__(self) -> None:
        super().__init__()
        self.ids: set[int] = set()

    def __torch_function__(self, function: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        self.ids.update(map(id, tensors_in([args, kwargs])))
        return function(*args, **kwargs or {})


def infer_graph(task: Task, examples: Iterable[Any]) -> Graph | None:
    for example in examples:
        batch = map_tensors(example, lambda tensor: tensor.to(task.device))
        if graph := _of_predict(task, batch) or _of_largest_net(task, batch):
            return _with_free_axes(graph)
    return None


def _of_predict(task: Task, batch: Any) -> Graph | None:
    try:
        with _Reads() as reads:
            output = task.predict(batch)
    except Exception:  # it has no `predict`, or one that needs more than a made-up batch
        return None
    used = {at: tensor for at, tensor in enumerate(tensors_in(batch)) if id(tensor) in reads.ids}
    if not used or not isinstance(output, Tensor):
        return None
    inputs = dict(zip(_names("input", len(used)), used.values(), strict=True))
    usage = f"{type(task).__name__}.predict, on samples as the task's `transform` and `collate` prepare them."
    return Graph(Prediction(task, batch, list(used)), inputs, ["output"], usage=usage)


def _of_largest_net(task: Task, batch: Any) -> Graph | None:
    """Of the modules that the task calls with tensors alone, the outermost with the most weights."""
    modules = model_part(task, dict(task.named_modules()))
    calls: dict[str, tuple[Sequence[Tensor], Sequence[Tensor]]] = {}

    def watcher(name: str) -> Callable[..., None]:
        def note(_: nn.Module, inputs: Any, named: Any, output: Any) -> None:
            outputs = output if isinstance(output, tuple | list) else [output]
            if inputs and not named and all(isinstance(each, Tensor) for each in (*inputs, *outputs)):
                calls.setdefault(name, (inputs, outputs))

        return note

    with ExitStack() as hooks:
        for name in modules:
            hooks.enter_context(
                task.get_submodule(name).register_forward_hook(watcher(name), with_kwargs=True)
            )
        for method in (task.predict, task.samples, lambda batch: next(task.step(batch))):
            with suppress(Exception):  # any of them may be missing
                if not calls:
                    method(batch)
    sizes = {name: _count(task.get_submodule(name).parameters()) for name in modules if name in calls}
    if not any(sizes.values()):
        return None
    name = max(sizes, key=sizes.__getitem__)
    if (share := sizes[name] / _count(model_part(task, dict(task.named_parameters())).values())) < 1:
        log.warning(
            f"The graph is `{name}` alone, with {share:.0%} of the model's weights. For more, give "
            f"{type(task).__name__} a `graph` method."
        )
    inputs, outputs = calls[name]
    return Graph(
        task.get_submodule(name),
        dict(zip(_names("input", len(inputs)), inputs, strict=True)),
        _names("output", len(outputs)),
        usage=f"The module `{name or 'forward'}` of {type(task).__name__}.",
    )


def _count(parameters: Iterable[Tensor]) -> int:
    return sum(parameter.numel() for parameter in parameters)


def _names(stem: str, count: int) -> list[str]:
    return [stem] if count == 1 else [f"{stem}_{number}" for number in range(count)]


def _with_free_axes(graph: Graph) -> Graph:
    """Frees each dimension along which the function takes larger inputs, as tokens with their mask."""
    groups: dict[tuple[int, int], list[str]] = {}
    for name, example in graph.inputs.items():
        for dim in range(1, example.ndim):
            groups.setdefault((dim, example.shape[dim]), []).append(name)
    taken: set[str] = set()
    for (dim, size), names in groups.items():
        label = _AXIS_NAMES.get((graph.inputs[names[0]].ndim, dim), f"size_{dim}")
        label = f"{label}_{len(taken)}" if label in taken else label
        for multiple in (multiple for multiple in _MULTIPLES if size % multiple == 0):
            axes = {
                name: {**graph.axes.get(name, {}), dim: Axis(label, multiple, multiple)} for name in names
            }
            freer = replace(graph, axes={**graph.axes, **axes})
            if all(_runs(freer, inputs_at(freer, 1, growth)) for growth in (1, 2, 3)):
                axis = Axis(label, _smallest(freer, names, dim, multiple), multiple)
                graph = replace(
                    freer, axes={**graph.axes, **{name: axes[name] | {dim: axis} for name in names}}
                )
                taken.add(label)
                break
    return graph


def _smallest(graph: Graph, names: Sequence[str], dim: int, multiple: int) -> int:
    def works(size: int) -> bool:
        cut = {name: graph.inputs[name].narrow(dim, 0, size).contiguous() for name in names}
        return _runs(graph, list({**graph.inputs, **cut}.values()))

    sizes = range(multiple, graph.inputs[names[0]].shape[dim] + 1, multiple)
    return sizes[min(bisect.bisect_left(sizes, True, key=works), len(sizes) - 1)]


def _runs(graph: Graph, inputs: Sequence[Tensor]) -> bool:
    try:
        graph.module(*inputs)
    except Exception:  # which is how a net says that it does not take this size
        return False
    return True
