"""A mask's pixels as codes: the stored numbers, or for a colour `COLOUR` plus its 24 bits.

The classes of each kind of mask:

- One band of whole numbers, or a palette: The numbers, which need not be consecutive.
- RGB, or palettes that differ between files: The colours, such as `#ff8000`.
- JPEG: 0 and 255. One that is not black and white is refused.
- Black and white with soft edges: 0 and 255, whichever is nearer.
- Some files of 0 and 1, and others of 0 and 255: 0 and 1.
- A layer of one colour, clear around the object: Its alpha channel's values.

Blank masks, and smoothed ones of several colours, stop the run.
"""

from collections import Counter

import numpy as np

from zoo import SampleError
from zoo_segmentation.rasters.raster import Raster
from zoo_segmentation.sample import Window

COLOUR = 1 << 40
EMPTY = -COLOUR  # a pixel that is NaN, or that the file marks as empty
MOST_CLASSES = 1000

_JPEG_NOISE = 48
_MOST_JPEG_DOUBT = 0.1  # share of the pixels that may be neither black nor white


def colour_code(red: int, green: int, blue: int) -> int:
    return COLOUR | red << 16 | green << 8 | blue


def spelled(code: int) -> str:
    return f"#{code - COLOUR:06x}" if code >= COLOUR else str(code)


def as_value(code: int) -> int:
    """A grey's level, and any other code as it is."""
    return code & 255 if code == colour_code(code & 255, code & 255, code & 255) else code


class Mask:
    def __init__(self, raster: Raster, in_alpha: bool = False) -> None:
        self.raster, self._in_alpha = raster, in_alpha and raster.channels in (2, 4)
        if raster.channels - raster.alpha_bands not in (1, 3, 4):
            raise SampleError(
                f"The mask {raster.path} has {self.raster.channels} bands. Give it one band of class "
                "numbers, or three of colours."
            )

    def read(self, window: Window) -> np.ndarray:
        """Codes (height, width), in a type as small as the file's."""
        values, empty = self.raster.read(window)
        if self._in_alpha:
            return values[-1] if values.dtype == np.uint8 else np.where(values[-1] > 0, 255, 0)
        values = values[: len(values) - self.raster.alpha_bands]
        if self.raster.is_lossy:
            return self._black_or_white(values)
        if values.dtype.kind == "f":
            codes = self._whole_numbers(values)
        else:
            codes = values.view(np.uint8) if values.dtype == bool else values
        if len(codes) > 1:
            if codes.min() < 0 or codes.max() > 255:
                raise SampleError(f"The mask {self.raster.path} has several bands, but no 8-bit colours.")
            red, green, blue = codes[:3].astype(np.int64)
            codes = colour_code(red, green, blue)[None]  # type: ignore[index]
        elif values.dtype == bool:
            codes = codes.clip(max=1)  # Pillow's true is any byte but 0
        return codes[0] if empty is None else np.where(empty, EMPTY, codes[0].astype(np.int64))

    def count(self, window: Window) -> Counter[int]:
        codes = self.read(window).ravel()
        # Masks are long runs, so counting those is far quicker than sorting pixels.
        starts = np.concatenate([[0], np.flatnonzero(codes[1:] != codes[:-1]) + 1])
        found, positions = np.unique(codes[starts], return_inverse=True)
        if len(found) > MOST_CLASSES:
            raise SampleError(
                f"The mask {self.raster.path} has {len(found):,} values, so it is a picture or was smoothed. "
                "Give each class one value, and resize masks by the nearest neighbour."
            )
        counts = np.bincount(positions, np.diff(starts, append=len(codes))).astype(int)
        return Counter(dict(zip(found.tolist(), counts.tolist(), strict=True)))

    def _whole_numbers(self, values: np.ndarray) -> np.ndarray:
        known = np.abs(values) < 2**31  # neither NaN nor the extreme that stands for no data
        if (values[known] % 1).any():
            raise SampleError(f"The mask {self.raster.path} holds fractions. Give each class a whole number.")
        return np.where(known, values, EMPTY).astype(np.int64)

    def _black_or_white(self, values: np.ndarray) -> np.ndarray:
        clear = (values.max(0) < _JPEG_NOISE) | (values.min(0) > 255 - _JPEG_NOISE)
        if (~clear).sum() > max(_MOST_JPEG_DOUBT * clear.size, 1000):
            raise SampleError(
                f"The mask {self.raster.path} is a JPEG that is not black and white, so its classes are "
                "blurred. Export the masks as PNG."
            )
        return np.where(values.mean(0) > 127, np.uint8(255), np.uint8(0))
