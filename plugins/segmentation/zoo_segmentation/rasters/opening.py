"""Choosing a file's reader by its content, since suffixes often lie."""

from pathlib import Path

from zoo_segmentation.rasters.picture import Picture
from zoo_segmentation.rasters.raster import Raster, blaming
from zoo_segmentation.rasters.tiff import Tiff

_TIFF_STARTS = (b"II*\0", b"MM\0*", b"II+\0", b"MM\0+")


def open_raster(path: Path, *, is_mask: bool = False) -> Raster:
    with blaming(path):
        with open(path, "rb") as file:
            start = file.read(32)
        return Tiff(path) if start.startswith(_TIFF_STARTS) else Picture(path, start, is_mask)
