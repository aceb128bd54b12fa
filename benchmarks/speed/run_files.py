"""Reading a run folder from outside. The peers write the same two files, so one reader judges both sides."""

import json
import statistics
from itertools import pairwise
from pathlib import Path
from typing import Any

from safetensors import safe_open

from benchmarks.speed.processes import Failed


def rows(folder: Path, split: str) -> list[dict[str, Any]]:
    whole_lines = (folder / "metrics.jsonl").read_text().split("\n")[:-1]
    return [row for row in map(json.loads, whole_lines) if row["split"] == split]


def step_seconds(folder: Path) -> float:
    """The median step. The first two warm up, and are left out."""
    marks = [row["seconds"] for row in rows(folder, "train")][1:]
    if len(marks) < 2:
        raise Failed(f"{folder.name} logged too few steps to time.")
    return statistics.median(end - start for start, end in pairwise(marks))


def saved_score(folder: Path, metric: str) -> float | None:
    """What the model on disk validated at, if there is one."""
    if not ((path := folder / "model.safetensors").exists() and (folder / "metrics.jsonl").exists()):
        return None
    with safe_open(path, "numpy") as file:
        label = file.metadata()
    column = f"ema_{metric}" if label["weights"] == "ema" else metric
    return next((row[column] for row in rows(folder, "val") if row["step"] == int(label["step"])), None)


class SavedModel:
    """Follows the top-1 of the model on disk."""

    def __init__(self, folder: Path) -> None:
        self._folder = folder
        self._first_seen: dict[float, float] = {}  # seconds, by score
        self.score: float | None = None

    def look(self, seconds: float) -> None:
        if (score := saved_score(self._folder, "top1")) is not None:
            self.score = score
            self._first_seen.setdefault(score, seconds)

    def reached(self, goal: float) -> float | None:
        """When a model at least this good was first there."""
        return min((when for score, when in self._first_seen.items() if score >= goal - 1e-6), default=None)
