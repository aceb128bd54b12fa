"""A mask that is drawn from outlines, a window at a time. It is never stored, so a scene may be any size."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from zoo_segmentation.rasters.raster import Raster
from zoo_segmentation.sample import Window

UNCOUNTED = 65535  # the value of a region that is ignored


class Outline(NamedTuple):
    label: str
    rings: Sequence[np.ndarray]  # (points, 2) as x and y in pixels: the outer one, then any holes
    run_lengths: dict[str, Any] | None = None  # COCO's, in place of rings


class Drawn(Raster):
    """Later outlines cover earlier ones. A pixel is inside if its centre is, and 0 is the background."""

    channels, depth = 1, "uint16"

    def __init__(
        self, origin: Path, image: Raster, outlines: Sequence[Outline], values: Sequence[int]
    ) -> None:
        super().__init__(origin)
        self.height, self.width, self._outlines, self._values = image.height, image.width, outlines, values
        whole = np.array([[0, 0], [self.width, self.height]])
        rings = (each.rings[0] if each.rings else whole for each in outlines)
        self._bounds = np.array([(*ring.min(0), *ring.max(0)) for ring in rings]).reshape(-1, 4)

    def _read(self, window: Window) -> tuple[np.ndarray, np.ndarray]:
        from rasterio import Affine  # slow to import
        from rasterio.features import rasterize

        top, left, height, width = window
        values, (x1, y1, x2, y2) = np.zeros((height, width), np.uint16), self._bounds.T
        shift, waiting = Affine.translation(left, top), list[tuple[dict[str, Any], int]]()

        def draw() -> None:
            if waiting:
                rasterize(waiting, out=values, transform=shift)
                waiting.clear()

        touching = (x2 > left) & (x1 < left + width) & (y2 > top) & (y1 < top + height)
        for at in np.flatnonzero(touching).tolist():
            outline, value = self._outlines[at], self._values[at]
            if outline.run_lengths:
                draw()
                values[_decoded(outline.run_lengths)[window.slices] > 0] = value
            else:
                closed = [[*ring.tolist(), ring[0].tolist()] for ring in outline.rings]
                waiting.append(({"type": "Polygon", "coordinates": closed}, value))
        draw()
        return values[None], values == UNCOUNTED


def _decoded(runs: dict[str, Any]) -> np.ndarray:
    from faster_coco_eval.core import mask as run_lengths  # slow to import

    (height, width), counts = runs["size"], runs["counts"]
    if isinstance(counts, str):
        return run_lengths.decode({"size": [height, width], "counts": counts.encode()})
    if sum(counts) != height * width:
        raise ValueError("an object's run lengths do not add up to its size")
    return np.repeat(np.arange(len(counts)) % 2 == 1, counts).reshape(width, height).T
