"""What a run tells the outside world."""

from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any


@dataclass(frozen=True)
class RunInfo:
    id: str  # survives a resume
    folder: Path
    model: str
    options: Mapping[str, Any]
    step: int  # where this launch starts; above 0 after a resume
    total_steps: int


@dataclass(frozen=True)
class StepInfo:
    step: int  # steps done
    epoch: int
    samples: int  # in this step, over all ranks
    values: Mapping[str, float]  # `loss`, the terms and what the task logs
    seconds: float
    data_seconds: float  # the part of `seconds` spent waiting for the batch


class Tracker:
    """Receives a run's events, on rank 0. Override the ones you need."""

    def on_start(self, run: RunInfo) -> None:
        """Training starts or resumes."""

    def on_step(self, step: StepInfo) -> None:
        """A step is done."""

    def on_metrics(self, row: Mapping[str, Any]) -> None:
        """A row was added to metrics.jsonl."""

    def on_samples(self, step: int, samples: Mapping[str, Any]) -> None:
        """The task made things to look at; see `Task.samples`."""

    def on_epoch(self, epochs_done: int) -> None:
        """An epoch is done, and validated if that was due."""

    def on_end(self, summary: Mapping[str, Any]) -> None:
        """This launch is over, whatever the reason. `summary` is what summary.json holds."""
