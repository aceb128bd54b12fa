"""The cells of a feature pyramid as rows of one table, so that a single look-up reads from every level."""

from collections.abc import Sequence
from itertools import accumulate

import torch
from torch import Tensor
from torch.nn import functional as F

_SAMPLES = 2  # along each side of a pooled bin


class CellTable:
    """Within an image, cells count through the levels, row by row."""

    def __init__(self, levels: Sequence[Tensor]) -> None:
        cells = torch.cat([level.permute(0, 2, 3, 1).flatten(1, 2) for level in levels], 1)
        self._rows, self._per_image = cells.flatten(0, 1), cells.shape[1]
        heights, widths = ([level.shape[side] for level in levels] for side in (2, 3))
        starts = [0, *accumulate(level.shape[2:].numel() for level in levels[:-1])]
        layout = torch.tensor([starts, heights, widths]).to(cells.device, non_blocking=True)
        self._starts, self._heights, self._widths = layout

    def patches(self, cells: Tensor) -> Tensor:
        """What a padded 3 x 3 convolution sees at (images, count) cells: (images, count, 3, 3, channels)."""
        cells = cells[..., None, None]
        level = torch.bucketize(cells, self._starts, right=True) - 1
        start, height, width = self._starts[level], self._heights[level], self._widths[level]
        steps = torch.arange(-1, 2, device=cells.device)
        y, x = (cells - start) // width + steps[:, None], (cells - start) % width + steps
        inside = (y >= 0) & (y < height) & (x >= 0) & (x < width)
        image = torch.arange(len(cells), device=cells.device).view(-1, 1, 1, 1)
        rows = image * self._per_image + start + (y * width + x) * inside
        return F.embedding(rows, self._rows) * inside[..., None]

    def pooled(self, image: Tensor, level: Tensor, boxes: Tensor, side: int) -> Tensor:
        """What `roi_align` gives with a `sampling_ratio` of 2, for boxes in the cells of their level.

        Each bin is a weighted sum of rows. On a CPU, torchvision's kernel takes one number at a time.
        """
        heights, widths = self._heights[level], self._widths[level]
        ys, down = _neighbours(boxes[:, 1], boxes[:, 3], heights, side)
        xs, across = _neighbours(boxes[:, 0], boxes[:, 2], widths, side)
        lines = (image * self._per_image + self._starts[level])[:, None, None] + ys * widths[:, None, None]
        rows = lines[:, :, None, :, None] + xs[:, None, :, None, :]
        weights = down[:, :, None, :, None] * across[:, None, :, None, :]
        rows, weights = (each.flatten(3).flatten(0, 2) for each in (rows, weights))
        bins = F.embedding_bag(rows, self._rows.to(weights.dtype), mode="sum", per_sample_weights=weights)
        return bins.view(len(boxes), side, side, bins.shape[1]).permute(0, 3, 1, 2)


def _neighbours(start: Tensor, end: Tensor, cells: Tensor, side: int) -> tuple[Tensor, Tensor]:
    """Along one axis, the cells that each bin interpolates between, and their weights: (boxes, side, 4)."""
    shares = (torch.arange(side * _SAMPLES, device=start.device) + 0.5) / (side * _SAMPLES)
    places, last = start[:, None] + shares * (end - start).clamp(min=1)[:, None], cells[:, None] - 1
    weight = ((places >= -1) & (places <= last + 1)) / _SAMPLES
    places = places.nan_to_num().clamp(min=0).minimum(last)
    below, beyond = places.long(), places.frac()
    indexes = torch.stack([below, (below + 1).minimum(last)], 2)
    weights = torch.stack([(1 - beyond) * weight, beyond * weight], 2)
    return indexes.view(-1, side, 2 * _SAMPLES), weights.view(-1, side, 2 * _SAMPLES)
