"""An image of one or more dates, as the nets see it.

In 8-bit files, and for the value 0, a pixel is empty only if all of a date's bands have the value. An empty
value reaches the net as its band's mean. A pixel that is empty in every band and date counts in no loss and
no score.
"""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np

from zoo import Facts, SampleError
from zoo_segmentation.rasters.opening import open_raster
from zoo_segmentation.rasters.raster import Raster
from zoo_segmentation.sample import Window

_FILL = 1e30  # no measurement is larger, but an undeclared mark for no data is


def describe(bands: int, dates: int) -> str:
    return f"{bands} band{'s' * (bands != 1)}" + f" on {dates} dates" * (dates != 1)


def check_aligned(first: Raster, other: Raster) -> None:
    if (first.width, first.height) != (other.width, other.height):
        raise SampleError(
            f"{other.path} has {other.width} x {other.height} pixels, but {first.path} has "
            f"{first.width} x {first.height}. Resample them to one grid."
        )
    if first.corner and other.corner:
        apart = max(abs(a - b) for a, b in zip(first.corner, other.corner, strict=True))
        drift = abs(first.pixel_size - other.pixel_size) * first.width
        if max(apart, drift) > 1.5 * first.pixel_size:
            raise SampleError(
                f"{other.path} lies elsewhere on the map than {first.path}. Resample them to one grid."
            )


class Scene:
    """`options` are the data source's."""

    def __init__(self, paths: Sequence[Path], options: Any) -> None:
        self.rasters = [open_raster(path) for path in paths]
        self._options = options
        first = self.rasters[0]
        self.height, self.width = first.height, first.width
        self._dates_a_file = options.dates if len(paths) == 1 and first.dates == 1 else first.dates
        self.dates = self._dates_a_file * len(paths)
        self._stored_bands, spare = divmod(first.channels, self._dates_a_file)
        self.bands = len(options.bands) or self._stored_bands
        for other in self.rasters[1:]:
            check_aligned(first, other)
            if other.channels != first.channels:
                raise SampleError(
                    f"{other.path} has {describe(other.channels, 1)}, but {first.path} has "
                    f"{first.channels}. Give every date the same bands."
                )
        if spare:
            raise SampleError(
                f"{first.path} has {describe(first.channels, 1)}, which are not {self._dates_a_file} dates "
                "of equally many. Correct the option `dates`."
            )
        if max(options.bands, default=0) > self._stored_bands:
            raise SampleError(
                f"{first.path} has {describe(self._stored_bands, self.dates)}, so there is no band "
                f"{max(options.bands)}. Correct the option `bands`, which counts from 1."
            )

    @property
    def is_photo(self) -> bool:
        return not self._options.bands and all(raster.is_photo for raster in self.rasters)

    def fit(self, facts: Facts) -> None:
        """Take on the model's bands and dates, or say why that cannot be."""
        bands, dates = facts["bands"], facts["dates"]
        if self.is_photo and (self.bands, bands) == (1, 3):
            self.bands = 3
        # With chosen bands, the number that a date has in the file is unknown, so a stack cannot be told.
        if self.dates == 1 and not self._options.bands and self.bands == bands * dates:
            self._dates_a_file = self.dates = dates
            self.bands = bands
        if (self.bands, self.dates) != (bands, dates):
            raise SampleError(
                f"{self.rasters[0].path} has {describe(self.bands, self.dates)}, but the model takes "
                f"{describe(bands, dates)}. Choose bands with `--set bands=[1,2,3]`, or give it other images."
            )

    def read(self, window: Window) -> np.ndarray:
        """float32 (dates x bands, height, width), with NaN where there is no data."""
        values = np.concatenate([self._read_file(raster, window) for raster in self.rasters])
        if self._options.bands:
            values = values[:, [band - 1 for band in self._options.bands]]
        elif values.shape[1] < self.bands:
            values = values.repeat(self.bands, 1)
        return values.reshape(-1, window.height, window.width)

    def _read_file(self, raster: Raster, window: Window) -> np.ndarray:
        stored, empty = raster.read(window)
        stored = stored.reshape(self._dates_a_file, -1, window.height, window.width)
        nodata = {"auto": raster.nodata, "none": None}.get(self._options.nodata, self._options.nodata)
        with np.errstate(over="ignore"):  # the largest float64 is a usual mark for no data
            values = stored.astype(np.float32, order="C")
            missing = np.abs(values) > _FILL if stored.dtype.kind == "f" else np.zeros((), bool)
            if nodata is not None:
                marked = values == np.float32(nodata)
                # A dark or a bright pixel may reach such a value in one band, but an empty one has it in all.
                could_be_real = nodata == 0 or stored.dtype.itemsize == 1
                missing = missing | (marked.all(1, keepdims=True) if could_be_real else marked)
        if empty is not None and self._options.nodata != "none":
            missing = missing | empty
        np.copyto(values, np.nan, where=missing)
        return values
