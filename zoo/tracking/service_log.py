"""What the hooks for MLflow and Weights & Biases share.

A service that fails never ends training. The hook warns once, tries again every five minutes, and then sends
what was missed.
"""

import json
import logging
import math
import time
from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any, NamedTuple

from zoo.base.urls import without_secrets
from zoo.tracking.sample_writer import samples_of_step
from zoo_trainer.contract.events import RunInfo, Tracker
from zoo_trainer.storage.run_folder import RunFolder

log = logging.getLogger("zoo")

_SECONDS_BETWEEN, _SECONDS_AFTER_FAILURE = 5, 300
_NOT_CURVES = ("step", "epoch", "split", "seconds")


class Row(NamedTuple):
    place: int  # rises from row to row, and is the same where a resume repeats one
    step: int
    values: dict[str, float]

    @classmethod
    def of(cls, row: Mapping[str, Any]) -> "Row":
        return cls(2 * row["step"] + (row["split"] != "train"), row["step"], curves(row))


def curves(row: Mapping[str, Any]) -> dict[str, float]:
    """The numbers in a row of metrics.jsonl, as `SPLIT/NAME`."""
    return {
        f"{row['split']}/{name}": value
        for name, value in row.items()
        if name not in _NOT_CURVES and isinstance(value, int | float)
    }


class ServiceLog(Tracker, ABC):
    """Sends rows in batches. A service that fails is left alone for a while, and then gets what it missed."""

    name: str

    @abstractmethod
    def connect(self, run: RunInfo, options: dict[str, str]) -> int:
        """Start or continue the service's run, and return the place of its last row, or -1."""

    @abstractmethod
    def send_rows(self, rows: list[Row]) -> None: ...

    @abstractmethod
    def send_samples(self, step: int, files: list[Path]) -> None: ...

    @abstractmethod
    def finish(self, summary: Mapping[str, Any], scores: dict[str, float]) -> None: ...

    def on_start(self, run: RunInfo) -> None:
        self._run, self._due, self._has_failed = run, 0.0, False
        self._sent: int | None = None
        self._samples: list[int] = []
        file = RunFolder(run.folder).metrics
        lines = file.read_text("utf-8").splitlines() if run.step and file.is_file() else []
        self._rows = [Row.of(json.loads(line)) for line in lines]
        self._attempt(self._catch_up)

    def on_metrics(self, row: Mapping[str, Any]) -> None:
        self._rows.append(Row.of(row))
        if time.monotonic() >= self._due:
            self._attempt(self._catch_up)

    def on_samples(self, step: int, samples: Mapping[str, Any]) -> None:
        self._samples.append(step)

    def on_end(self, summary: Mapping[str, Any]) -> None:
        scores = curves({"split": "kept", **(summary.get("metrics") or {})})
        self._attempt(self._catch_up)
        if self._sent is not None:
            self._attempt(lambda: self.finish(summary, {k: v for k, v in scores.items() if math.isfinite(v)}))

    def _catch_up(self) -> None:
        if self._sent is None:
            options = {"model": self._run.model, **self._run.options}
            self._sent = self.connect(self._run, {name: _text(value) for name, value in options.items()})
        if rows := [row for row in self._rows if row.place > self._sent]:
            self.send_rows(rows)
            self._sent = rows[-1].place
        self._rows = []
        while self._samples:
            files = samples_of_step(self._run.folder, self._samples[0]).glob("*")
            self.send_samples(self._samples[0], sorted(files))
            del self._samples[0]

    def _attempt(self, work: Callable[[], None]) -> None:
        try:
            work()
            self._due = time.monotonic() + _SECONDS_BETWEEN
        except Exception as error:
            self._due = time.monotonic() + _SECONDS_AFTER_FAILURE
            if not self._has_failed:
                log.warning(
                    f"{self.name} failed, and will be tried again. The run goes on. {_text(str(error))}"
                )
            self._has_failed = True


def _text(value: Any) -> str:
    """Without the passwords and queries of URLs."""
    text = value if isinstance(value, str) else json.dumps(value, ensure_ascii=False, default=str)
    return without_secrets(text).encode(errors="replace").decode()
