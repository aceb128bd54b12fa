"""One process fills a folder of the cache while the others wait."""

import logging
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import TYPE_CHECKING

from zoo.limits import Limit
from zoo_trainer.errors import ZooError

if TYPE_CHECKING:
    from filelock import BaseFileLock

PATIENCE = Limit("ZOO_DOWNLOAD_WAIT", 600, "seconds")
_TOUCH_SECONDS = 0.2
_REPORT_SECONDS = 10

log = logging.getLogger("zoo")


class Progress:
    """Shows the waiting processes, and now and then the user, that the work goes on."""

    def __init__(self, folder: Path, work: str) -> None:
        self._file = folder / ".progress"
        self._work = work
        self._touched = self._reported = time.monotonic()

    def advance(self, done: int, total: int | None = None) -> None:
        now = time.monotonic()
        if now - self._touched > _TOUCH_SECONDS:
            self._touched = now
            self._file.touch()
        if now - self._reported > _REPORT_SECONDS:
            self._reported = now
            log.info(f"Still {self._work}: {done / 1e6:,.0f}{f' of {total / 1e6:,.0f}' if total else ''} MB")

    def last_change(self) -> int:
        with suppress(FileNotFoundError):
            return self._file.stat().st_mtime_ns
        return 0


@contextmanager
def locked(folder: Path, work: str) -> Iterator[Progress]:
    """Hold `folder` for `work`, such as "downloading URL". The system frees the lock of a killed process."""
    from filelock import FileLock  # slow to import

    lock, progress = FileLock(folder / ".lock"), Progress(folder, work)
    try:
        folder.mkdir(exist_ok=True)
        _wait_for(lock, progress, work)
        try:
            yield progress
        finally:
            lock.release()
    except OSError as error:
        raise ZooError(
            f"Cannot write to {folder} while {work}: {error.strerror or error}. "
            "Make room there, or set ZOO_CACHE to another folder."
        ) from error


def _wait_for(lock: "BaseFileLock", progress: Progress, work: str) -> None:
    from filelock import Timeout

    seen, since = None, time.monotonic()
    while True:
        with suppress(Timeout):
            lock.acquire(timeout=0.25)
            return
        if seen is None:
            log.info(f"Waiting for another process that is {work}")
        if (changed := progress.last_change()) != seen:
            seen, since = changed, time.monotonic()
        elif time.monotonic() - since > PATIENCE.value:
            raise ZooError(
                f"Another process is {work}, but has made no progress for {PATIENCE.value} s. Stop it (it "
                f"holds {lock.lock_file}), or set {PATIENCE.variable} to more seconds."
            )
