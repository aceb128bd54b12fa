"""Randomness as a function of position, so that no generator's state needs saving."""

import functools
import hashlib
import random
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import TypeVar

import numpy as np
import torch

T = TypeVar("T")


def derive_seed(*parts: object) -> int:
    """A 63-bit seed that is the same in every process and on every machine."""
    digest = hashlib.blake2b(repr(parts).encode(), digest_size=8).digest()
    return int.from_bytes(digest) >> 1


def seed_globals(seed: int, device: torch.device | None = None) -> None:
    """Seed torch, numpy and `random`. `torch.manual_seed` is too slow to call for every sample."""
    torch.default_generator.manual_seed(seed)
    np.random.seed(seed & 0xFFFFFFFF)
    random.seed(seed)
    if device is not None and device.type == "cuda":
        torch.cuda.manual_seed(seed)
    elif device is not None and device.type == "mps":
        torch.mps.manual_seed(seed)


class SampleSeeder:
    """Gives each sample its own random numbers, at little cost to samples that draw none.

    Seeding numpy and `random` takes longer than reading a sample from memory does. So they are left alone
    until a batch turns out to have drawn from one, and that batch is read again.
    """

    def __init__(self) -> None:
        self._numpy = self._python = True
        self._watched = False
        self._last = 0

    def read_batch(self, read: Callable[[], T]) -> T:
        """`read` calls `seed` before each sample."""
        if not self._watched:
            return self._read_first(read)
        if self._numpy and self._python:
            return read()
        np.random.seed(0)
        random.seed(0)
        batch = read()
        numpy, python = _have_moved(0)
        if (numpy and not self._numpy) or (python and not self._python):
            self._numpy = self._python = True
            return read()
        return batch

    def seed(self, seed: int) -> None:
        self._last = seed
        torch.default_generator.manual_seed(seed)
        if self._numpy:
            np.random.seed(seed & 0xFFFFFFFF)
        if self._python:
            random.seed(seed)

    def _read_first(self, read: Callable[[], T]) -> T:
        """With every generator seeded, so that data which always draws is never read twice."""
        batch = read()
        self._numpy, self._python = _have_moved(self._last)
        self._watched = True
        return batch


def _have_moved(seed: int) -> tuple[bool, bool]:
    """Whether numpy and `random` have been drawn from since they got this seed."""
    numpy, python = _first_draws(seed)
    return np.random.random() != numpy, random.random() != python


@functools.lru_cache(2)
def _first_draws(seed: int) -> tuple[float, float]:
    return np.random.RandomState(seed & 0xFFFFFFFF).random(), random.Random(seed).random()


@contextmanager
def callers_randomness_kept() -> Iterator[None]:
    """Or a script's random search would draw the same numbers after every run."""
    python, numpy = random.getstate(), np.random.get_state()
    gpus = [torch.cuda.current_device()] if torch.cuda.is_initialized() else []
    try:
        with torch.random.fork_rng(gpus):
            yield
    finally:
        random.setstate(python)
        np.random.set_state(numpy)
