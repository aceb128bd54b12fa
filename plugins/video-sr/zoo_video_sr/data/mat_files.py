"""Frames in MATLAB v7.3 files, read a crop at a time."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Self

import h5py
import numpy as np

from zoo import SampleError, limits
from zoo_video_sr.data.footage import Footage

_VARIABLES = ("SDR_data", "HDR_data", "SDR_YUV", "HDR_YUV")


class MatFile(Footage):
    """MATLAB's H x W x 3 x N array of YUV codes, which HDF5 shows in reverse order."""

    def __init__(self, path: Path, variable: str, stored_shape: tuple[int, ...]) -> None:
        self.path, self.files, self.variable = path, [path], variable
        self.format = "yuv10" if variable.startswith("HDR") else "yuv8"
        self.is_test = variable.endswith("YUV")
        # MATLAB drops the last dimension of a single frame.
        full = (1, *stored_shape) if len(stored_shape) == 3 else stored_shape
        if len(full) != 4 or full[1] != 3 or not all(full):
            found = " x ".join(map(str, stored_shape[::-1]))
            raise SampleError(f"{path}: {variable} is {found}. It must be height x width x 3 x frames.")
        self._shape = (full[0], full[3], full[2], 3)
        limits.check_pixels(full[2], full[3], str(path))

    @classmethod
    def open(cls, path: Path) -> Self | None:
        """None for a file without any of the four variables."""
        with _opened(path) as file:
            names = [name for name in _VARIABLES if isinstance(file.get(name), h5py.Dataset)]
            if len(names) > 1:
                raise SampleError(
                    f"{path} has both {names[0]} and {names[1]}. Save each in a file of its own."
                )
            found = cls(path, names[0], file[names[0]].shape) if names else None
        if found:
            found[:1, :, :]  # so that values in the wrong range show now, not as damaged samples later
        return found

    @property
    def shape(self) -> tuple[int, ...]:
        return self._shape

    def __getitem__(self, key: tuple[slice, slice, slice]) -> np.ndarray:
        times, rows, columns = key
        with _opened(self.path) as file:
            stored = file[self.variable]
            values = stored[times, :, columns, rows] if stored.ndim == 4 else stored[:, columns, rows][None]
        peak, dtype = (1023, np.uint16) if self.format == "yuv10" else (255, np.uint8)
        # Neutral chroma is half the peak, so nothing valid stays within 0..1.
        if values.dtype.kind not in "uif" or not (values.min() >= 0 and 1 < values.max() <= peak):
            raise SampleError(
                f"{self.path}: {self.variable} must hold YUV codes from 0 to {peak}, "
                f"but frame {times.start or 0} does not. Rescale it."
            )
        return values.round().astype(dtype).transpose(0, 3, 2, 1)


@contextmanager
def _opened(path: Path) -> Iterator[h5py.File]:
    try:
        with h5py.File(path, "r", locking=False) as file:
            yield file
    except OSError as error:
        raise SampleError(
            f"Cannot read {path} as a MATLAB v7.3 file ({error}). Copy it again, or save it with -v7.3."
        ) from error
