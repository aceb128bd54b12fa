"""From a raw sample to tensors: whole for scoring, or one augmented tile for training."""

import math
import random
from dataclasses import dataclass

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from zoo_segmentation.resizing import stretched
from zoo_segmentation.sample import IGNORED, Area, Window

_OVERVIEW_STEP = 4


def whole(area: Area) -> tuple[Tensor, Tensor | None]:
    pixels, classes = area.read(Window(0, 0, area.height, area.width))
    return torch.from_numpy(pixels), None if classes is None else torch.from_numpy(classes)


def _start(size: int, tile: int, covering: int | None) -> int:
    """Draws that reach past an edge are pushed back in, or the pixels there would hardly ever be seen."""
    reach = tile // 4
    if covering is None:
        start = random.randint(-reach, max(size - tile, 0) + reach)
    else:
        start = covering - tile // 2 + random.randint(-reach, reach)
    return max(min(start, size - tile), 0)


def _rare_pixel(area: Area) -> tuple[int, int] | None:
    """A pixel of one of the area's classes, which is drawn the more often the smaller it is."""
    classes = area.overview(_OVERVIEW_STEP)
    found, sizes = np.unique(classes[classes != IGNORED], return_counts=True)
    if len(found) < 2:
        return None
    (chosen,) = random.choices(found.tolist(), (sizes**-0.5).tolist())
    pixels = np.argwhere(classes == chosen)
    row, column = pixels[random.randrange(len(pixels))].tolist()
    return row * _OVERVIEW_STEP, column * _OVERVIEW_STEP


@dataclass(frozen=True)
class RandomTile:
    side: int
    focus: float
    flip: bool
    turn: bool
    jitter: float
    mean: np.ndarray  # (channels, 1, 1), as is `std`
    std: np.ndarray
    resize: bool = False
    least_crop: float = 0.7  # of a side, in a part that is stretched
    zoom: float = 1
    rotate: bool = False

    def __call__(self, area: Area) -> tuple[Tensor, Tensor]:
        warp = None if self.resize else self._random_warp()
        reach = self.side if warp is None else math.ceil(self.side * float(warp.abs().sum(1).max()))
        pixels, classes = area.read(self._any_part(area) if self.resize else self._tile(area, reach))
        assert classes is not None
        if warp is not None:
            pixels, classes = _warped(pixels, classes, warp, self.side)
        elif self.resize:
            pixels = stretched(torch.from_numpy(pixels)[None], self.side, self.side)[0].numpy()
            rows, columns = (
                (2 * np.arange(self.side) + 1) * size // (2 * self.side) for size in classes.shape
            )
            classes = classes[np.ix_(rows, columns)]
        if self.jitter:  # alike in all bands and dates, whose ratios tell the classes apart
            gain, shift = (random.uniform(-self.jitter, self.jitter) for _ in range(2))
            pixels = pixels + gain * (pixels - self.mean) + shift * self.std
        if classes.shape != (self.side, self.side):
            lacking = [(0, self.side - size) for size in classes.shape]
            pixels = np.pad(pixels, ((0, 0), *lacking), constant_values=np.nan)
            classes = np.pad(classes, lacking, constant_values=IGNORED)
        if self.flip and random.random() < 0.5:
            pixels, classes = pixels[..., ::-1], classes[..., ::-1]
        if self.turn:
            turns = random.randrange(4)
            pixels, classes = np.rot90(pixels, turns, (1, 2)), np.rot90(classes, turns)
        return torch.from_numpy(pixels.copy()), torch.from_numpy(classes.copy())

    def _random_warp(self) -> Tensor | None:
        """The matrix from a tile's pixels to the scene's."""
        if self.zoom == 1 and not self.rotate:
            return None
        scale, angle = self.zoom ** random.uniform(-1, 1), random.uniform(-math.pi, math.pi) * self.rotate
        return scale * torch.tensor([[math.cos(angle), -math.sin(angle)], [math.sin(angle), math.cos(angle)]])

    def _tile(self, area: Area, side: int) -> Window:
        has_choice = max(area.height, area.width) > side
        pixel = _rare_pixel(area) if has_choice and random.random() < self.focus else None
        row, column = pixel or (None, None)
        top, left = _start(area.height, side, row), _start(area.width, side, column)
        return Window(top, left, min(side, area.height), min(side, area.width))

    def _any_part(self, area: Area) -> Window:
        share = random.uniform(self.least_crop, 1)
        height, width = (max(round(side * share), 1) for side in (area.height, area.width))
        return Window(
            random.randint(0, area.height - height), random.randint(0, area.width - width), height, width
        )


def _warped(
    pixels: np.ndarray, classes: np.ndarray, warp: Tensor, side: int
) -> tuple[np.ndarray, np.ndarray]:
    """A tile around the middle. What lies outside is empty and ignored."""
    matrix = F.pad(warp * side / torch.tensor(classes.shape[::-1])[:, None], (0, 1))
    grid = F.affine_grid(matrix[None], [1, 1, side, side], align_corners=False)
    image, mask = (torch.from_numpy(each.astype(np.float32))[None] for each in (pixels, classes[None]))
    image = F.grid_sample(image, grid, padding_mode="border", align_corners=False)[0]
    mask = F.grid_sample(mask, grid, "nearest", "border", align_corners=False)[0, 0]
    outside = (grid[0].abs() > 1).any(2)
    image, mask = image.masked_fill(outside, math.nan), mask.masked_fill(outside, IGNORED)
    return image.numpy(), mask.numpy().astype(classes.dtype)
