"""Parts and joins of splits, as views that copy no samples."""

import bisect
import itertools
from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np

from zoo_trainer.contract.split import Samples, Split

_COLUMNS = ("samples", "names", "labels", "lengths", "files", "stamps")


class _Chosen:
    def __init__(self, column: Samples, indexes: np.ndarray) -> None:
        self._column = column
        self._indexes = indexes

    def __len__(self) -> int:
        return len(self._indexes)

    def __getitem__(self, index: int) -> Any:
        return self._column[int(self._indexes[index])]


class _Joined:
    def __init__(self, columns: Sequence[Samples]) -> None:
        self._columns = columns
        self._starts = [0, *itertools.accumulate(map(len, columns))]

    def __len__(self) -> int:
        return self._starts[-1]

    def __getitem__(self, index: int) -> Any:
        index = range(len(self))[index]
        part = bisect.bisect_right(self._starts, index) - 1
        return self._columns[part][index - self._starts[part]]


class _Numbered:
    def __init__(self, count: int, prefix: str) -> None:
        self._numbers = range(count)
        self._prefix = prefix

    def __len__(self) -> int:
        return len(self._numbers)

    def __getitem__(self, index: int) -> str:
        return f"{self._prefix} {self._numbers[index]}"


def numbered(count: int, prefix: str) -> Samples:
    """Names for samples that have none."""
    return _Numbered(count, prefix)


def as_list(column: Samples) -> list[Any]:
    if isinstance(column, np.ndarray):
        return column.tolist()
    if isinstance(column, Iterable):
        return list(column)
    return [column[index] for index in range(len(column))]


def subset(split: Split, indexes: np.ndarray) -> Split:
    def choose(column: Any) -> Any:
        if column is None:
            return None
        return column[indexes] if isinstance(column, np.ndarray) else _Chosen(column, indexes)

    epoch_size = split.epoch_size * len(indexes) // len(split.samples)
    return Split(**{name: choose(getattr(split, name)) for name in _COLUMNS}, epoch_size=epoch_size)


def join(splits: Sequence[Split]) -> Split:
    """A column that one of them lacks is dropped."""

    def joined(columns: list[Any]) -> Any:
        if any(column is None for column in columns):
            return None
        packed = all(isinstance(column, np.ndarray) for column in columns)
        return np.concatenate(columns) if packed else _Joined(columns)

    if len(splits) == 1:
        return splits[0]
    columns = {name: joined([getattr(split, name) for split in splits]) for name in _COLUMNS}
    return Split(**columns, epoch_size=sum(split.epoch_size or len(split.samples) for split in splits))
