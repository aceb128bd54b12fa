"""A split's annotations in a few arrays, which loader processes share."""

import copy
import os
import zlib
from collections.abc import Sequence
from typing import Self

import numpy as np

from zoo import PackedStrings
from zoo_detection.data.annotations import Page
from zoo_detection.scenes import ANY_CLASS, Scene, Truth


class PackedScenes:
    def __init__(self, pages: Sequence[Page], names: Sequence[str], classes: Sequence[str]) -> None:
        self.classes = list(classes)
        self.unlabelled: tuple[int, ...] = ()
        self.names = PackedStrings(names)
        self.files = PackedStrings(page.image for page in pages)
        self.clips = PackedStrings(page.clip for page in pages)
        self.sizes = np.array([page.size for page in pages], np.int64)
        ids = [
            os.path.splitext(name)[0] if p.image_id is None else p.image_id
            for p, name in zip(pages, names, strict=True)
        ]
        self._ids = PackedStrings(map(str, ids))
        self._id_is_number = np.array([isinstance(each, int) for each in ids])
        self.category_ids = {
            name: each for page in _one_per_origin(pages) for name, each in page.category_ids.items()
        }

        boxes = [box for page in pages for box in page.boxes]
        label_of = {"": ANY_CLASS} | {name: label for label, name in enumerate(classes)}
        self.starts = np.cumsum([0, *(len(page.boxes) for page in pages)])
        self.boxes = np.array([box.corners for box in boxes], float).reshape(-1, 4)
        self.labels = np.array([label_of[box.label] for box in boxes], np.int64)
        self.ignored = np.array([box.ignored for box in boxes], bool)
        stated = np.array([box.area for box in boxes], float)
        self._areas = np.where(stated > 0, stated, (self.boxes[:, 2:] - self.boxes[:, :2]).prod(1))

    def __len__(self) -> int:
        return len(self.names)

    def __getitem__(self, index: int) -> Scene:
        rows, (width, height) = self._rows(index), self.sizes[index].tolist()
        truth = Truth(
            (width, height),
            self.boxes[rows],
            self.labels[rows],
            self.ignored[rows],
            self._areas[rows],
            name=self.names[index],
            image_id=int(self._ids[index]) if self._id_is_number[index] else self._ids[index],
            category_ids=self.category_ids,
            unlabelled=self.unlabelled,
        )
        return Scene(self.files[index], truth)

    def numbered_by(self, classes: Sequence[str], partial_labels: bool = False) -> Self:
        """The same scenes, labelled by a list that includes their classes."""
        label_of = {name: label for label, name in enumerate(classes)}
        view = copy.copy(self)
        view.classes = list(classes)
        if partial_labels:
            view.unlabelled = tuple(label_of[name] for name in classes if name not in self.classes)
        # ANY_CLASS is -1, so it picks the last entry.
        view.labels = np.array([*(label_of[name] for name in self.classes), ANY_CLASS])[self.labels]
        return view

    def rarest_labels(self) -> np.ndarray:
        """Each image's rarest class, so that a split spreads those. Empty images go with the commonest."""
        counts = np.bincount(self.labels[~self.ignored], minlength=len(self.classes))
        rarest = np.full(len(self), counts.argmax())
        for index in range(len(self)):
            rows = self._rows(index)
            if len(labels := self.labels[rows][~self.ignored[rows]]):
                rarest[index] = labels[counts[labels].argmin()]
        return rarest

    def stamps(self) -> np.ndarray:
        columns = np.column_stack([self.boxes, self.labels, self.ignored])
        return np.array([zlib.crc32(columns[self._rows(i)].tobytes()) for i in range(len(self))], np.uint32)

    def _rows(self, index: int) -> slice:
        index = range(len(self))[index]
        return slice(self.starts[index], self.starts[index + 1])


def _one_per_origin(pages: Sequence[Page]) -> list[Page]:
    return list({page.origin: page for page in pages}.values())
