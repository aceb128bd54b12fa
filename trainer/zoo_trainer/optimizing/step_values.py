"""The numbers that a step records."""

import math
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field

import torch
from torch import Tensor

from zoo_trainer.errors import ZooError

_RESERVED = ("step", "epoch", "split", "seconds", "lr")


@dataclass
class WeightedMeans:
    sums: dict[str, list[float]] = field(default_factory=dict)  # [weighted sum, sum of weights]

    def add(self, name: str, total: float, weight: float) -> None:
        entry = self.sums.setdefault(name, [0.0, 0.0])
        entry[0] += total
        entry[1] += weight

    def means(self) -> dict[str, float]:
        return {name: total / weight for name, (total, weight) in self.sums.items() if weight}

    @classmethod
    def merged(cls, parts: Sequence["WeightedMeans"]) -> "WeightedMeans":
        if len(parts) == 1:
            return parts[0]
        whole = cls()
        for part in parts:
            for name, (total, weight) in part.sums.items():
                whole.add(name, total, weight)
        return whole


class StepValues:
    """Holds tensors until the step is over, so that a GPU sends them in one copy that nobody waits for."""

    def __init__(self) -> None:
        self.terms: dict[str, None] = {}  # the names that are minimised, in the order they came
        self._entries: list[tuple[str, Tensor | float, float]] = []
        self._sent: Tensor | None = None
        self._arrival: torch.cuda.Event | None = None

    def add(self, values: Mapping[str, Tensor | float], share: float) -> None:
        for name, value in values.items():
            if name in _RESERVED:
                raise ZooError(f"The task records '{name}', which metrics.jsonl uses. Give it another name.")
            if isinstance(value, Tensor):
                if value.numel() != 1:
                    raise ZooError(
                        f"'{name}' has shape {tuple(value.shape)}. Reduce it to one number: a mean."
                    )
                value = value.detach()
            self._entries.append((name, value, share))

    def send(self) -> None:
        remote = [
            v.float().reshape(()) for _, v, _ in self._entries if isinstance(v, Tensor) and not v.is_cpu
        ]
        if remote:
            self._sent = torch.stack(remote).to("cpu", non_blocking=remote[0].is_cuda)
            if remote[0].is_cuda:
                self._arrival = torch.cuda.current_stream().record_event()

    def fetch(self) -> WeightedMeans:
        if self._arrival is not None:
            self._arrival.synchronize()
        fetched = iter(() if self._sent is None else self._sent.tolist())
        means = WeightedMeans()
        for name, value, share in self._entries:
            number = next(fetched) if isinstance(value, Tensor) and not value.is_cpu else float(value)
            means.add(name, number * share, share)
        return means


class Diverged(ZooError):
    """Training has produced numbers that are not finite."""


def check_finite(values: Mapping[str, float], terms: Iterable[str], step: int) -> None:
    for name in terms:
        if not math.isfinite(values.get(name, 0.0)):
            raise Diverged(f"The loss term '{name}' is {values[name]} at step {step}: it is not finite.")
