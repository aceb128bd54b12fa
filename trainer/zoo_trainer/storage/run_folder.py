"""The files of a run, and the lock that keeps a second process out."""

import errno
import json
import logging
import os
import re
import shlex
import shutil
import sys
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import IO, Any

from zoo_trainer.errors import ZooError
from zoo_trainer.storage.files import strict_json, write_errors, write_whole

log = logging.getLogger("zoo")

_locked_here: set[Path] = set()  # a POSIX lock does not exclude its own process


def is_run_folder(path: str | os.PathLike[str]) -> bool:
    """For those who scan a user's data, in which a run may lie: its samples/ are no training images."""
    folder = RunFolder(Path(path))
    return os.path.exists(folder.lock_file) and os.path.exists(folder.config)


def step_of(checkpoint: Path) -> int | None:
    """The step that a checkpoint's folder is named for; None for any other name."""
    named = re.fullmatch(r"step-(\d+)", checkpoint.name)
    return int(named[1]) if named else None


def steps_in(folder: Path) -> list[int]:
    return sorted(step for step in map(step_of, folder.glob("step-*")) if step is not None)


def checkpoint_at(path: Path) -> "tuple[RunFolder, int] | None":
    """The run and the step, if `path` is one of a run's checkpoints."""
    path = Path(os.path.abspath(path))
    run, step = RunFolder(path.parent.parent), step_of(path)
    return (run, step) if step is not None and path.parent == run.checkpoints else None


def run_around(path: Path) -> "RunFolder":
    """The folder that would be the run of these weights: a run, a file in one, or one of its checkpoints."""
    return place[0] if (place := checkpoint_at(path)) else RunFolder(path.parent if path.is_file() else path)


class RunFolder:
    def __init__(self, path: Path, from_python: bool = False, model: str = "") -> None:
        """`from_python`: the run's task or data set is a Python object, which no command can name.

        `model` is what a command must name to go on with the run, if anything.
        """
        self.path = path
        self._from_python, self._model = from_python, model
        self.config = path / "config.toml"
        self.split = path / "split.json"
        self.model = path / "model.safetensors"
        self.last = path / "last.safetensors"
        self.draft = path / "draft.safetensors"  # only while a long head fit reads its samples
        self.checkpoints = path / "checkpoints"
        self.metrics = path / "metrics.jsonl"
        self.sample_losses = path / "sample_losses.jsonl"
        self.summary = path / "summary.json"
        self.samples = path / "samples"
        self.lock_file = path / ".lock"
        self.report = path / "report.html"
        self.trace = path / "profile.json"

    def log_file(self, rank: int) -> Path:
        return self.path / (f"log-rank{rank}.txt" if rank else "log.txt")

    @property
    def resume_command(self) -> str:
        if self._from_python:
            return f"repeat the call with out={str(self.path)!r}, resume=True"
        return shlex.join(
            ["zoo", "resume", str(self.path), *(("--model", self._model) if self._model else ())]
        )

    def holds_run(self) -> bool:
        """A job that was killed before its first checkpoint has begun a run, but has nothing to lose."""
        return self.model.exists() or self.last.exists() or any(self.checkpoints.glob("step-*"))

    def saved_steps(self) -> list[int]:
        return steps_in(self.checkpoints)

    def discard_weights(self) -> None:
        for checkpoint in self.checkpoints.glob("step-*"):
            shutil.rmtree(checkpoint, ignore_errors=True)
        for path in (self.model, self.last, self.draft):
            path.unlink(missing_ok=True)

    def add_row(self, row: Mapping[str, Any]) -> None:
        with write_errors(self.metrics), self.metrics.open("a") as file:
            file.write(strict_json(row) + "\n")

    def add_sample_losses(self, rows: Iterable[Mapping[str, Any]]) -> None:
        with write_errors(self.sample_losses), self.sample_losses.open("a") as file:
            file.writelines(strict_json(row) + "\n" for row in rows)

    def sync_rows(self) -> None:
        with write_errors(self.metrics), self.metrics.open("a") as file:
            os.fsync(file.fileno())

    def trim_rows(self, last_step: int, validated: bool = True) -> None:
        """Drop the rows of steps that will be done again, and a line that a kill cut short."""

        def stays(line: bytes) -> bool:
            try:
                row = json.loads(line)
                return row["step"] + (row["split"] == "val" and not validated) <= last_step
            except (ValueError, KeyError, TypeError):
                return False

        def kept(path: Path) -> Iterator[bytes]:
            with path.open("rb") as lines:
                yield from (line.rstrip() + b"\n" for line in lines if stays(line))

        for path in filter(Path.exists, (self.metrics, self.sample_losses)):
            write_whole(path, kept(path))

    @contextmanager
    def locked(self) -> Iterator[None]:
        """The system drops the lock when its process ends, so a dead job never blocks."""
        busy = ZooError(f"Another process is using {self.path}. Stop it first, or choose another --out.")
        key = self.path.resolve()
        if key in _locked_here:
            raise busy
        with write_errors(self.path):
            self.path.mkdir(parents=True, exist_ok=True)
            file = self.lock_file.open("a")
        with file:
            try:
                _lock(file)
            except OSError as error:
                if error.errno in (errno.EACCES, errno.EAGAIN):
                    raise busy from None
                log.warning(f"{self.path} cannot be locked ({error.strerror}). Run only one job in it.")
            _locked_here.add(key)
            try:
                yield
            finally:
                _locked_here.discard(key)


def _lock(file: IO[str]) -> None:
    if sys.platform == "win32":
        import msvcrt

        msvcrt.locking(file.fileno(), msvcrt.LK_NBLCK, 1)
    else:
        import fcntl

        # Not flock, nor filelock, which uses it: forked loaders would inherit that lock and outlive a kill.
        fcntl.lockf(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
