"""A map of classes as a file that lies where its input does."""

import re
import shutil
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import tifffile
from PIL import Image

from zoo import Facts, files
from zoo_segmentation.colours import class_colours
from zoo_segmentation.rasters.tiff import NODATA_TAG

_TILE = 256
_CLASSIC_TIFF_BYTES = 2**31  # with room for data that deflate cannot shrink


class MapWriter:
    """Writes each class as the value that it had in the training masks, or as its index if it had none."""

    def __init__(self, facts: Facts) -> None:
        classes, own = facts["classes"], facts.get("class_values", {})
        values = [own.get(name, int(name) if re.fullmatch(r"-?\d+", name) else None) for name in classes]
        if None in values or len(set(values)) < len(values):
            values = list(range(len(classes)))
        self.nodata = next(value for value in (*range(255, -1, -1), max(values) + 1) if value not in values)
        table = np.array([*values, self.nodata])  # the index -1 is for no data
        self._table = table.astype(np.result_type(*map(np.min_scalar_type, (table.min(), table.max()))))
        self.has_palette = self._table.dtype == np.uint8
        self._palette = np.zeros((256, 3), np.uint8)
        if self.has_palette:
            self._palette[values] = class_colours(facts)

    def write(
        self, path: Path, strips: Iterable[np.ndarray], size: tuple[int, int], geo_tags: Sequence[Any] = ()
    ) -> None:
        """`strips` hold class indexes from top to bottom. The file appears only once it is whole."""
        values = (self._table[strip] for strip in strips)
        with files.writing(path) as partial:
            if path.suffix == ".png":
                self._write_png(partial, np.concatenate(list(values)))
            else:
                self._write_tiff(partial, values, size, geo_tags)

    def _write_png(self, path: Path, values: np.ndarray) -> None:
        image = Image.fromarray(values)
        image.putpalette(self._palette.tobytes())
        clear = {"transparency": self.nodata} if (values == self.nodata).any() else {}
        image.save(path, "PNG", **clear)

    def _write_tiff(
        self, path: Path, strips: Iterable[np.ndarray], size: tuple[int, int], geo_tags: Sequence[Any]
    ) -> None:
        tifffile.imwrite(
            path,
            _tiles(strips),
            shape=size,
            dtype=self._table.dtype,
            bigtiff=size[0] * size[1] * self._table.itemsize > _CLASSIC_TIFF_BYTES,
            tile=(_TILE, _TILE),
            compression="zlib",
            photometric="palette" if self.has_palette else "minisblack",
            colormap=self._palette.T.astype(np.uint16) * 257 if self.has_palette else None,
            extratags=[*geo_tags, (NODATA_TAG, "s", 0, str(self.nodata), True)],
            metadata=None,
            maxworkers=1,  # more would gather tiles first
        )


def _tiles(strips: Iterable[np.ndarray]) -> Iterator[np.ndarray]:
    def across(rows: np.ndarray) -> Iterator[np.ndarray]:
        return (rows[:, left : left + _TILE] for left in range(0, rows.shape[1], _TILE))

    held = None
    for strip in strips:
        held = strip if held is None else np.concatenate([held, strip])
        while len(held) >= _TILE:
            yield from across(held[:_TILE])
            held = held[_TILE:]
    if held is not None and len(held):
        yield from across(held)


def copy_sidecars(source: Path, output: Path) -> None:
    """World and projection files, which georeference an image from beside it."""

    def world_file(path: Path) -> Path:
        return path.with_suffix(f".{path.suffix[1:2]}{path.suffix[-1:]}w".lower())

    for found in (world_file(source), Path(f"{source}w"), source.with_suffix(".wld")):
        if found.is_file():
            shutil.copyfile(found, world_file(output))
            break
    if (projection := source.with_suffix(".prj")).is_file():
        shutil.copyfile(projection, output.with_suffix(".prj"))
