"""An exponential moving average of a task's weights."""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from typing import Any

import torch
from torch import Tensor
from torch.optim.swa_utils import get_ema_multi_avg_fn

from zoo_trainer.contract.task import Task


def model_part(task: Task, weights: Mapping[str, Tensor]) -> dict[str, Tensor]:
    """The weights without those of the task's training-only parts."""
    left_out = tuple(f"{name}." for name in task.training_only)
    return {name: tensor for name, tensor in weights.items() if not f"{name}.".startswith(left_out)}


class Average:
    """Follows parameters and float buffers, and copies the other buffers."""

    def __init__(self, task: Task, decay: float) -> None:
        self._decay = decay
        self.weights: dict[str, Tensor] = {}  # tied weights share one average
        self._followed: list[tuple[Mapping[str, Any], str]] = []
        self._averages: list[Tensor] = []
        stored = model_part(task, task.state_dict())
        by_identity: dict[int, Tensor] = {}
        for prefix, module in task.named_modules(remove_duplicate=False):
            for own, held in (
                (module.named_parameters, module._parameters),
                (module.named_buffers, module._buffers),
            ):
                for name, tensor in own(prefix, recurse=False, remove_duplicate=False):
                    if name not in stored:
                        continue
                    if id(tensor) not in by_identity:
                        by_identity[id(tensor)] = tensor.detach().clone()
                        self._followed.append((held, name.rpartition(".")[2]))
                        self._averages.append(by_identity[id(tensor)])
                    self.weights[name] = by_identity[id(tensor)]
        # Blending would turn the infinities of a mask into NaN.
        copied = [not (a.is_floating_point() and a.isfinite().all()) for a in self._averages]
        order = sorted(range(len(copied)), key=copied.__getitem__)
        self._followed, self._averages = (
            [self._followed[i] for i in order],
            [self._averages[i] for i in order],
        )
        self._floats = copied.count(False)  # they come first

    def _live(self) -> list[Tensor]:
        # Looked up at each step, since a module may replace a buffer, and without its slow `getattr`.
        return [held[key] for held, key in self._followed]

    def update(self, steps_done: int) -> None:
        # Without the warm-up, a short run's average would be mostly its random start.
        decay = min(self._decay, steps_done / (9 + steps_done))
        live, floats = self._live(), self._floats
        with torch.no_grad():
            get_ema_multi_avg_fn(decay)(self._averages[:floats], live[:floats], None)
            if floats < len(live):
                torch._foreach_copy_(self._averages[floats:], live[floats:])

    @torch.no_grad()
    def restart(self) -> None:
        for average, live in zip(self._averages, self._live(), strict=True):
            average.copy_(live)

    @torch.no_grad()
    def load(self, weights: Mapping[str, Tensor]) -> None:
        for name, average in self.weights.items():
            average.copy_(weights[name])

    @contextmanager
    def applied(self) -> Iterator[None]:
        """Let the task run on the averaged weights for a while."""
        self._swap()
        try:
            yield
        finally:
            self._swap()

    @torch.no_grad()
    def _swap(self) -> None:
        for live, average in zip(self._live(), self._averages, strict=True):
            held = live.clone()
            live.copy_(average)
            average.copy_(held)
