"""LabelMe's JSON: one file an image."""

from collections.abc import Iterator
from pathlib import Path

from zoo import limits
from zoo.annotations.files import Files, file_start, json_holds, some_files
from zoo.annotations.records import Annotated, Shape
from zoo.annotations.source import AnnotatedSource
from zoo.annotations.values import lower_keys, stated_size
from zoo_trainer.errors import ZooError

LABELME_MARKERS = {".json": ('"shapes"', '"imagePath"')}


def _is_labelme(file: str) -> bool:
    return json_holds(file, r'"imagedata"\s*:', r'"shapes"\s*:\s*\[')


def looks_like_labelme(path: Path) -> bool:
    """Whether a file or folder seems to hold LabelMe's JSON, for `DataSource.recognises`."""
    return any(map(_is_labelme, some_files(path, ".json")))


def read_labelme(files: Files, source: AnnotatedSource) -> Iterator[Annotated]:
    """A shape's fields are its `points` and its `shape_type`."""
    for file in files.ending(".json"):
        if not _is_labelme(file) and file_start(file).lstrip().startswith(("{", "[")):
            source.ignore("JSON files that are not LabelMe's, ignored", files.relative(file))
            continue
        content, shapes = lower_keys(limits.read_json(file), file), []
        if not isinstance(content.get("shapes"), list):
            raise ZooError(f"{file} has no list of shapes, as LabelMe's files must. Save it again.")
        source.mark_used(file)
        for position, raw in enumerate(content["shapes"], 1):
            entry = lower_keys(raw, where := f"{file}, shape {position}")
            if entry.get("label") is None or not str(entry["label"]).strip():
                raise ZooError(f"{where}: it has no label. Give it one.")
            entry["shape_type"] = str(entry.get("shape_type") or "polygon").lower()
            shapes.append(Shape(str(entry["label"]), entry, where))
        split, stated = files.folder_split(file), str(content.get("imagepath") or Path(file).stem)
        # Images are often renamed together with their files, which still hold the old name.
        if image := files.find_image(Path(file).stem, file, split) or files.find_image(stated, file, split):
            size = stated_size(content.get("imagewidth"), content.get("imageheight"))
            yield Annotated(image, shapes, file, split or files.folder_split(image), size)
        else:
            source.missing(stated, file)
