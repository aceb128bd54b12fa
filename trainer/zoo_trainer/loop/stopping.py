"""Requests to stop or to save, which reach one rank and which all must follow at the same step."""

import math
import time
from contextlib import AbstractContextManager

from zoo_trainer.contract.events import TrackerGroup
from zoo_trainer.errors import Interrupted
from zoo_trainer.hardware import distributed
from zoo_trainer.hardware.signals import on_stop_signals
from zoo_trainer.storage.run_folder import RunFolder


class Stopping:
    def __init__(self, trackers: TrackerGroup, save_minutes: float, deadline: float) -> None:
        self._trackers, self._save_minutes = trackers, save_minutes
        self._deadline = deadline
        self._signal = 0
        self._saved_at = time.monotonic()

    def on_signals(self) -> AbstractContextManager[None]:
        """Inside, a signal asks for a stop and does not end the process."""
        return on_stop_signals(self._request)

    def _request(self, signal_number: int) -> None:
        self._signal = signal_number

    def note_save(self) -> None:
        self._saved_at = time.monotonic()

    def is_late(self) -> bool:
        """By rank 0's clock."""
        return self._deadline < math.inf and distributed.gather(time.time() > self._deadline)[0]

    def agree(self) -> tuple[int, bool]:
        """The signal that any rank has had, and whether rank 0's clock calls for a save."""
        overdue = 0 < self._save_minutes * 60 <= time.monotonic() - self._saved_at
        requests = distributed.gather((self._signal or self._trackers.stop_signal, overdue))
        return max(signal for signal, _ in requests), requests[0][1]


def interruption(signal_number: int, step: int, folder: RunFolder) -> Interrupted:
    return Interrupted(
        f"Stopped and saved at step {step:,}. To go on: {folder.resume_command}", signal_number
    )
