"""Which samples each step trains on: a function of the seed and the position, with no state."""

import math
from collections.abc import Sequence

import numpy as np

from zoo_trainer.contract.split import Samples, Split
from zoo_trainer.errors import ZooError
from zoo_trainer.hardware.seeding import derive_seed
from zoo_trainer.options import TrainerOptions

_POOL_BATCHES = 50  # lengths are sorted within this many batches, so that batches still vary
_LENGTH_JITTER = 0.05


def as_array(column: Samples) -> np.ndarray:
    if isinstance(column, np.ndarray | list | tuple):
        return np.asarray(column)
    return np.array([column[index] for index in range(len(column))])


def draw_chances(split: Split, balance: float, sources: Sequence[tuple[int, float]]) -> np.ndarray | None:
    """Each sample's chance of being drawn, or None if they are equal. `sources` holds (size, weight)."""
    chances = np.ones(len(split.samples))
    if balance and split.labels is not None:
        _, classes, counts = np.unique(as_array(split.labels), return_inverse=True, return_counts=True)
        chances = counts[classes].astype(float) ** -balance
    start = 0
    for size, weight in sources:
        part = chances[start : start + size]
        part *= weight / part.sum() if size else 0
        start += size
    return None if (chances == chances[0]).all() else chances / chances.sum()


class Sampler:
    """Epochs are consecutive slices of an endless stream of shuffled passes over the data."""

    def __init__(self, split: Split, options: TrainerOptions, sources: Sequence[tuple[int, float]] = ()):
        self._options = options
        self._count = len(split.samples)
        self._chances = draw_chances(split, options.balance, sources)
        self._lengths = None if split.lengths is None else as_array(split.lengths).astype(float)
        self._batch_sizes = {0: options.batch_size, **options.batch_schedule}
        self._last_pass: tuple[int, np.ndarray] | None = None
        self.epoch_size = options.epoch_size or split.epoch_size or self._count
        if min(self._batch_sizes) < 0:
            raise ZooError("batch_schedule names an epoch below 0. Its keys are first epochs, from 0.")
        if not options.batch_budget:
            # Data smaller than a batch repeats within it, each time with another augmentation.
            self.epoch_size = max(self.epoch_size, *self._batch_sizes.values())
            self.epoch_steps = {first: self.epoch_size // size for first, size in self._batch_sizes.items()}
        elif self._lengths is None:
            raise ZooError("batch_budget needs sample lengths, and this data has none. Use --batch-size.")
        else:
            total = np.average(self._lengths, weights=self._chances) * self.epoch_size
            self.epoch_steps = {0: min(max(math.ceil(total / options.batch_budget), 1), self.epoch_size)}

    def batch_size(self, epoch: int) -> int:
        return self._batch_sizes[max(first for first in self._batch_sizes if first <= epoch)]

    def batches(self, epoch: int) -> Sequence[np.ndarray] | np.ndarray:
        """The sample indexes of each step of an epoch, over all ranks."""
        drawn = self._stream(epoch * self.epoch_size, self.epoch_size)
        if self._lengths is not None and self._options.batch_budget:
            return self._cut_by_budget(drawn, self._lengths[drawn])
        size = self.batch_size(epoch)
        drawn = drawn[: len(drawn) // size * size]
        if self._lengths is None:
            return drawn.reshape(-1, size)
        random = np.random.default_rng(derive_seed(self._options.seed, "groups", epoch))
        lengths = self._lengths[drawn] * random.uniform(1 - _LENGTH_JITTER, 1 + _LENGTH_JITTER, len(drawn))
        pools = np.arange(len(drawn)) // (size * _POOL_BATCHES)
        return random.permutation(drawn[np.lexsort((lengths, pools))].reshape(-1, size))

    def _cut_by_budget(self, drawn: np.ndarray, lengths: np.ndarray) -> list[np.ndarray]:
        """Batches of about equal total length. Their number is fixed, so a step's epoch is known at once."""
        steps, ends = self.epoch_steps[0], lengths.cumsum()
        order = np.arange(1, steps)
        cuts = np.searchsorted(ends - lengths / 2, ends[-1] * order / steps)
        # Push cuts apart, so that a sample longer than the budget leaves no batch empty.
        cuts = np.maximum.accumulate(np.clip(cuts - order, 0, len(drawn) - steps)) + order
        return np.split(drawn, cuts)

    def _stream(self, start: int, length: int) -> np.ndarray:
        parts = []
        while length:
            number, offset = divmod(start, self._count)
            parts.append(self._pass(number)[offset : offset + length])
            start, length = start + len(parts[-1]), length - len(parts[-1])
        return np.concatenate(parts)

    def _pass(self, number: int) -> np.ndarray:
        if self._last_pass is None or self._last_pass[0] != number:
            random = np.random.default_rng(derive_seed(self._options.seed, "pass", number))
            order = random.permutation(self._count)
            if self._chances is not None:
                # Evenly spaced draws give each sample its expected count, rounded up or down.
                marks = (np.arange(self._count) + random.random()) / self._count
                picks = np.searchsorted(self._chances[order].cumsum(), marks, side="right")
                order = random.permutation(order[picks.clip(max=self._count - 1)])
            self._last_pass = (number, order)
        return self._last_pass[1]
