"""Keeps a run's report.html current."""

import math
import time
from collections.abc import Mapping
from typing import Any

from zoo.reporting.api import report
from zoo.reporting.page import REFRESH_SECONDS
from zoo.reporting.thumbnails import store_thumbnails
from zoo_trainer.contract.events import RunInfo, Tracker
from zoo_trainer.contract.split import Split
from zoo_trainer.storage.files import read_json
from zoo_trainer.storage.run_folder import RunFolder


class ReportWriter(Tracker):
    def __init__(self, validation: Split | None) -> None:
        self._validation = validation
        self._written = -math.inf

    def on_start(self, run: RunInfo) -> None:
        self._folder = RunFolder(run.folder)

    def on_metrics(self, row: Mapping[str, Any]) -> None:
        if time.monotonic() - self._written > REFRESH_SECONDS and self._folder.summary.exists():
            self._write(read_json(self._folder.summary))

    def on_end(self, summary: Mapping[str, Any]) -> None:
        self._write(summary)

    def _write(self, summary: Mapping[str, Any]) -> None:
        self._written = time.monotonic()
        try:
            if self._validation:
                store_thumbnails(self._folder, summary.get("details", {}), self._validation)
        finally:
            report(self._folder.path)
