"""Large frames, a tile at a time."""

from collections.abc import Callable
from itertools import product

import torch
from torch import Tensor

_ALIGNMENT = 8  # tiles start on the grid of the nets' coarsest level
_FADE = 8


def tiled(function: Callable[[Tensor], Tensor], images: Tensor, tile: int, reach: int) -> Tensor:
    """`function(images)` for a function that keeps or enlarges the last two dimensions.

    Every tile sees `reach` more pixels on each side, so the result is exact for a function that looks
    no further. For one that does, neighbours fade into each other. A `tile` of 0 never divides.
    """
    height, width = images.shape[-2:]
    rows, columns = _spans(height, tile, reach), _spans(width, tile, reach)
    if len(rows) == len(columns) == 1:
        return function(images)
    result = None
    for (seen_rows, kept_rows), (seen_columns, kept_columns) in product(rows, columns):
        piece = function(images[..., seen_rows, seen_columns]).to(images.dtype)
        scale = piece.shape[-1] // (seen_columns.stop - seen_columns.start)
        if result is None:
            result = piece.new_zeros(*piece.shape[:-2], height * scale, width * scale)
        piece = piece[
            ..., _scaled(kept_rows, scale, seen_rows.start), _scaled(kept_columns, scale, seen_columns.start)
        ]
        weights = _ramp(kept_rows, height, scale)[:, None] * _ramp(kept_columns, width, scale)
        result[..., _scaled(kept_rows, scale), _scaled(kept_columns, scale)] += piece * weights.to(piece)
    assert result is not None
    return result


def _spans(size: int, tile: int, reach: int) -> list[tuple[slice, slice]]:
    """What each tile sees, and what it keeps. Kept spans overlap by `_FADE`."""
    reach = _aligned(reach)
    if not tile or size <= tile + 2 * reach + _FADE:
        return [(slice(0, size), slice(0, size))]
    step = _aligned(size / -(-size // tile))
    kept = [slice(start, min(start + step + _FADE, size)) for start in range(0, size - _FADE, step)]
    return [(slice(max(span.start - reach, 0), min(span.stop + reach, size)), span) for span in kept]


def _ramp(span: slice, size: int, scale: int) -> Tensor:
    rising = (torch.arange((span.stop - span.start) * scale) + 0.5).div(_FADE * scale).clamp_max(1)
    flat = torch.ones_like(rising)
    return (rising if span.start > 0 else flat) * (rising.flip(0) if span.stop < size else flat)


def _scaled(span: slice, scale: int, origin: int = 0) -> slice:
    return slice((span.start - origin) * scale, (span.stop - origin) * scale)


def _aligned(length: float) -> int:
    return int(-(-length // _ALIGNMENT)) * _ALIGNMENT
