"""Running one program in a fresh process, and watching it from outside."""

import os
import signal
import subprocess
import sys
import tempfile
import threading
import time
from collections.abc import Callable, Iterable, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path

ROOT = Path(__file__).parents[2]
_POLL_SECONDS = 0.05
_RSS_UNIT = 1 if sys.platform == "darwin" else 1024


class Failed(Exception):
    """A program did not do the work that it was to be timed on."""


@dataclass
class Finished:
    seconds: float = 0.0
    cpu_seconds: float = 0.0
    peak_bytes: int = 0  # resident, of its largest process
    lines: list[tuple[float, str]] = field(default_factory=list)  # of stdout, with the time each arrived


def zoo(*arguments: object) -> list[object]:
    return [Path(sys.executable).with_name("zoo"), *arguments]


def program(module: str, *arguments: object) -> list[object]:
    return [sys.executable, "-m", f"{__package__}.{module}", *arguments]


def run(
    command: Sequence[object],
    watch: Callable[[float], bool] | None = None,
    variables: Mapping[str, str] | None = None,
) -> Finished:
    """`watch` is called with the seconds since the launch, and stops the program by returning true."""
    words, finished = [str(word) for word in command], Finished()
    over, stopped = threading.Event(), threading.Event()

    def keep_watch() -> None:
        while watch and not over.wait(_POLL_SECONDS):
            if watch(time.perf_counter() - launched):
                stopped.set()
                _kill(process.pid)
                return

    def listen(lines: Iterable[str]) -> None:
        finished.lines.extend((time.perf_counter() - launched, line) for line in lines)

    with tempfile.TemporaryDirectory() as cache, tempfile.TemporaryFile() as errors:
        environment = _environment(cache) | dict(variables or {})
        launched = time.perf_counter()
        with subprocess.Popen(
            words,
            cwd=ROOT,
            env=environment,
            stdin=subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            stderr=errors,
            text=True,
            start_new_session=True,
        ) as process:
            threads = [
                threading.Thread(target=keep_watch),
                threading.Thread(target=listen, args=[process.stdout]),
            ]
            try:
                for thread in threads:
                    thread.start()
                _, status, usage = os.wait4(process.pid, 0)
                finished.seconds = time.perf_counter() - launched
                finished.cpu_seconds = usage.ru_utime + usage.ru_stime
                finished.peak_bytes = usage.ru_maxrss * _RSS_UNIT
                process.returncode = os.waitstatus_to_exitcode(status)
            finally:
                over.set()
                _kill(process.pid)  # its loaders too, which would slow the next program
                for thread in threads:
                    thread.join()
        if process.returncode and not stopped.is_set():
            errors.seek(0)
            said = errors.read().decode(errors="replace")[-2000:]
            raise Failed(f"`{' '.join(words)}` ended with {process.returncode}:\n{said}")
    return finished


def run_on_one_core(commands: Sequence[Sequence[object]]) -> list[Finished]:
    """All at once, so they take turns every few milliseconds, and a drift in its speed hits all alike."""

    def pinned(command: Sequence[object]) -> Finished:
        if hasattr(os, "sched_setaffinity"):  # of this thread, and so of what it starts
            os.sched_setaffinity(0, {min(os.sched_getaffinity(0))})
        return run(command, variables={"OMP_NUM_THREADS": "1"})

    with ThreadPoolExecutor(len(commands)) as pool:
        return list(pool.map(pinned, commands))


def _environment(cache: str) -> dict[str, str]:
    """The same for both sides: an empty cache of zoo's, and no wait for the network."""
    fixed = {"ZOO_CACHE": cache, "HF_HUB_OFFLINE": "1", "PYTHONUNBUFFERED": "1"}
    return os.environ | fixed


def _kill(group: int) -> None:
    with suppress(ProcessLookupError, PermissionError):
        os.killpg(group, signal.SIGKILL)
