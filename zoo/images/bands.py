"""Images of many bands or bits, as the 8-bit pictures that the tasks for photos work on.

A TIFF's further pages of the same size count as bands. Loaded weights' first convolution spreads to all. A
fourth band that is tagged as alpha is a band too, unless it is even or mostly opaque or clear. Values of more
than 8 bits are scaled to 256 levels over the range that up to 100 training images span, without the 0.05% at
each end, so a thermal camera's frames keep both their contrast and their differences. The model stores its
bands and their ranges.

A model that learned from plain pictures, and CycleGAN, take the first three bands or the first page, with a
warning. For them 65,535 is white in a 16-bit file. In floats and 32-bit integers it is the first of 1 (floats
only), 255 and 65,535 that holds the image's values; else they are stretched. An image that is left with
almost no contrast gets a warning.
"""

import functools
import logging
import random
from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from typing import Any, TypeVar

import numpy as np
from PIL import Image

from zoo.images.colour import guessed_range
from zoo.images.deep import Values
from zoo.images.reading import Source, has_more_pages, name_of, read_image, read_values
from zoo_trainer.errors import SampleError, ZooError, listing

log = logging.getLogger("zoo")
T = TypeVar("T")

_LOOKED_AT, _MEASURED, _PIXELS_OF_EACH = 9, 100, 10_000
_TAIL = 0.0005  # of the values, at each end, that become black and white
_MOSTLY = 0.9
_FLAT = 16  # levels of 255


class Bands:
    """Reads by the options `bands` and `pixel_range`, and by the fact `band_ranges` that `measure` gave."""

    def __init__(self, options: Any, facts: Mapping[str, Any]) -> None:
        learned = {number: (low, high) for number, low, high in facts.get("band_ranges", ())}
        self.numbers: list[int] = list(getattr(options, "bands", ()) or learned)
        self._has_options = hasattr(options, "pixel_range")
        stated = tuple(options.pixel_range) if self._has_options and options.pixel_range != "auto" else None
        if stated and not stated[0] < stated[1]:
            raise ZooError(
                f"pixel_range is {list(stated)}. Give the value of black, then a higher one for white."
            )
        self.ranges = [stated or learned.get(number) for number in self.numbers] or [stated] * 3
        # The first release's models learned from what a viewer shows, such as the first page alone.
        self._as_viewed = facts.get("data_revision") == 1 and not (self.numbers or stated)

    def channels(self, of_pictures: int = 3) -> int:
        """One band or three are a picture, which a net for grey or for RGB takes."""
        return of_pictures if len(self.numbers) in (0, 1, 3) else len(self.numbers)

    def read(
        self, source: Source, *, mode: str = "RGB", min_side: int = 0, cache: bool = False
    ) -> list[Image.Image]:
        """The channels in order: a picture in `mode`, or else RGB and grey images of three bands and one."""
        if (found := None if self._as_viewed else read_values(source)) is None:
            picture = read_image(source, mode=mode, min_side=min_side, cache=cache)
            if self.channels(0):
                raise self._too_few(source, len(picture.getbands()))
            if name_of(source).lower().endswith((".tif", ".tiff")) and has_more_pages(source):
                _warn_once("Of TIFFs with pages that are no bands of one image, only the first is read.")
            return [picture]
        values, numbers = found.bands, self.numbers or [1, 2, 3][: found.shown]
        if len(values) < max(numbers):
            raise self._too_few(source, len(values))
        if len(values) > len(numbers) and not self.numbers:
            self._warn(
                f"Of images with more bands or pages, the model takes the first {len(numbers)}.",
                "Choose others with --set bands=[3,2,1], or fine-tune on such images alone.",
            )
        chosen = values[[number - 1 for number in numbers]]
        ranges = [own or _full_range(chosen) for own in self.ranges[: len(numbers)]]
        levels = np.stack(list(map(_levels, chosen, ranges)), -1)
        if np.ptp(levels) < _FLAT and chosen.dtype.itemsize > 1 and self.ranges[0] is None:
            self._warn(
                "Images of 16 bits or more that span little of their range lose their contrast.",
                "Give the values of black and white with --set pixel_range=[LOW,HIGH], or fine-tune on them.",
            )
        whole = len(numbers) // 3 * 3
        parts = [levels[..., at : at + 3] for at in range(0, whole, 3)]
        images = [Image.fromarray(part) for part in (*parts, *np.moveaxis(levels[..., whole:], -1, 0))]
        return images if self.channels(0) else [images[0].convert(mode)]

    def description(self) -> dict[str, Any]:
        """For an export's `preprocessing`. Values of more than 8 bits become 0..1 over their band's range."""
        if not self.numbers and self.ranges[0] is None:
            return {}
        return {"bands": self.numbers, "band_ranges": [each and list(each) for each in self.ranges]}

    def _warn(self, finding: str, advice: str) -> None:
        _warn_once(f"{finding} {advice if self._has_options else 'Convert them to 8-bit pictures.'}")

    def _too_few(self, source: Source, count: int) -> SampleError:
        return SampleError(
            f"{name_of(source)} has {count} band{'s' * (count != 1)}, but the model takes the bands "
            f"{listing(self.numbers, 16)}. Give it such images, or choose others with --set bands=[1,2,3]."
        )

    @staticmethod
    def measure(options: Any, count: int, image_at: Callable[[int], Any]) -> dict[str, Any]:
        """The facts for `count` training images: none for plain pictures, or else each band's range."""

        def some(wanted: int) -> list[Values | None]:
            found = []
            for index in np.unique(np.linspace(0, count - 1, wanted).astype(int)).tolist():
                with suppress(SampleError):
                    values = read_values(image_at(index))
                    found.append(values and values._replace(bands=_thinned(values.bands)))
            return found

        if not any(some(_LOOKED_AT)):
            return {}
        looked_at = some(_MEASURED)
        deep = [values for values in looked_at if values]
        if 2 * len(deep) <= len(looked_at):
            return {}
        usual, times = Counter(len(values.bands) for values in deep).most_common(1)[0]
        if times < _MOSTLY * len(looked_at):  # as scans with any number of pages are
            usual = min(values.shown for values in deep)
            if all(values.bands.dtype == np.uint8 for values in deep) and not options.bands:
                return {}
        pooled = np.concatenate([values.bands[:usual] for values in deep if len(values.bands) >= usual], 1)
        numbers = options.bands or range(1, usual + 1)
        if max(numbers) > usual:
            raise ZooError(
                f"The images have {usual} bands, so there is no band {max(numbers)}. Correct `bands`."
            )
        chosen = pooled[[number - 1 for number in numbers]]
        # The bands of a picture share a range, which keeps its colours.
        ranges = [_usual_range(chosen if len(chosen) == 3 else band) for band in chosen]
        ranges = ranges if options.pixel_range == "auto" else [tuple(options.pixel_range)] * len(ranges)
        low, high = min(low for low, _ in ranges), max(high for _, high in ranges)
        log.info(
            f"The model takes {len(ranges)} of the images' {usual} bands, with values from {low:g} to "
            f"{high:g}."
        )
        return {"band_ranges": [[number, *own] for number, own in zip(numbers, ranges, strict=True)]}


def alike(change: Callable[[Image.Image], T], images: Sequence[Image.Image]) -> list[T]:
    """`change` of each of an image's parts, with the same draws from Python's and numpy's generators."""
    if len(images) == 1:
        return [change(images[0])]
    states, changed = (random.getstate(), np.random.get_state()), []
    for image in images:
        random.setstate(states[0])
        np.random.set_state(states[1])
        changed.append(change(image))
    return changed


def _thinned(bands: np.ndarray) -> np.ndarray:
    step = int((bands[0].size / _PIXELS_OF_EACH) ** 0.5) + 1
    return bands[:, ::step, ::step].reshape(len(bands), -1).copy()


def _usual_range(values: np.ndarray) -> tuple[float, float]:
    if values.dtype.itemsize == 1:
        return 0, 255
    known = values[np.isfinite(values)]
    low, high = np.quantile(known, (_TAIL, 1 - _TAIL)).tolist() if known.size else (0, 1)
    return float(f"{low:.7g}"), float(f"{high if high > low else low + 1:.7g}")


def _full_range(values: np.ndarray) -> tuple[float, float]:
    """With no range to go by, as `read_image` has it."""
    if values.dtype == np.uint16:
        return 0, 65535
    return guessed_range(np.nan_to_num(values, posinf=0, neginf=0), values.dtype.kind == "f")


def _levels(band: np.ndarray, limits: tuple[float, ...]) -> np.ndarray:
    if band.dtype == np.uint8:
        return band
    low, high = limits
    scaled = (band.astype(np.float32) - low) * (255 / (high - low))
    return np.rint(np.nan_to_num(scaled, posinf=0, neginf=0).clip(0, 255)).astype(np.uint8)


@functools.cache
def _warn_once(message: str) -> None:
    log.warning(message)
