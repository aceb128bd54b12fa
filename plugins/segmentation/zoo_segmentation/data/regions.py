"""The samples: parts of scenes that share no pixel.

A sample is a region: a cell of at most 512 x 512 pixels in an even grid over a scene. A training tile lies
within one region.
"""

import math
from collections.abc import Sequence
from dataclasses import InitVar, dataclass
from itertools import pairwise, product

import numpy as np
from PIL import Image

from zoo import SampleError
from zoo_segmentation.data.masks import Mask
from zoo_segmentation.data.scenes import Scene
from zoo_segmentation.sample import IGNORED, Window

_MOST_SIDE = 512
_LEAST_SIDE = 48


def cut(height: int, width: int, at_least: int) -> list[Window]:
    """An even grid, with `at_least` regions along each side that is long enough."""

    def spans(size: int) -> list[tuple[int, int]]:
        count = max(math.ceil(size / _MOST_SIDE), min(at_least, size // _LEAST_SIDE))
        return list(pairwise(size * number // count for number in range(count + 1)))

    grid = product(spans(height), spans(width))
    return [Window(top, left, bottom - top, right - left) for (top, bottom), (left, right) in grid]


@dataclass(frozen=True)
class Labelled:
    scene: Scene
    mask: Mask
    mark: str
    codes: np.ndarray  # those in the mask, sorted
    classes: np.ndarray  # for each of them


@dataclass
class Region:
    """An `Area`. Nothing outside its window is ever read, so held-out regions stay unseen."""

    labelled: InitVar[Labelled]
    window: Window
    mark: str = ""  # with the window, what `zoo data check` compares to find copies

    def __post_init__(self, labelled: Labelled) -> None:
        self.of, self.mark = labelled, labelled.mark

    @property
    def height(self) -> int:
        return self.window.height

    @property
    def width(self) -> int:
        return self.window.width

    @property
    def labels(self) -> list[int]:
        """The classes that occur, which `zoo data check` counts. Finding them reads every pixel."""
        _, classes = self.read(Window(0, 0, self.height, self.width))
        return np.unique(classes[classes != IGNORED]).tolist()

    def read(self, window: Window) -> tuple[np.ndarray, np.ndarray]:
        window = window._replace(top=self.window.top + window.top, left=self.window.left + window.left)
        pixels, classes = self.of.scene.read(window), self._classes(self.of.mask.read(window))
        classes[np.isnan(pixels).all(0)] = IGNORED
        return pixels, classes

    def report_picture(self) -> Image.Image:
        """The first three bands, or the first, with the mask's edges in green."""
        pixels, classes = self.read(Window(0, 0, self.height, self.width))
        shown = np.nan_to_num(pixels[:3] if self.of.scene.bands >= 3 else pixels[[0, 0, 0]]).transpose(
            1, 2, 0
        )
        low, high = np.quantile(shown, (0.01, 0.99))
        levels = ((shown - low) * (255 / max(high - low, 1e-9))).clip(0, 255).astype(np.uint8)
        levels[1:, 1:][(np.diff(classes, axis=0)[:, 1:] | np.diff(classes)[1:]) != 0] = (0, 230, 90)
        return Image.fromarray(levels)

    def overview(self, step: int) -> np.ndarray:
        return self._classes(self.of.mask.read(self.window)[::step, ::step])

    def _classes(self, codes: np.ndarray) -> np.ndarray:
        places = self.of.codes.searchsorted(codes).clip(max=len(self.of.codes) - 1)
        if (self.of.codes[places] != codes).any():
            raise SampleError(f"{self.of.mask.raster.path} has changed since the run began. Put it back.")
        return self.of.classes[places]


class Regions:
    """A scene that cannot be read is its error's text, and one sample, which training names and skips."""

    def __init__(self, scenes: Sequence[Labelled | str], places: np.ndarray) -> None:
        """`places` has a row for each region: the scene's number, and the window."""
        self._scenes, self._places = scenes, places

    def __len__(self) -> int:
        return len(self._places)

    def __getitem__(self, index: int) -> Region:
        number, *window = self._places[index].tolist()
        if isinstance(scene := self._scenes[number], str):
            raise SampleError(scene)
        return Region(scene, Window(*window))
