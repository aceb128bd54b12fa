"""When the schedule `plateau` lowers the rate."""

import math
from collections.abc import Mapping
from typing import Any

from zoo_trainer.contract.task import Task
from zoo_trainer.errors import ZooError, suggest


class Plateau:
    def __init__(self, task: Task) -> None:
        self._task, self._options = task, task.options
        self.metric: str = task.options.plateau_metric or task.main_metric
        self.cuts = 0
        self.cooling = 0  # validations still to rest
        self._best = -math.inf
        self._stale = 0

    @property
    def at_floor(self) -> bool:
        return self._options.gamma == 1 or self._options.gamma**self.cuts <= self._options.lr_floor

    def merit(self, metrics: Mapping[str, float]) -> float:
        """The followed score, turned so that more is better."""
        name, mode = self.metric, self._options.plateau_mode
        if name not in metrics:
            raise ZooError(f"plateau_metric: validation has no score '{name}'.{suggest(name, metrics)}")
        higher = "loss" not in name and "error" not in name
        higher = self._task.higher_is_better if name == self._task.main_metric else higher
        return metrics[name] if (higher if mode == "auto" else mode == "max") else -metrics[name]

    def record(self, metrics: Mapping[str, float]) -> bool:
        """Take a validation's scores, and say whether the rate falls."""
        merit = self.merit(metrics)
        self._stale = 0 if merit > self._best or self.cooling else self._stale + 1
        self._best = max(self._best, merit)  # never NaN, which loses every comparison
        self.cooling = max(self.cooling - 1, 0)
        if self._stale < self._options.plateau_patience:
            return False
        self.cuts, self._stale, self.cooling = self.cuts + 1, 0, self._options.plateau_cooldown
        return True

    def state_dict(self) -> dict[str, Any]:
        return {"best": self._best, "stale": self._stale, "cooling": self.cooling, "cuts": self.cuts}

    def load_state_dict(self, state: Mapping[str, Any]) -> None:
        self._best, self._stale, self.cooling, self.cuts = (
            state[key] for key in ("best", "stale", "cooling", "cuts")
        )
