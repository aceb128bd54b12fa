"""Which weights a run keeps, and whether it is still gaining."""

import math
import operator
from collections.abc import Mapping
from dataclasses import asdict, dataclass
from typing import Any

from zoo_trainer.contract.task import Task
from zoo_trainer.errors import ZooError, suggest
from zoo_trainer.scoring.evaluation import Scores
from zoo_trainer.scoring.plateau import Plateau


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
        self.stale = 0  # validations since the main metric last gained, that count towards an early stop
        self.plateau = Plateau(task) if task.options.schedule == "plateau" else None
        self._has_cut = False  # whether the rate has fallen since that gain

    @property
    def plateaus(self) -> int:
        return self.plateau.cuts if self.plateau else 0

    @property
    def out_of_patience(self) -> bool:
        return 0 < self._task.options.patience <= self.stale

    def record(self, step: int, candidates: Mapping[str, Scores], competing: bool) -> None:
        """Take the scores of the live and the averaged weights. On a tie the first wins."""
        name = "ema" if "ema" in candidates else "live"
        if self._task.main_metric:
            name = max(candidates, key=lambda name: self._merit(candidates[name]))
        self.latest = Result(step, name, candidates[name])
        # Early stopping waits until a lower rate has had its chance.
        plateau = self.plateau
        counts = not plateau or (not plateau.cooling and (self._has_cut or plateau.at_floor))
        if plateau and (competing or self._task.options.plateau_metric):
            self._has_cut |= plateau.record(self.latest.scores.metrics)
        if not competing or not self._task.main_metric:
            return
        merit = self._merit(self.latest.scores)
        gained = self.best is None or merit[0] > self._merit(self.best.scores)[0]
        # With no loss to break a tie, more training is the better bet.
        wins = operator.gt if "loss" in self.latest.scores.metrics else operator.ge
        if self.best is None or wins(merit, self._merit(self.best.scores)):
            self.best = self.latest
        self.stale, self._has_cut = (0, False) if gained else (self.stale + counts, self._has_cut)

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
        plateau = self.plateau.state_dict() if self.plateau else {}
        return {"results": results, "stale": self.stale, "has_cut": self._has_cut, "plateau": plateau}

    def load_state_dict(self, state: Mapping[str, Any]) -> None:
        self.stale, self._has_cut = state["stale"], state.get("has_cut", state["stale"] > 0)
        for name, result in state["results"].items():
            setattr(self, name, Result(result["step"], result["weights"], Scores(**result["scores"])))
        if self.plateau:
            self.plateau.load_state_dict(state.get("plateau") or self._implied_plateau(state))

    def _implied_plateau(self, state: Mapping[str, Any]) -> dict[str, Any]:
        """Of a checkpoint with no entry for it, in which the schedule shared early stopping's count."""
        best = self._merit(self.best.scores)[0] if self.best else -math.inf
        stale = self.stale % self._task.options.plateau_patience
        return {"best": best, "stale": stale, "cooling": 0, "cuts": state.get("plateaus", 0)}
