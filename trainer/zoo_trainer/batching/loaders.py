"""Loader processes: starting them, getting their batches across, and ending them."""

import functools
import pickle
import shutil
import signal
import sys
import warnings
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from typing import Any

import torch
from torch.utils.data import DataLoader, Dataset

from zoo_trainer.errors import ZooError
from zoo_trainer.hardware.signals import STOP_SIGNALS

SHARED_MEMORY = "/dev/shm"
_ENOUGH_SHARED_BYTES = 2**30  # Docker gives 64 MB, which one batch can exceed
_DYING_SECONDS = 0.2  # a process closes its sockets a moment before it counts as dead


class LoaderDied(ZooError):
    """Raised while the trainer waits for a batch, and so between two passes of the net."""


class _Copied:
    """Arrives as the value itself, by the pipe and not by shared memory."""

    def __init__(self, value: Any) -> None:
        self._bytes = pickle.dumps(value, pickle.HIGHEST_PROTOCOL)

    def __reduce__(self) -> tuple[Any, ...]:
        return pickle.loads, (self._bytes,)


def _as_it_is(value: Any) -> Any:
    return value


def _has_shared_memory() -> bool:
    with suppress(OSError):
        return sys.platform != "linux" or shutil.disk_usage(SHARED_MEMORY).free >= _ENOUGH_SHARED_BYTES
    return False


def _start_loader(shares: bool, number: int) -> None:
    # Terminals and schedulers signal the whole group, and the trainer needs its loaders until it has saved.
    for stop in STOP_SIGNALS:
        signal.signal(stop, signal.SIG_IGN)
    if not shares:  # torch's collating would stack straight into shared memory
        torch.utils.data.get_worker_info = lambda: None


@contextmanager
def loading(
    reader: Dataset[Any], requests: Iterable[Any], workers: int, pin: bool
) -> Iterator[Iterator[Any]]:
    """`reader[request]` for each request, in order."""
    if not (workers or pin):
        yield map(reader.__getitem__, requests)
        return
    shares = not workers or _has_shared_memory()
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "This DataLoader will create")
        loader = DataLoader(
            reader,
            batch_size=None,
            sampler=requests,
            num_workers=workers,
            collate_fn=_as_it_is if shares else _Copied,
            pin_memory=pin,
            worker_init_fn=functools.partial(_start_loader, shares),
            multiprocessing_context="fork" if workers and sys.platform == "linux" else None,
            generator=torch.Generator(),
        )
        stream: Any = iter(loader)
    processes = getattr(stream, "_workers", ())
    try:
        yield stream
    except (RuntimeError, OSError, EOFError, pickle.UnpicklingError) as error:
        if not (codes := _exit_codes(processes)):
            raise
        how = f"was killed by {signal.Signals(-codes[0]).name}" if codes[0] < 0 else "ended by itself"
        raise LoaderDied(f"A loader process {how}.") from error
    finally:
        if processes:
            stream._shutdown_workers()
        for process in processes:  # torch ends a busy loader with SIGTERM, which ours ignore
            process.kill()


def _exit_codes(processes: Iterable[Any]) -> list[int]:
    for process in processes:
        with suppress(RuntimeError):  # torch's handler of SIGCHLD raises wherever this thread is
            process.join(_DYING_SECONDS)
    return [process.exitcode for process in processes if process.exitcode is not None]
