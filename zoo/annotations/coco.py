"""COCO JSON."""

from collections import Counter
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from zoo import limits
from zoo.annotations.files import Files, file_start, json_holds, some_files
from zoo.annotations.records import Annotated, Shape
from zoo.annotations.source import AnnotatedSource
from zoo.annotations.values import identifier, lower_keys, stated_size
from zoo_trainer.errors import ZooError

_LISTS = ("images", "annotations", "categories")
COCO_MARKERS = {".json": tuple(f'"{key}"' for key in _LISTS)}
_OPENING = r'"(info|licenses|categories|images|annotations)"\s*:'
_TELLING = (r'"(images|annotations)"\s*:\s*\[', r'"(file_?name|coco_url|bbox|segmentation|categories)"\s*:')


def looks_like_coco(path: Path) -> bool:
    """Whether a file or folder seems to hold COCO's JSON, for `DataSource.recognises`."""
    return any(json_holds(file, _OPENING, *_TELLING) for file in some_files(path, ".json"))


def read_coco(files: Files, source: AnnotatedSource) -> Iterator[Annotated]:
    """A shape's fields are those of its annotation."""
    found = files.ending(".json")
    # COCO's own download has captions and key points for the same images.
    chosen = {file for file in found if Path(file).name.lower().startswith("instances")} or set(found)
    opening = _OPENING if source.data_revision > 1 else "(?!)"
    for file in found:
        if file in chosen and json_holds(file, opening, *_TELLING):
            yield from _read_file(file, files, source)
        elif file in chosen and not file_start(file).lstrip().startswith(("{", "[")):
            limits.read_json(file)  # an empty or damaged file may have been a split
        else:
            source.ignore("JSON files that are not COCO's boxes, ignored", files.relative(file))


def _read_file(file: str, files: Files, source: AnnotatedSource) -> Iterator[Annotated]:
    content = lower_keys(limits.read_json(file), file)
    if absent := [key for key in _LISTS if not isinstance(content.get(key), list)]:
        if len(files.ending(".json")) == 1:
            raise ZooError(f"{file} has no list of {absent[0]}, as COCO JSON must. Export it again.")
        source.ignore(f"JSON files with no list of {absent[0]}, ignored", files.relative(file))
        return
    pictures, categories = (_by_id(content[key], key, file) for key in ("images", "categories"))
    names = {key: identifier(category.get("name") or key) for key, category in categories.items()}
    for key in (key for key, category in categories.items() if not category.get("name")):
        source.ignore("categories with no name, called by their id", f"{key} in {files.relative(file)}")

    shapes: dict[str, list[Shape]] = {key: [] for key in pictures}
    uses: Counter[str] = Counter()
    for position, raw in enumerate(content["annotations"], 1):
        where = f"{file}, annotation {position}"
        entry = lower_keys(raw, where)
        picture, category = identifier(entry.get("image_id")), identifier(entry.get("category_id"))
        if category not in names:
            raise ZooError(f"{where}: its category_id {category} is not among the categories. Add it there.")
        if picture not in shapes:
            source.ignore(
                "boxes whose image_id is not listed, dropped", f"{picture} in {files.relative(file)}"
            )
            continue
        shapes[picture].append(Shape(names[category], entry, where))
        uses[category] += 1

    # Roboflow adds an unused category as the parent of the others, often under the name of one of them.
    parents = {category.get("supercategory") for key, category in categories.items() if uses[key]}
    real = [key for key in categories if uses[key] or not (key == "0" and names[key] in parents)]
    ids = {names[key]: categories[key]["id"] for key in sorted(real, key=lambda key: uses[key])}
    source.declared += ids
    source.mark_used(file)
    split = files.split_of(file)
    for key, picture_entry in pictures.items():
        name = (
            picture_entry.get("file_name") or picture_entry.get("filename") or picture_entry.get("coco_url")
        )
        if not isinstance(name, str):
            raise ZooError(f"{file}: the image with id {key} has no file_name. Add it.")
        if image := files.find_image(name, file, split):
            size = stated_size(picture_entry.get("width"), picture_entry.get("height"))
            own_split = split or files.folder_split(image)
            yield Annotated(
                image, shapes[key], file, own_split, size, image_id=picture_entry["id"], category_ids=ids
            )
        else:
            source.missing(name, file)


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
