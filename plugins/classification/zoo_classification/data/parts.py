"""A split as its source found it: packed, and with its labels still as names."""

import unicodedata
from array import array
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from zoo import PackedStrings, Samples


def is_number(label: str) -> bool:
    return label.isascii() and label.isdecimal()


def in_order(labels: Iterable[str]) -> list[str]:
    """Sorted as other tools sort class folders, but numbers by their value."""
    labels = sorted(labels)
    return sorted(labels, key=int) if all(map(is_number, labels)) else labels


@dataclass
class Labels:
    vocabulary: list[str]
    codes: np.ndarray  # positions in `vocabulary`
    starts: np.ndarray | None = None  # multi-label: where each sample's codes start, and where the last ends

    @classmethod
    def single(cls, labels: Iterable[str]) -> "Labels":
        seen: dict[str, int] = {}
        codes = np.fromiter((seen.setdefault(label, len(seen)) for label in labels), np.int64)
        # macOS stores an accent apart from its letter.
        return cls([unicodedata.normalize("NFC", label) for label in seen], codes)

    @classmethod
    def several(cls, label_sets: Iterable[Sequence[str]]) -> "Labels":
        flat: list[str] = []
        starts = array("q", [0])
        for labels in label_sets:
            flat += labels
            starts.append(len(flat))
        packed = cls.single(flat)
        packed.starts = np.array(starts)
        return packed


@dataclass
class Part:
    names: PackedStrings
    images: Samples  # what `read_image` takes
    labels: Labels
    groups: np.ndarray | None = None  # as the user gave them
    stamps: np.ndarray | None = None  # for images that are not files


@dataclass
class LabelledImages:
    """The raw samples, held in a few buffers that loader processes share."""

    images: Samples
    classes: np.ndarray  # or, in regression, numbers
    starts: np.ndarray | None

    def __len__(self) -> int:
        return len(self.images)

    def __getitem__(self, index: int) -> tuple[Any, float | list[int]]:
        return self.images[index], self.label(index)

    def label(self, index: int) -> float | list[int]:
        if self.starts is None:
            return self.classes.item(index)
        index = range(len(self))[index]
        return sorted(set(self.classes[self.starts[index] : self.starts[index + 1]].tolist()))
