"""What a run tells the outside world."""

import logging
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from zoo_trainer.errors import Interrupted

log = logging.getLogger("zoo")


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
    rates: Mapping[str, float] = field(default_factory=dict)  # of each optimizer that trains, by name


class Tracker:
    """Receives a run's events, on rank 0. Override the ones you need."""

    def on_start(self, run: RunInfo) -> None:
        """Training starts or resumes."""

    def on_epoch_start(self, epoch: int) -> None:
        """An epoch, counted from 0, is about to take its first step."""

    def on_step_start(self, step: int) -> None:
        """A step is about to begin. It has the number that `on_step` will report."""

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


class TrackerGroup:
    """Tells trackers of events. One that fails is reported, and the run goes on."""

    def __init__(self, trackers: Iterable[Tracker]) -> None:
        self._trackers = list(trackers)
        self._reported: set[tuple[int, str]] = set()
        self.stop_signal = 0  # set when a tracker raises `Interrupted`

    def notify(self, event: str, *arguments: Any) -> None:
        for index, tracker in enumerate(self._trackers):
            try:
                if method := getattr(tracker, event, None):  # it need not be a `Tracker`
                    method(*arguments)
            except Interrupted as request:
                self.stop_signal = request.signal_number
            except (Exception, SystemExit) as error:
                if (index, event) not in self._reported:
                    self._reported.add((index, event))
                    name = f"{type(tracker).__module__}.{type(tracker).__name__}"
                    log.warning(f"The hook {name} failed in {event}, and the run goes on: {error!r}")
