"""A run's log.txt."""

import logging
import time
import traceback
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

from zoo_trainer.contract.events import Tracker
from zoo_trainer.errors import ZooError, printable

log = logging.getLogger("zoo")


class RunLog(logging.Handler, Tracker):
    """Keeps messages until the run has a folder: a run that cannot start leaves none behind."""

    def __init__(self) -> None:
        super().__init__(logging.INFO)
        self._path: Path | None = None
        self._waiting: list[str] = []

    def emit(self, record: logging.LogRecord) -> None:
        self.add(record.getMessage())

    def on_metrics(self, row: Mapping[str, Any]) -> None:
        self.add("  ".join(f"{k} {v:.5g}" if isinstance(v, float) else f"{k} {v}" for k, v in row.items()))

    def on_end(self, summary: Mapping[str, Any]) -> None:
        self.add(f"{summary['status'].capitalize()} at step {summary['step']}.")

    def open(self, path: Path) -> None:
        self._path = path
        self.add(f"Writing to {path.parent}")

    def add(self, text: str) -> None:
        self._waiting.append(f"{time.strftime('%Y-%m-%d %H:%M:%S')} {printable(text)}\n")
        if self._path:
            # A full disk must be reported by the save that it stops, not by the log.
            with suppress(OSError), self._path.open("a", encoding="utf-8", errors="backslashreplace") as file:
                file.writelines(self._waiting)
            self._waiting.clear()

    @contextmanager
    def attached(self) -> Iterator["RunLog"]:
        level, added = log.level, list[logging.Handler]([self])
        if not log.hasHandlers():  # Python shows warnings by itself only while there is no handler at all
            added.append(logging.StreamHandler())
            added[-1].setLevel(logging.WARNING)
        log.setLevel(min(log.getEffectiveLevel(), logging.INFO))
        for handler in added:
            log.addHandler(handler)
        try:
            yield self
        except BaseException as error:
            self.add(str(error) if isinstance(error, ZooError) else traceback.format_exc())
            raise
        finally:
            log.setLevel(level)
            for handler in added:
                log.removeHandler(handler)
