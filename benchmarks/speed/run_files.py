"""Reading a run folder from outside. The peers write the same two files, so one reader judges both sides."""

import json
import statistics
from collections.abc import Callable
from itertools import pairwise
from pathlib import Path
from typing import Any

from safetensors import safe_open

from benchmarks.speed.processes import Failed


def rows(folder: Path, split: str) -> list[dict[str, Any]]:
    whole_lines = (folder / "metrics.jsonl").read_text().split("\n")[:-1]
    return [row for row in map(json.loads, whole_lines) if row["split"] == split]


def step_seconds(folder: Path, window: int, pick: Callable[[Any], float] = statistics.median) -> float:
    """The pace of windows of this many steps. The first two warm up, and are left out."""
    marks = [row["seconds"] for row in rows(folder, "train") if row["step"] % window == 0][1:]
    if len(marks) < 2:
        raise Failed(f"{folder.name} logged too few steps to time.")
    return pick([end - start for start, end in pairwise(marks)]) / window


class SavedModel:
    """Follows the top-1 of the model on disk, and notes when it first reaches `goal`."""

    def __init__(self, folder: Path, goal: float) -> None:
        self._folder, self._goal = folder, goal
        self.score: float | None = None
        self.reached_at: float | None = None

    def look(self, seconds: float) -> None:
        path = self._folder / "model.safetensors"
        if not path.exists():
            return
        with safe_open(path, "numpy") as file:
            label = file.metadata()
        column = "ema_top1" if label["weights"] == "ema" else "top1"
        for row in rows(self._folder, "val"):
            if row["step"] == int(label["step"]):
                self.score = row[column]
                if self.reached_at is None and row[column] >= self._goal:
                    self.reached_at = seconds
