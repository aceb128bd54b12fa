"""A part of a data set, as the loop sees it."""

from collections.abc import Callable, Hashable, Sequence
from dataclasses import dataclass
from typing import Any, Protocol


class Samples(Protocol):
    """A map-style data set, such as a list or a torch `Dataset`."""

    def __len__(self) -> int: ...

    def __getitem__(self, index: int, /) -> Any: ...


@dataclass
class Split:
    """Raw samples, and what is known of them without reading them. Each column has one entry a sample.

    Keep long columns packed, as numpy arrays and `zoo.PackedStrings`: loader processes would copy lists.
    """

    samples: Samples  # raise `SampleError` for a damaged one, here or in the task's transform
    names: Samples | None = None  # stable ids that survive a move of the data, such as relative paths
    labels: Samples | None = None  # class indexes, to stratify and balance
    lengths: Samples | None = None  # a length or an aspect ratio; similar ones share a batch
    files: Samples | None = None  # the path of each sample's file, to notice changes and duplicates
    stamps: Samples | None = None  # a 32-bit checksum of what is not in `files`, such as boxes
    # Called only for an automatic split, which keeps samples with equal values on one side.
    groups: Callable[[], Sequence[Hashable]] | None = None
    epoch_size: int = 0  # samples per epoch, where that is not all of them

    def name_of(self, index: int) -> str:
        return f"sample {index}" if self.names is None else str(self.names[index])
