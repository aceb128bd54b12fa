"""GeoJSON, laid on the scenes that it covers."""

import re
import warnings
from collections import defaultdict
from collections.abc import Iterator
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from zoo import ZooError, limits, listing
from zoo.annotations import (
    Annotated,
    Files,
    Shape,
    file_start,
    file_starts,
    identifier,
    lower_keys,
    points_of,
    stem_key,
)
from zoo_segmentation.data.outlines import Ignore, Size
from zoo_segmentation.data.pairing import is_mask_name
from zoo_segmentation.rasters.drawn import Outline

if TYPE_CHECKING:  # rasterio is slow to import, and `finetune` asks this module about data of every kind
    from rasterio.crs import CRS

_SUFFIXES = (".geojson", ".json")
_FEATURES = re.compile(r'"type"\s*:\s*"feature(collection)?"')
_CLASS_PROPERTIES = ("class", "class_name", "classname", "label", "category", "classification")


def has_geojson(path: Path) -> bool:
    return path.suffix.lower() == ".geojson" or any(map(_FEATURES.search, file_starts(path, *_SUFFIXES)))


def geojson_outlines(shape: Shape, size: Size, ignore: Ignore) -> Iterator[Outline]:
    yield Outline(shape.label, shape.fields["rings"])


def read_geojson(files: Files, source: Any) -> Iterator[Annotated]:
    """A file that is named as an image labels that one. Any other labels all scenes that it touches."""
    found = [
        f
        for f in files.ending(*_SUFFIXES)
        if f.lower().endswith("geojson") or _FEATURES.search(file_start(f))
    ]
    images = [image for image in files.images if not is_mask_name(files.relative(image))]
    if not images:
        raise ZooError(
            f"{files.root} holds no image for {listing(map(files.relative, found))}. Put it there."
        )
    grids, namesakes = {image: _grid(image) for image in images}, defaultdict(list)
    for image in images:
        namesakes[stem_key(image)].append(image)
    for file in found:
        stem, own = Path(file).stem, None
        if stem_key(stem) in namesakes:
            own = files.find_image(stem, file, files.folder_split(file))
        names_a_class = not (own or files.split_of(f"{files.root}/{stem}.json") or re.search(r"\d", stem))
        crs, shapes = _read(file, stem if names_a_class else "object", source)
        source.mark_used(file)
        is_used = False
        for image in [own] if own else images:
            placed = _placed(shapes, crs, grids[image], may_be_pixels=bool(own) or len(images) == 1)
            if placed or (own and not shapes):
                is_used = True
                yield Annotated(image, placed, file, files.folder_split(image) or files.split_of(file))
        if shapes and not is_used:
            systems = {str(grid[0] or "no CRS") for image, grid in grids.items() if own in (None, image)}
            raise ZooError(
                f"No outline of {file} lies on an image. It is in {crs or 'longitude and latitude'}, and the "
                f"images have {listing(sorted(systems), 3)}. Check its `crs`, and that they show one place."
            )


def _grid(image: str) -> tuple["CRS | None", Any, int, int]:
    import rasterio

    try:
        with warnings.catch_warnings(action="ignore"), rasterio.open(Path(image)) as scene:
            return scene.crs, scene.transform, scene.width, scene.height
    except rasterio.errors.RasterioError as error:
        raise ZooError(f"Cannot read {image}: {error} Replace or remove it.") from error


def _read(file: str, default_label: str, source: Any) -> tuple["CRS | None", list[Shape]]:
    content = limits.read_json(file)
    content = {"features": content} if isinstance(content, list) else lower_keys(content, file)
    raw = content.get("features", [content])
    if not isinstance(raw, list):
        raise ZooError(f"{file} has no list of features, as GeoJSON must. Export it again.")
    features = [lower_keys(each, f"{file}, feature {at}") for at, each in enumerate(raw, 1)]
    properties = [lower_keys(each.get("properties") or {}, file) for each in features]
    key, shapes = _class_property(properties, source.options.class_property, file), []
    for at, (feature, own) in enumerate(zip(features, properties, strict=True), 1):
        where, label = f"{file}, feature {at}", own.get(key) if key else default_label
        label = label.get("name") if isinstance(label, dict) else label  # as QuPath writes it
        if not (polygons := list(_polygons(feature.get("geometry"), where))):
            source.ignore("points and lines, which cover no pixels, left out", where)
        elif label is None or not identifier(label):
            raise ZooError(f"{where} has no `{key}`. Give it one, or use --set class_property=none.")
        shapes += [Shape(identifier(label), {"rings": rings}, where) for rings in polygons]
    return _crs(content.get("crs"), file), shapes


def _class_property(properties: list[dict[str, Any]], option: str, file: str) -> str:
    filled = {key for own in properties for key, value in own.items() if value not in (None, "")}
    if option.lower() in ("", "none"):
        return "" if option else next((key for key in _CLASS_PROPERTIES if key in filled), "")
    if properties and option.lower() not in filled:
        raise ZooError(f"No feature of {file} has `{option}`. They have {listing(sorted(filled), 20)}.")
    return option.lower()


def _polygons(geometry: Any, where: str) -> Iterator[list[np.ndarray]]:
    geometry = lower_keys(geometry or {}, where)
    kind, parts = str(geometry.get("type")).lower(), geometry.get("coordinates") or []
    try:
        for inner in geometry.get("geometries") or ():
            yield from _polygons(inner, where)
        for rings in {"polygon": [parts], "multipolygon": parts}.get(kind, ()):
            if found := [points_of(ring, where) for ring in rings]:
                yield found
    except TypeError as error:
        raise ZooError(f"{where}: its coordinates are not those of a {kind}. Export it again.") from error


def _crs(stated: Any, file: str) -> "CRS | None":
    import rasterio
    from rasterio.crs import CRS

    if not stated:
        return None
    name = (stated.get("properties") or {}) if isinstance(stated, dict) else stated
    if isinstance(name, dict):
        name = name.get("name") or f"EPSG:{name.get('code')}"
    # GDAL would also take a file's path or a URL for a name, and fetch it.
    code = re.fullmatch(r"(?i).*\b(EPSG|ESRI|OGC)\b.*?[:/](\d+|CRS\d\d)", str(name).strip()[:200])
    try:
        with rasterio.Env():  # outside one, GDAL prints its errors too
            return CRS.from_authority(code[1].upper(), code[2].upper()) if code else CRS.from_wkt(str(name))
    except (rasterio.errors.CRSError, ValueError) as error:
        raise ZooError(f"{file} is in the unknown CRS '{str(name)[:80]}'. Name it as EPSG:NUMBER.") from error


def _placed(
    shapes: list[Shape], crs: "CRS | None", grid: tuple[Any, ...], may_be_pixels: bool
) -> list[Shape]:
    """Those that touch the image, in its pixels."""
    from rasterio import warp
    from rasterio.crs import CRS

    own_crs, transform, width, height = grid
    rings = [ring for shape in shapes for ring in shape.fields["rings"]]
    if not rings or (not own_crs and transform.is_identity and (crs or not may_be_pixels)):
        return []
    points = np.concatenate(rings)
    # With no `crs` they are longitudes and latitudes, unless they cannot be.
    crs = crs or (CRS.from_epsg(4326) if (np.abs(points) <= (180, 90)).all() else own_crs)
    if own_crs and crs != own_crs:
        try:
            points = np.array(warp.transform(crs, own_crs, points[:, 0], points[:, 1])).T
        except Exception:  # GDAL's errors have no public class; these points lie outside the scene's system
            return []
    to_pixels = np.reshape(~transform, (3, 3))[:2]
    pixels = points @ to_pixels[:, :2].T + to_pixels[:, 2]
    moved, placed = iter(np.split(pixels, np.cumsum([len(ring) for ring in rings]))), []
    for shape in shapes:
        own = [next(moved) for _ in shape.fields["rings"]]
        if len(own[0]) and (own[0].max(0) > 0).all() and (own[0].min(0) < (width, height)).all():
            placed.append(shape._replace(fields={"rings": own}))
    return placed
