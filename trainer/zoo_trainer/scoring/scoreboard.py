"""Which weights a run keeps, and whether it is still gaining."""

import math
import operator
from collections.abc import Mapping
from dataclasses import asdict, dataclass
from typing import Any

from zoo_trainer.contract.task import Task
from zoo_trainer.errors import ZooError, suggest
from zoo_trainer.scoring.evaluation import Scores


@dataclass
class Result:
    step: int
    weights: str  # "live" or "ema"
    scores: Scores


class Scoreboard:
    def __init__(self, task: Task) -> None:
        self._task = task
        self.best: Result | None = None  # None while the latest weights are the ones to keep
        self.latest: Result | None = None
        self.stale = 0  # validations since the main metric last gained
        self.plateaus = 0

    @property
    def out_of_patience(self) -> bool:
        return 0 < self._task.options.patience <= self.stale

    def record(self, step: int, candidates: Mapping[str, Scores], competing: bool) -> None:
        """Take the scores of the live and the averaged weights. On a tie the first wins."""
        name = "ema" if "ema" in candidates else "live"
        if self._task.main_metric:
            name = max(candidates, key=lambda name: self._merit(candidates[name]))
        self.latest = Result(step, name, candidates[name])
        if not competing or not self._task.main_metric:
            return
        merit = self._merit(self.latest.scores)
        gained = self.best is None or merit[0] > self._merit(self.best.scores)[0]
        # With no loss to break a tie, more training is the better bet.
        wins = operator.gt if "loss" in self.latest.scores.metrics else operator.ge
        if self.best is None or wins(merit, self._merit(self.best.scores)):
            self.best = self.latest
        self.stale = 0 if gained else self.stale + 1
        if self.stale and self.stale % self._task.options.plateau_patience == 0:
            self.plateaus += 1

    def stop_competing(self) -> None:
        self.best, self.stale = None, 0

    def _merit(self, scores: Scores) -> tuple[float, float]:
        """The main metric, then the loss: on a small validation split the first often ties."""
        name, metrics = self._task.main_metric, scores.metrics
        if name not in metrics:
            raise ZooError(
                f"The main metric '{name}' is not among the task's metrics.{suggest(name, metrics)}"
            )
        main = metrics[name] if self._task.higher_is_better else -metrics[name]
        loss = metrics.get("loss", 0.0)
        return (-math.inf, -math.inf) if math.isnan(main) or math.isnan(loss) else (main, -loss)

    def state_dict(self) -> dict[str, Any]:
        results = {name: asdict(result) for name in ("best", "latest") if (result := getattr(self, name))}
        return {"results": results, "stale": self.stale, "plateaus": self.plateaus}

    def load_state_dict(self, state: Mapping[str, Any]) -> None:
        self.stale, self.plateaus = state["stale"], state["plateaus"]
        for name, result in state["results"].items():
            setattr(self, name, Result(result["step"], result["weights"], Scores(**result["scores"])))
