"""Images whose labels are outlines.

A pixel is inside if its centre is. Smaller shapes cover larger ones, except in LabelMe's files, whose order
counts.

- COCO: Polygons and run lengths.
- YOLO: Lines of a class and its points.
- LabelMe: Polygons, rectangles and circles. The label `__ignore__` marks pixels that do not count.
- GeoJSON: Polygons with their holes, in any CRS, laid on each scene of the folder that they touch. A file
  that is named as an image labels only that one. With no `crs`, they are longitudes and latitudes, unless the
  numbers cannot be.

A feature's class is its property `class`, `label`, `category` or the like, or the one that `class_property`
names. With none, a file is one class, named after it. The box of an object with no outline counts in no loss
and no score. Points and lines, and images with no annotation, are counted and left out.
"""

from collections import Counter
from collections.abc import Callable, Iterator
from functools import cached_property
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from zoo import SampleError, ZooError, listing
from zoo.annotations import (
    COCO_MARKERS,
    Annotated,
    AnnotatedSource,
    Files,
    Shape,
    looks_like_labelme,
    read_coco,
    read_labelme,
    read_yolo,
)
from zoo.files import name_key
from zoo_segmentation.data import geojson, made_up, outlines
from zoo_segmentation.data.legend import Entry
from zoo_segmentation.data.outlines import IGNORED_LABEL, Ignore, Size
from zoo_segmentation.data.pairing import Pair, is_mask_name
from zoo_segmentation.data.source import ImageMasks
from zoo_segmentation.rasters.drawn import UNCOUNTED, Drawn, Outline
from zoo_segmentation.rasters.opening import open_raster
from zoo_segmentation.rasters.raster import Raster

_BACKGROUND = "background"


class _Format(NamedTuple):
    recognises: Callable[[Path], bool]
    read: Callable[[Files, Any], Iterator[Annotated]]
    outlines: Callable[[Shape, Size, Ignore], Iterator[Outline]]
    is_ordered: bool = False  # whether later shapes are meant to cover earlier ones


_FORMATS = (
    _Format(geojson.has_geojson, geojson.read_geojson, geojson.geojson_outlines),
    _Format(outlines.has_coco_outlines, read_coco, outlines.coco_outlines),
    _Format(looks_like_labelme, read_labelme, outlines.labelme_outlines, is_ordered=True),
    _Format(outlines.has_yolo_outlines, read_yolo, outlines.yolo_outlines),
)


class Polygons(ImageMasks, AnnotatedSource):
    label_markers = {".json": (*COCO_MARKERS[".json"], '"segmentation"'), ".txt": (), ".geojson": ()}

    _may_be_mended = False

    @classmethod
    def recognises(cls, path: Path) -> bool:
        return any(each.recognises(path) for each in _FORMATS)

    @classmethod
    def sample(cls, folder: Path) -> Path:
        return made_up.write_outlines(folder)

    @property
    def _folder(self) -> Path:
        return Path(self.files.root)

    @cached_property
    def _format(self) -> _Format:
        if found := next((each for each in _FORMATS if each.recognises(self.path)), None):
            return found
        raise ZooError(f"{self.path} has no outlines in the formats of COCO, LabelMe, YOLO or GeoJSON.")

    @cached_property
    def _annotated(self) -> dict[Pair, list[Annotated]]:
        """Several files may label one image, as with a GeoJSON for each class."""
        files, found = self.files, dict[Pair, list[Annotated]]()
        for each in list(self._format.read(files, self)):
            name = files.relative(each.image)
            for split in self.splits_for(each.image, each.split):
                found.setdefault(Pair(split or "train", (name,), name), []).append(each)
        if not any(each.shapes for group in found.values() for each in group):
            lacking = (
                f" These images are missing: {listing(self.missing_images, 3)}."
                if self.missing_images
                else ""
            )
            raise ZooError(f"{self.path} has no outline on any image below {files.root}.{lacking}")
        self.confirm_class_lists(
            {shape.label for group in found.values() for e in group for shape in e.shapes}
        )
        labelled = {pair.mask for pair in found} | set(map(files.relative, self.left_out))
        for name in map(files.relative, files.images):
            if name not in labelled and not is_mask_name(name):
                self.ignore("images with no annotation, left out", name)
        return dict(sorted(found.items(), key=lambda item: item[0].mask))

    @cached_property
    def _pairs(self) -> list[Pair]:
        return list(self._annotated)

    @cached_property
    def _names(self) -> dict[str, str]:
        """Each class's usual spelling, by a key that ignores case and spaces."""
        groups = self._annotated.values()
        used = Counter(shape.label for group in groups for each in group for shape in each.shapes)
        names: dict[str, str] = {}
        for label in [*sorted(used, key=lambda label: (-used[label], label)), *self.declared]:
            if names.setdefault(_key(label), " ".join(label.split())) != " ".join(label.split()):
                self.ignore("classes that differ only in case, merged", label)
        return {key: names[key] for key in sorted(names) if key not in (_BACKGROUND, _key(IGNORED_LABEL))}

    def _legend(self) -> tuple[Path | None, list[Entry]]:
        entries = [Entry(name, at) for at, name in enumerate([_BACKGROUND, *self._names.values()])]
        # Outlines may cover every pixel, as those of a model with no such class do.
        has_background = any(0 in found.codes for found in self._readable) or len(self._names) < 2
        return self.path, entries if has_background or self.data_revision == 1 else entries[1:]

    def _mask(self, pair: Pair) -> Raster:
        image, group = open_raster(self._folder / pair.mask), self._annotated[pair]
        size, found = (image.width, image.height), []
        for each in group:
            if each.size and tuple(each.size) != size:
                raise SampleError(
                    f"{each.origin} says that {pair.mask} has {each.size[0]:g} x {each.size[1]:g} pixels, "
                    f"but it has {size[0]} x {size[1]}. Use the image that was labelled."
                )
            for shape in each.shapes:
                for outline in self._format.outlines(shape, size, self.ignore):
                    if all(len(ring) >= 3 for ring in outline.rings):
                        found.append(outline)
                    else:
                        self.ignore("points and lines, which cover no pixels, left out", shape.where)
        if not self._format.is_ordered:
            found.sort(key=_depth)
        values = {key: at for at, key in enumerate([_BACKGROUND, *self._names])} | {
            _key(IGNORED_LABEL): UNCOUNTED
        }
        return Drawn(Path(group[0].origin), image, found, [values[_key(each.label)] for each in found])


def _key(label: str) -> str:
    key = name_key(" ".join(label.split()))
    return _BACKGROUND if key.strip("_") == _BACKGROUND else key


def _depth(outline: Outline) -> tuple[bool, float, str]:
    """Small things lie on large ones, and all on the boxes that do not count."""
    extent = np.ptp(outline.rings[0], axis=0).prod() if outline.rings else np.inf
    return outline.label != IGNORED_LABEL, -extent, outline.label
