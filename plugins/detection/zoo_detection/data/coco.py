"""COCO JSON."""

import json
import re
from collections import Counter
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

from zoo import ZooError, limits
from zoo_detection.data.annotations import (
    Box,
    Corners,
    Page,
    around,
    from_xywh,
    identifier,
    is_set,
    lower_keys,
    number,
    stated_size,
)
from zoo_detection.data.files import Files, file_start, file_starts
from zoo_detection.data.shapes import CLASSES
from zoo_detection.data.source import BoxSource

_LISTS = ("images", "annotations", "categories")
_TELLING = (r'"(images|annotations)"\s*:\s*\[', r'"(file_?name|coco_url|bbox|segmentation|categories)"\s*:')


class CocoSource(BoxSource):
    @classmethod
    def recognises(cls, path: Path) -> bool:
        return any(map(_looks_like_coco, file_starts(path, ".json")))

    def read(self, files: Files) -> Iterator[Page]:
        found = files.ending(".json")
        # COCO's own download has captions and key points for the same images.
        chosen = {file for file in found if Path(file).name.lower().startswith("instances")} or set(found)
        for file in found:
            if file in chosen and _looks_like_coco(file_start(file)):
                yield from self._read_file(file, files)
            elif file in chosen and not file_start(file).lstrip().startswith(("{", "[")):
                limits.read_json(file)  # an empty or damaged file may have been a split
            else:
                self.ignore("JSON files that are not COCO's boxes, ignored", files.relative(file))

    def _read_file(self, file: str, files: Files) -> Iterator[Page]:
        content = lower_keys(limits.read_json(file), file)
        if absent := [key for key in _LISTS if not isinstance(content.get(key), list)]:
            if len(files.ending(".json")) == 1:
                raise ZooError(f"{file} has no list of {absent[0]}, as COCO JSON must. Export it again.")
            self.ignore(f"JSON files with no list of {absent[0]}, ignored", files.relative(file))
            return
        pictures, categories = (_by_id(content[key], key, file) for key in ("images", "categories"))
        names = {key: identifier(category.get("name") or key) for key, category in categories.items()}
        for key in (key for key, category in categories.items() if not category.get("name")):
            self.ignore("categories with no name, called by their id", f"{key} in {files.relative(file)}")

        boxes: dict[str, list[Box]] = {key: [] for key in pictures}
        uses: Counter[str] = Counter()
        for position, raw in enumerate(content["annotations"], 1):
            where = f"{file}, annotation {position}"
            entry = lower_keys(raw, where)
            picture, category = identifier(entry.get("image_id")), identifier(entry.get("category_id"))
            if category not in names:
                raise ZooError(
                    f"{where}: its category_id {category} is not among the categories. Add it there."
                )
            if picture not in boxes:
                self.ignore(
                    "boxes whose image_id is not listed, dropped", f"{picture} in {files.relative(file)}"
                )
                continue
            ignored = is_set(entry.get("iscrowd")) or is_set(entry.get("ignore"))
            area = number(entry.get("area") or 0, "area", where)
            boxes[picture].append(Box(names[category], _corners(entry, where), ignored, area))
            uses[category] += 1

        # Roboflow adds an unused category as the parent of the others, often under the name of one of them.
        parents = {category.get("supercategory") for key, category in categories.items() if uses[key]}
        real = [key for key in categories if uses[key] or not (key == "0" and names[key] in parents)]
        ids = {names[key]: categories[key]["id"] for key in sorted(real, key=lambda key: uses[key])}
        self.declared += ids
        split = files.split_of(file)
        for key, picture_entry in pictures.items():
            name = (
                picture_entry.get("file_name")
                or picture_entry.get("filename")
                or picture_entry.get("coco_url")
            )
            if not isinstance(name, str):
                raise ZooError(f"{file}: the image with id {key} has no file_name. Add it.")
            if image := files.find_image(name, file, split):
                size = stated_size(picture_entry.get("width"), picture_entry.get("height"))
                own_split = split or files.folder_split(image)
                yield Page(
                    image, boxes[key], file, own_split, size, image_id=picture_entry["id"], category_ids=ids
                )
            else:
                self.missing(name, file)

    @classmethod
    def write(cls, folder: Path, pages: Sequence[Page]) -> None:
        objects = [
            {"image_id": index, "category_id": CLASSES.index(label) + 1, "bbox": [x1, y1, x2 - x1, y2 - y1]}
            for index, page in enumerate(pages, 1)
            for label, (x1, y1, x2, y2), *_ in page.boxes
        ]
        content = {
            "images": [
                {"id": index, "file_name": Path(page.image).name} for index, page in enumerate(pages, 1)
            ],
            "annotations": [entry | {"id": index} for index, entry in enumerate(objects, 1)],
            "categories": [{"id": index, "name": name} for index, name in enumerate(CLASSES, 1)],
        }
        (folder / "annotations.json").write_text(json.dumps(content))


def _looks_like_coco(start: str) -> bool:
    return not start.lstrip().startswith("[") and all(re.search(pattern, start) for pattern in _TELLING)


def _by_id(entries: list[Any], what: str, file: str) -> dict[str, dict[str, Any]]:
    found: dict[str, dict[str, Any]] = {}
    for position, raw in enumerate(entries, 1):
        where = f"{file}, entry {position} of {what}"
        entry = lower_keys(raw, where)
        if entry.get("id") is None:
            raise ZooError(f"{where}: it has no id. Add one.")
        if found.setdefault(identifier(entry["id"]), entry) != entry:
            raise ZooError(f"{where}: an earlier entry has the id {entry['id']} too. Give each its own.")
    return found


def _corners(entry: dict[str, Any], where: str) -> Corners:
    outline = entry.get("segmentation")
    if (
        not entry.get("bbox")
        and isinstance(outline, list)
        and all(isinstance(part, list) for part in outline)
    ):
        points = [number(value, "a value of segmentation", where) for part in outline for value in part]
        if len(points) >= 4:
            return around(points)
    return from_xywh(entry.get("bbox"), "bbox", where)
