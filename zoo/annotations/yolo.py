"""YOLO text files, with Ultralytics' YAML or with Darknet's and labelImg's list of classes."""

import os
import re
from collections.abc import Iterator
from pathlib import Path, PurePosixPath
from typing import Any

import yaml

from zoo import limits
from zoo.annotations.files import Files, file_start, file_starts, split_named
from zoo.annotations.records import Annotated, Shape
from zoo.annotations.side_files import CLASS_LIST, OTHER_CLASS_LIST, names_in_list
from zoo.annotations.source import AnnotatedSource
from zoo.annotations.values import lower_keys, number
from zoo.tables import read_lines
from zoo_trainer.errors import ZooError, listing

_ROW = re.compile(r"\s*\d+(\.0*)?([ \t,]+[-+.\de]+){4}")
_NAMES_KEY = re.compile(r"""(^|[{,])\s*["']?names["']?\s*:""", re.MULTILINE)
YOLO_MARKERS = {".txt": (), ".yaml": ("names",), ".yml": ("names",)}


def looks_like_yolo(path: Path) -> bool:
    """Whether a file or folder seems to hold YOLO's labels, for `DataSource.recognises`."""
    if any(map(_NAMES_KEY.search, file_starts(path, ".yaml", ".yml"))):
        return True
    return path.is_dir() and any(map(_ROW.match, file_starts(path, ".txt")))


def read_yolo(files: Files, source: AnnotatedSource) -> Iterator[Annotated]:
    """A shape's fields are the `values` after its class, and whether the YAML declares `key_points`."""
    file, config = _read_yaml(files)
    names = _names_in_yaml(config, file) if file else {}
    listed = _listed_images(config, file, files, source)
    class_lists = {} if file else _read_class_lists(files, source.data_revision)
    for each in [file] if file else class_lists:
        source.mark_used(each)
    source.declared += [name for table in (names, *class_lists.values()) for name in table.values()]
    if not source.declared:
        source.ignore("no YAML or classes.txt names the classes, so they go by number", Path(files.root).name)

    labelled, located = set(), {split for splits in listed.values() for split in splits}
    for text in files.ending(".txt"):
        if CLASS_LIST.search(text) or text in class_lists:
            continue
        split = files.folder_split(text)
        image = files.find_image(Path(text).stem, text, split)
        if not image:
            if _ROW.match(file_start(text)):
                source.missing(Path(text).stem, text)
            continue
        labelled.add(image)
        source.mark_used(text)
        table = names or _nearest(class_lists, text)
        shapes = [
            _read_row(line, f"{text}, line {line_number}", table, "kpt_shape" in config)
            for line_number, line in read_lines(text)
            if not line.startswith("#")
        ]
        own_split = split or files.folder_split(image)
        # Folder names stand in for a split whose path in the YAML leads nowhere.
        if listed and image not in listed and own_split in ("", *located):
            source.leave_unlisted(image)
            continue
        for name in listed.get(image) or [own_split]:
            yield Annotated(image, shapes, text, name)
    # By YOLO's convention, a listed image with no text file shows only background.
    for image, splits in listed.items():
        if image not in labelled:
            yield from (Annotated(image, [], image, name) for name in splits)


def _read_row(line: str, where: str, names: dict[int, str], has_key_points: bool) -> Shape:
    cells = line.partition("#")[0].split()
    cells = [cell.rstrip(",") for cell in cells] if len(cells) > 1 else cells[0].split(",")
    index, *values = (number(cell, "a value", where) for cell in cells)
    if not index.is_integer() or index < 0 or (names and index not in names):
        known = f"the classes are numbered {listing(names, 8)}" if names else "classes count from 0"
        raise ZooError(f"{where}: the class is {index:g}, but {known}. Mend the line or the list of names.")
    fields = {"values": values, "key_points": has_key_points}
    return Shape(names.get(int(index), str(int(index))), fields, where)


def _listed_images(
    config: dict[str, Any], file: str, files: Files, source: AnnotatedSource
) -> dict[str, list[str]]:
    """The splits of each image that the YAML's folders and lists, or else Darknet's lists, name."""
    places: list[tuple[str, str]] = []
    for key, value in config.items():
        for entry in (value if isinstance(value, list) else [value]) if split_named(key) else []:
            if not isinstance(entry, str) or entry.strip().lower() in ("", "~", "null"):
                continue
            if place := _locate(entry, config.get("path"), Path(file).parent):
                places.append((split_named(key), place))
            else:  # Roboflow names all three, whichever exist
                source.ignore(f"paths in {files.relative(file)} that do not exist", entry)
    if not places:
        lists = (text for text in files.ending(".txt") if split_named(Path(text).stem))
        places = [
            (split_named(Path(t).stem), t)
            for t in lists
            if file_start(t).strip() and not _ROW.match(file_start(t))
        ]

    listed: dict[str, list[str]] = {}
    for split, place in places:
        for image in _images_of(place, split, files, source):
            if split not in listed.setdefault(image, []):
                listed[image].append(split)
    return listed


def _images_of(place: str, split: str, files: Files, source: AnnotatedSource) -> Iterator[str]:
    is_folder = os.path.isdir(place)
    top = place if is_folder else os.path.dirname(place)
    above, found, below = f"{top}/".rpartition("/images/")
    for folder in (top, f"{above}/labels/{below}" if found else top):
        if not f"{folder}/".startswith(f"{files.root}/") and os.path.isdir(folder):
            files.add(folder)
    if is_folder:
        yield from (image for image in files.images if image.startswith(f"{place}/"))
        return
    source.mark_used(place)
    for _, line in read_lines(place):
        if image := files.find_image(line, place, split):
            yield image
        else:
            source.missing(line, place)


def _read_yaml(files: Files) -> tuple[str, dict[str, Any]]:
    found = [file for file in files.ending(".yaml", ".yml") if _NAMES_KEY.search(file_start(file))]
    if not found:
        return "", {}
    if len(found) > 1:
        raise ZooError(
            f"Several YAML files name classes: {listing(map(files.relative, found))}. "
            "Give --data the one to use, or each as its own --data."
        )
    try:
        # Everything stays text, or a class called `no` or `010` would not.
        config = yaml.load(limits.read_text(found[0], "config"), yaml.BaseLoader)
    except (yaml.YAMLError, RecursionError) as error:
        raise ZooError(f"{found[0]} is not valid YAML: {' '.join(str(error).split())}. Mend it.") from error
    limits.check_nesting(config, found[0])
    return found[0], lower_keys(config if isinstance(config, dict) else "a list or text", found[0])


def _names_in_yaml(config: dict[str, Any], file: str) -> dict[int, str]:
    names = config.get("names")
    pairs = list(
        names.items() if isinstance(names, dict) else enumerate(names) if isinstance(names, list) else []
    )
    if not pairs or not all(
        str(key).isdecimal() and isinstance(name, str) and name.strip() for key, name in pairs
    ):
        raise ZooError(f"{file}: `names` must list the classes, as [cat, dog] or as `0: cat`. Mend it.")
    return {int(key): name for key, name in pairs}


def _read_class_lists(files: Files, revision: int) -> dict[str, dict[int, str]]:
    found = [file for file in files.others if CLASS_LIST.search(file)]
    if revision > 1 and not found:
        found = [file for file in files.others if OTHER_CLASS_LIST.search(file)]
    return {file: names_in_list(file, may_be_numbered=revision > 1) for file in found}


def _nearest(class_lists: dict[str, dict[int, str]], text: str) -> dict[int, str]:
    """labelImg writes a list into each folder, and their orders may differ."""

    def closeness(file: str) -> tuple[int, int]:
        return len(os.path.commonpath([file, text])), -file.count("/")

    return class_lists[max(class_lists, key=closeness)] if class_lists else {}


def _locate(entry: str, base: Any, folder: Path) -> str | None:
    """Where a YAML in `folder` means by `entry`. Its paths were often written for another place."""
    path = PurePosixPath(entry.strip().replace("\\", "/"))
    inner = [part for part in path.parts if part not in ("..", "/")]
    candidates = [
        folder.joinpath(*inner),
        folder / (base if isinstance(base, str) else "") / path,
        folder / path,
    ]
    if path.is_absolute() or ":" in entry or len(inner) > 2:
        candidates += [folder.joinpath(*inner[start:]) for start in range(1, len(inner) - 1)]
    return next((Path(os.path.abspath(each)).as_posix() for each in candidates if os.path.exists(each)), None)
