"""The label files that come with ImageNet's flat validation folder.

- `LOC_val_solution.csv`, `val_annotations.txt`: a name, a WordNet id and boxes.
- `imagenet_2012_validation_synset_labels.txt`: a WordNet id a line, in the images' order.
- `val.txt`, `val_map.txt`, `val.csv`: a name and a label; numbers count the sorted classes from 0.
- `ILSVRC2012_validation_ground_truth.txt`: numbers in the kit's own order, so it needs `meta.mat` or
  `map_clsloc.txt` beside it.
"""

import re
import struct
import zlib
from collections.abc import Callable, Iterator
from pathlib import Path

from zoo import DataSource, ZooError, limits, listing
from zoo.images import is_image_name
from zoo.tables import SUFFIXES, Row, read_lines, read_table, whole_number
from zoo_classification.data.columns import USUAL_NAMES, choose_columns
from zoo_classification.data.options import TableOptions
from zoo_classification.data.parts import in_order, is_number

_USUAL = (
    "LOC_val_solution.csv",
    "imagenet_2012_validation_synset_labels.txt",
    "val.txt",
    "val.csv",
    "val_labels.csv",
    "val_map.txt",
    "val_list.txt",
    "val_label",
    "val_labels.txt",
    "val_annotations.txt",
    "validation_data_label.txt",
    "ILSVRC2012_validation_ground_truth.txt",
    "ILSVRC2015_clsloc_validation_ground_truth.txt",
)
_WORDNET_ID = r"n\d{8}"


def find_label_file(folder: Path) -> Path | None:
    places = [folder, folder.parent, folder.parent / "meta", *sorted(folder.parent.glob("*devkit*/data"))]
    if folder.parent.name == "CLS-LOC":  # Kaggle's ILSVRC/Data/CLS-LOC/val
        places += [*folder.parents[2:4], folder.parents[2] / "devkit" / "data"]
    return next((place / name for name in _USUAL for place in places if (place / name).is_file()), None)


def read_flat_labels(
    file: Path, names: list[str], train_classes: list[str], source: DataSource
) -> dict[str, str]:
    """The label of each of `names` that has one. Numbers become `train_classes`, in their sorted order."""
    rows = _rows(file)
    if sum(len(cells) > 1 and bool(cells[1]) for _, cells in rows) > len(rows) / 2:
        labels = _by_name(file, rows, names, source.ignore)
    else:
        labels = _by_position(file, [(line, whole_number(cells[0])) for line, cells in rows], names)
    if not labels:
        raise ZooError(f"{file} labels none of the images, such as {names[0]}. Check --set val_labels.")
    for name in names:
        if name not in labels:
            source.ignore(f"images that {file.name} does not label, ignored", name)
    used = set(labels.values())
    if not all(map(is_number, used)) or all(map(is_number, train_classes or ["none"])):
        return labels
    if "ground_truth" in file.name.lower():
        classes = dict(enumerate(_devkit_order(file, source), 1))
    elif train_classes:
        classes = dict(enumerate(in_order(set(train_classes))))
    else:
        return labels
    if unknown := set(map(int, used)) - set(classes):
        raise ZooError(
            f"{file} has the label {max(unknown)}, but classes run from {min(classes)} to {max(classes)}. "
            "Use a label file that names the classes, such as LOC_val_solution.csv."
        )
    return {name: classes[int(label)] for name, label in labels.items()}


def _rows(file: Path) -> list[Row]:
    """Each row's image and label, or its label alone."""
    if file.suffix.lower() not in SUFFIXES:
        lines = ((line, text.replace('"', "")) for line, text in read_lines(file))
        return [(line, re.split(r"\s*[,;\t]\s*|\s+", text, maxsplit=1)) for line, text in lines]
    table = read_table(file, expected=USUAL_NAMES, is_data=lambda cells: any(map(is_image_name, cells)))
    columns = choose_columns(table, TableOptions())
    label = table.find("PredictionString") if columns.label is None else columns.label
    if label is None:
        raise ZooError(f"{file} has no column of labels, only {listing(table.columns)}. Name one `label`.")
    return [(line, [cells[columns.image], cells[label]]) for line, cells in table]


def _key(name: str) -> str:
    name = name.replace("\\", "/").rpartition("/")[2].lower()
    return name.rpartition(".")[0] if is_image_name(name) else name


def _by_name(
    file: Path, rows: list[Row], names: list[str], ignore: Callable[[str, str], None]
) -> dict[str, str]:
    images, labels = {_key(name): name for name in names}, dict[str, str]()
    for line, (image, *rest) in rows:
        label = whole_number("".join(rest).strip(",; \t"))
        if boxed := re.match(rf"{_WORDNET_ID}\b", label):  # boxes may follow the id
            label = boxed[0]
        if (name := images.get(_key(image))) and label:
            if labels.setdefault(name, label) != label:
                raise ZooError(f"{file}, line {line}: {image} has another label above. Keep one.")
        else:
            ignore("lines without an image or a label, ignored", f"{file.name}:{line} {image}")
    return {name: labels[name] for name in names if name in labels}


def _by_position(file: Path, rows: list[tuple[int, str]], names: list[str]) -> dict[str, str]:
    """One label a line. ImageNet's file names hold their line's number, so a part of the folder is enough."""
    numbers = [re.search(r"ILSVRC\d+_val_(\d{8})", name) for name in names]
    positions = [int(number[1]) - 1 for number in numbers if number]
    if len(positions) == len(names):
        for line, label in rows:
            if not re.fullmatch(rf"\d+|{_WORDNET_ID}", label):
                raise ZooError(f"{file}, line {line}: '{label}' is no class number or WordNet id. Remove it.")
        if min(positions) >= 0 and max(positions) < len(rows):
            return {name: rows[position][1] for name, position in zip(names, positions, strict=True)}
    if len(rows) != len(names):
        raise ZooError(
            f"{file} has {len(rows):,} labels for {len(names):,} images, so they cannot be paired in order. "
            "Start each line with its image's name."
        )
    return {name: label for name, (_, label) in zip(names, rows, strict=True)}


def _devkit_order(file: Path, source: DataSource) -> list[str]:
    """The development kit numbers classes from 1 in an order of its own, not that of the sorted ids."""
    for name in ("map_clsloc.txt", "meta.mat"):
        if (path := file.with_name(name)).is_file():
            pieces = _matlab_variables(path) if name == "meta.mat" else [limits.read_bytes(path)]
            # MATLAB stores two bytes for a character.
            if ids := re.findall(_WORDNET_ID.encode(), b"".join(pieces).replace(b"\0", b"")):
                source.mark_used(path)
                return [each.decode() for each in ids]
    raise ZooError(
        f"{file} numbers the classes in the development kit's own order. Put the kit's meta.mat or "
        "map_clsloc.txt beside it, or name another label file with --set val_labels=FILE."
    )


def _matlab_variables(path: Path) -> Iterator[bytes]:
    """The raw variables of a version 5 file. The ids stand in them in order, so nothing more is parsed."""
    data, at = limits.read_bytes(path), 128
    try:
        while at < len(data):
            kind, size = struct.unpack_from("<II", data, at)
            body, at = data[at + 8 : at + 8 + size], at + 8 + size
            yield zlib.decompressobj().decompress(body, limits.CONFIG_BYTES.value) if kind == 15 else body
    except (struct.error, zlib.error) as error:
        raise ZooError(f"{path} is damaged: {error}. Unpack the development kit again.") from error
