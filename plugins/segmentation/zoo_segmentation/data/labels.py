"""Maps of classes as labels, for `zoo predict --format`. The images are copied into images/."""

import json
import warnings
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from zoo import files
from zoo_segmentation.data.outlines import IGNORED_LABEL
from zoo_segmentation.rasters.writing import copy_sidecars
from zoo_segmentation.sample import IGNORED

if TYPE_CHECKING:
    from zoo import Job

FORMATS = ("coco", "geojson")


class LabelWriter:
    """Pixels with no outline are the background, so a class of that name gets none."""

    def __init__(self, job: "Job") -> None:
        self._job = job
        named = {at: name for at, name in enumerate(job.facts["classes"]) if name.lower() != "background"}
        self._names = named | {IGNORED: IGNORED_LABEL}
        self._images: list[dict[str, Any]] = []
        self._objects: list[dict[str, Any]] = []
        self._coco = job.label_path("annotations.json") if job.format == "coco" else None

    def add(self, image: Path, classes: np.ndarray) -> Path:
        from faster_coco_eval.core import mask as run_lengths  # slow to import

        """The file that has, or will have, the image's labels."""
        copy = self._job.copied(image)
        if copy.resolve() != image.resolve():
            copy_sidecars(image, copy)
        if not self._coco:
            path = self._job.label_path(f"labels/{copy.stem}.geojson")
            return _write(path, self._geojson(image, classes))
        height, width = classes.shape
        self._images.append(
            {"id": len(self._images) + 1, "file_name": copy.name, "width": width, "height": height}
        )
        for value in (value for value in np.unique(classes).tolist() if value in self._names):
            runs = run_lengths.encode(np.asfortranarray(classes == value, np.uint8))
            self._objects.append(
                {
                    "id": len(self._objects) + 1,
                    "image_id": len(self._images),
                    "category_id": list(self._names).index(value) + 1,
                    "segmentation": {"size": [height, width], "counts": runs["counts"].decode()},
                    "area": int(run_lengths.area(runs)),
                    "bbox": run_lengths.toBbox(runs).tolist(),
                    "iscrowd": 0,
                }
            )
        return self._coco

    def finish(self) -> None:
        if self._coco and self._images:
            used = {each["category_id"] for each in self._objects}
            numbered = enumerate(self._names.values(), 1)
            categories = [
                {"id": at, "name": name} for at, name in numbered if name != IGNORED_LABEL or at in used
            ]
            content = {"info": {"description": self._job.labelled_by}, "images": self._images}
            _write(self._coco, content | {"annotations": self._objects, "categories": categories})

    def _geojson(self, image: Path, classes: np.ndarray) -> dict[str, Any]:
        """In the image's own system, in which the outlines follow its pixels exactly; else in pixels."""
        import rasterio  # slow to import
        from rasterio.features import shapes

        with warnings.catch_warnings(action="ignore"), rasterio.open(image) as scene:
            crs, transform = scene.crs, scene.transform
        features = [
            {
                "type": "Feature",
                "properties": {"class": self._names[int(value)], "labelled_by": self._job.labelled_by},
                "geometry": geometry,
            }
            for geometry, value in shapes(classes, np.isin(classes, list(self._names)), transform=transform)
        ]
        content: dict[str, Any] = {"type": "FeatureCollection", "features": features}
        if crs:
            code = crs.to_authority()
            name = f"urn:ogc:def:crs:{code[0]}::{code[1]}" if code else crs.to_wkt()
            content["crs"] = {"type": "name", "properties": {"name": name}}
        return content


def _write(path: Path, content: dict[str, Any]) -> Path:
    with files.writing(path) as partial:
        partial.write_text(json.dumps(content), encoding="utf-8")
    return path
