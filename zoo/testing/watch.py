"""Seeing inside a run of the real trainer, by standing between it and the task's `step`."""

import copy
from collections import deque
from collections.abc import Generator, Iterator
from contextlib import closing, contextmanager
from dataclasses import dataclass, field
from typing import Any
from unittest import mock

from torch import Tensor, nn
from torch.optim import Optimizer
from torch.optim.optimizer import register_optimizer_step_pre_hook

from zoo_trainer.contract.task import Progress, Task, Update
from zoo_trainer.hardware.devices import map_tensors
from zoo_trainer.loop.state import read_state

_BATCHES_KEPT = 3


def weights_of(task: Task) -> dict[str, Tensor]:
    return {name: value.clone() for name, value in task.state_dict().items() if isinstance(value, Tensor)}


def declared_state(task: Task) -> dict[str, Any]:
    state = read_state(task, [*task.shared_state, *task.rank_state])
    return copy.deepcopy(map_tensors(state, Tensor.detach))


def plain_attributes(task: Task) -> dict[str, Any]:
    """The numbers, tensors and containers that the task's modules hold outside their weights."""
    machinery = {*vars(Task()), *task.shared_state, *task.rank_state}
    return {
        f"{prefix}.{name}".lstrip("."): copy.copy(
            value.detach().clone() if isinstance(value, Tensor) else value
        )
        for prefix, module in task.named_modules()
        for name, value in vars(module).items()
        if name not in machinery and isinstance(value, int | float | Tensor | list | dict | deque | None)
    }


class Watch:
    """Finds the task that a run builds. Subclasses hear of its steps."""

    task: Task

    def before_step(self, batch: Any) -> None:
        pass

    def on_update(self, update: Update | None) -> None:
        """Before each Update is applied, and with None after a step's last."""

    @contextmanager
    def on(self, task_class: type[Task]) -> Iterator[None]:
        original = task_class.step

        def relay(updates: Generator[Update, None, None]) -> Iterator[Update]:
            with closing(updates):
                for update in updates:
                    if isinstance(update, Update):
                        self.on_update(update)
                    yield update
            self.on_update(None)

        def step(task: Task, batch: Any) -> Iterator[Update]:
            self.task = task
            self.before_step(batch)
            updates = original(task, batch)
            return relay(updates) if isinstance(updates, Generator) else updates

        with mock.patch.object(task_class, "step", step):
            yield


@dataclass
class StageStart:
    """What is needed to compute a stage's first losses again, with other weights."""

    progress: Progress
    weights: dict[str, Tensor]
    state: dict[str, Any]
    batches: list[Any] = field(default_factory=list)


class Recording(Watch):
    def __init__(self) -> None:
        self.stages: dict[str, StageStart] = {}
        self.trainable: set[nn.Parameter] = set()  # in any step
        self.optimized: set[Tensor] = set()
        self.reached: set[Tensor] = set()  # had a gradient
        self.moved: set[Tensor] = set()  # had one that was not all zeros
        self.strays: set[nn.Parameter] = set()  # a loss depends on them, but the task does not own them
        self.updated: set[str] = set()  # optimizers

    def before_step(self, batch: Any) -> None:
        task = self.task
        if task.progress.stage not in self.stages:
            start = StageStart(copy.copy(task.progress), weights_of(task), declared_state(task))
            self.stages[task.progress.stage] = start
        if len(batches := self.stages[task.progress.stage].batches) < _BATCHES_KEPT:
            batches.append(copy.deepcopy(batch))
        self.trainable.update(parameter for parameter in task.parameters() if parameter.requires_grad)

    def on_update(self, update: Update | None) -> None:
        if update is None:
            return
        names = {update.optimizers} if isinstance(update.optimizers, str) else set(update.optimizers or [""])
        if not names <= self.updated and isinstance(update.terms, dict):
            self.strays |= _parameters_behind(list(update.terms.values())) - set(self.task.parameters())
        self.updated |= names

    @contextmanager
    def on(self, task_class: type[Task]) -> Iterator[None]:
        with super().on(task_class), register_optimizer_step_pre_hook(self._note_gradients):
            yield

    def _note_gradients(self, optimizer: Optimizer, *_: Any) -> None:
        for parameter in (p for group in optimizer.param_groups for p in group["params"]):
            self.optimized.add(parameter)
            if parameter.grad is not None and parameter not in self.moved:
                self.reached.add(parameter)
                if parameter.grad.any():
                    self.moved.add(parameter)


def _parameters_behind(terms: list[Any]) -> set[nn.Parameter]:
    waiting, seen = [getattr(term, "grad_fn", None) for term in terms], set()
    while waiting:
        if (node := waiting.pop()) is not None and node not in seen:
            seen.add(node)
            waiting += [earlier for earlier, _ in node.next_functions]
    leaves = (getattr(node, "variable", None) for node in seen)
    return {leaf for leaf in leaves if isinstance(leaf, nn.Parameter)}
