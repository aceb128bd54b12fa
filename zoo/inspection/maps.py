"""Reading a layer's output as a map of the image, whether it comes from convolutions or from tokens."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

from torch import Tensor

_MOST_EXTRA_TOKENS = 9  # a class token and eight registers


@dataclass(frozen=True)
class Grid:
    """How an output lies over the image."""

    channels: int
    height: int
    width: int
    channels_last: bool = False
    extra_tokens: int = 0  # before those of the patches

    def as_map(self, output: Tensor) -> Tensor:
        """(channels, height, width), of the first sample."""
        values = output[0].detach().float().cpu()
        if self.channels_last:
            values = values.flatten(0, -2)[self.extra_tokens :].T
        return values.reshape(self.channels, self.height, self.width)


def grid_of(shape: Sequence[int], image: Sequence[int], extra_tokens: int = 0) -> Grid | None:
    """For an output of this shape from an input of the shape `image`. None if it has no places left."""
    if len(shape) not in (3, 4) or shape[0] != image[0]:
        return None
    if len(shape) == 4:
        grids = [Grid(shape[1], shape[2], shape[3]), Grid(shape[3], shape[1], shape[2], channels_last=True)]
    else:
        counts = [n for n in (extra_tokens, *range(_MOST_EXTRA_TOKENS + 1)) if n < shape[1]]
        grids = [_token_grid(shape[2], shape[1] - n, image, n) for n in counts]
        grids = [grid for grid in grids if grid.height * grid.width + grid.extra_tokens == shape[1]]
    return next((grid for grid in grids if _covers(grid, *image[-2:])), None)


def _token_grid(channels: int, patches: int, image: Sequence[int], extra_tokens: int) -> Grid:
    height = max(round(math.sqrt(patches * image[-2] / image[-1])), 1)
    return Grid(channels, height, patches // height, True, extra_tokens)


def _covers(grid: Grid, height: int, width: int) -> bool:
    """Whether it has the image's proportions. Strides and unpadded edges shift those of an oblong image."""
    if grid.height * grid.width < 2:
        return False
    if height == width:
        return grid.height == grid.width
    slack = 1 + min(grid.height, grid.width) / 5
    return abs(grid.height * width - grid.width * height) < slack * max(height, width)
