"""The file that names the classes.

- `classes.txt`, `class_names.txt`, `labels.txt`: Lines such as `3 water`, or bare names for the values in
  order. Where that could mean from 0 or from 1, it is refused.
- `classes.csv`, `class_dict.csv`, `legend.xlsx`, Roboflow's `_classes.csv` in each split: The column `name`,
  with `value`, `colour` or `r`, `g` and `b`. Rows of one name are one class.
- `labelmap.txt`: CVAT's `water:0,128,255::`.
"""

import re
from collections.abc import Set
from dataclasses import dataclass, replace
from pathlib import Path

from zoo import ZooError, files, listing, tables
from zoo_segmentation.data.masks import colour_code, spelled

_STEMS = ("classes", "class_dict", "class_names", "labelmap", "legend")
_OTHER_STEMS = (*_STEMS, "_classes", "label_list")
_IMAGE_NAME = re.compile(r"\.(png|jpe?g|tiff?)\b", re.IGNORECASE)
_NAME = ("name", "class_name", "class_names", "class", "label")
_VALUE = ("value", "pixel_value", "id", "class_id", "index", "code")
_COLOUR = ("colour", "color", "color_rgb", "rgb", "hex")
_CHANNELS = (("r", "red"), ("g", "green"), ("b", "blue"))


@dataclass(frozen=True)
class Entry:
    """A class, with the codes that stand for it in masks. Several entries may share a name."""

    name: str
    value: int | None = None
    colour: int | None = None


def parse_code(text: str) -> int | None:
    """For `3`, `#ff8000` or `255,128,0`."""
    text = tables.whole_number(text.strip())
    if re.fullmatch(r"[-+]?\d{1,10}", text):
        return int(text)
    if re.fullmatch(r"#[0-9a-fA-F]{6}", text):
        return colour_code(*bytes.fromhex(text[1:]))
    parts = re.split(r"[,;\s]+", text.strip("()[] "))
    if len(parts) == 3 and all(part.isdecimal() and int(part) < 256 for part in parts):
        return colour_code(*map(int, parts))
    return None


def find_legends(folder: Path, revision: int) -> list[Path]:
    """The one in the folder itself; or else Roboflow's, of which each split has a copy."""
    _, folders, names = next(files.walk(folder))
    if len(found := _named(names, _STEMS)) > 1:
        raise ZooError(f"{folder} names its classes in several files: {listing(found)}. Keep one of them.")
    if revision > 1 and not found:
        names += [
            f"{child}/{name}"
            for child in filter(files.split_of, folders)
            for name in next(files.walk(folder / child))[2]
        ]
        # Under these names, a file may as well label the images.
        found = [
            name
            for name in _named(names, _OTHER_STEMS, {"labels.txt"})
            if not _IMAGE_NAME.search(files.peek(folder / name))
        ]
    return [folder / name for name in found]


def _named(names: list[str], stems: tuple[str, ...], more: Set[str] = frozenset()) -> list[str]:
    wanted = {stem + suffix for stem in stems for suffix in (".txt", *tables.SUFFIXES)} | more
    return [name for name in names if name.rpartition("/")[2].lower() in wanted]


def read_legend(path: Path) -> list[Entry]:
    rows = _read_lines(path) if path.suffix.lower() == ".txt" else _read_table(path)
    rows = [(line, replace(entry, name=" ".join(entry.name.split()))) for line, entry in rows]
    if not rows:
        raise ZooError(f"{path} names no class. Fill it in, or remove it.")
    owners: dict[int, str] = {}
    for line, entry in rows:
        if not entry.name:
            raise ZooError(f"{path}, line {line}: the class has no name. Give it one.")
        code = entry.colour if entry.value is None else entry.value
        if (code is None) != (rows[0][1].value is None and rows[0][1].colour is None):
            raise ZooError(f"{path}, line {line}: give a value or a colour for every class, or for none.")
        if code is not None and owners.setdefault(code, entry.name) != entry.name:
            raise ZooError(
                f"{path}, line {line}: {spelled(code)} is both {owners[code]} and {entry.name}. Keep one."
            )
    return [entry for _, entry in rows]


def _read_lines(path: Path) -> list[tuple[int, Entry]]:
    """A name on each line, or CVAT's `name:r,g,b::`."""
    rows = []
    for line, text in tables.read_lines(path):
        if with_colour := re.fullmatch(r"([^:#][^:]*):([\d, ]+):.*:.*", text):
            rows.append((line, Entry(with_colour[1].strip(), colour=_code(path, line, with_colour[2], True))))
        elif not text.startswith("#"):
            rows.append((line, Entry(text)))
    numbered = [re.fullmatch(r"(\d+)\s*[\s:,=]\s*(\S.*)", entry.name) for _, entry in rows]
    if all(numbered):  # `3 water`
        return [(line, Entry(m[2], int(m[1]))) for (line, _), m in zip(rows, numbered, strict=True) if m]
    return rows


def _read_table(path: Path) -> list[tuple[int, Entry]]:
    table = tables.read_table(path, expected=(*_NAME, *_VALUE, *_COLOUR, *sum(_CHANNELS, ())))
    name, value, colour = (table.find(*names) for names in (_NAME, _VALUE, _COLOUR))
    channels = [at for names in _CHANNELS if (at := table.find(*names)) is not None]
    if name is None or (value is None and colour is None and len(channels) < 3 and len(table.columns) > 1):
        raise ZooError(
            f"{path} has the columns {listing(table.columns, 10)}. It needs `name`, with `value`, `colour` "
            "or `r`, `g` and `b`."
        )
    rows = []
    for line, cells in table:
        shade = (
            " ".join(tables.whole_number(cells[at]) for at in channels) if colour is None else cells[colour]
        )
        number = None if value is None else _code(path, line, cells[value], False)
        rows.append(
            (line, Entry(cells[name], number, _code(path, line, shade, True) if shade.strip() else None))
        )
    return rows


def _code(path: Path, line: int, text: str, is_colour: bool) -> int:
    code = parse_code(text)
    if code is None or spelled(code).startswith("#") != is_colour:
        wanted = "a colour, such as #ff8000 or 255,128,0" if is_colour else "a whole number"
        raise ZooError(f"{path}, line {line}: '{text}' is not {wanted}. Correct it.")
    return code
