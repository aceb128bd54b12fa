"""The raw sample of the kind `masked-rasters`."""

from dataclasses import dataclass
from typing import NamedTuple, Protocol

import numpy as np

IGNORED = -1  # the class of a pixel that counts in no loss and no score


class Window(NamedTuple):
    top: int
    left: int
    height: int
    width: int

    @property
    def slices(self) -> tuple[slice, slice]:
        return slice(self.top, self.top + self.height), slice(self.left, self.left + self.width)


class Area(Protocol):
    """An image, or a part of one, that is read only as far as it is needed."""

    @property
    def height(self) -> int: ...

    @property
    def width(self) -> int: ...

    def read(self, window: Window) -> tuple[np.ndarray, np.ndarray | None]:
        """float32 (dates x bands, height, width) with NaN for no data, and int16 classes if it has any."""

    def overview(self, step: int) -> np.ndarray:
        """The class of every `step`-th pixel of a labelled area, without reading its image."""


@dataclass(frozen=True)
class Pixels:
    """An `Area` that is in memory, and has no labels."""

    values: np.ndarray

    @property
    def height(self) -> int:
        return self.values.shape[1]

    @property
    def width(self) -> int:
        return self.values.shape[2]

    def read(self, window: Window) -> tuple[np.ndarray, None]:
        return self.values[:, *window.slices], None

    def overview(self, step: int) -> np.ndarray:
        return np.full(self.values[0, ::step, ::step].shape, IGNORED)
