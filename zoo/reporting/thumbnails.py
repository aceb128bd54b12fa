"""Small pictures of the worst mistakes, kept in the run so that its page outlives the data.

They are made where a metric's details have `mistakes`: rows of `input` (the sample's name), `true`, `label`
and `score`. The picture is the raw sample's first item, or its file.
"""

import base64
import io
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path
from typing import TYPE_CHECKING, Any

from zoo_trainer.contract.split import Split
from zoo_trainer.errors import ZooError
from zoo_trainer.storage.files import DamagedFile, read_json, write_errors, write_json
from zoo_trainer.storage.run_folder import RunFolder

if TYPE_CHECKING:
    from PIL.Image import Image

GALLERIES = ("mistakes", "misses", "false_alarms")  # among a metric's details
MOST_PICTURES = 48  # of each
_SIDE = 160
_CONTEXT = 0.6  # of a box's side, around it
_COLOURS = {"box": (0, 230, 90), "found_box": (255, 120, 0)}

Row = dict[str, Any]


def read_thumbnails(folder: RunFolder) -> dict[str, str]:
    """JPEG files in base64, by `key_of` their row."""
    return _stored(_file(folder), "thumbnails", dict)


def read_suspects(folder: RunFolder) -> tuple[list[Row], dict[str, str]]:
    """What the last `zoo data check` found, and the pictures."""
    file = folder.samples / "suspects.json"
    return named_rows(_stored(file, "suspects", list)), _stored(file, "thumbnails", dict)


def named_rows(rows: Any) -> list[Row]:
    """The rows, if each names its sample."""
    named = isinstance(rows, list) and all(
        isinstance(r, dict) and isinstance(r.get("input"), str) for r in rows
    )
    return list(rows) if named else []


def key_of(row: Row) -> str:
    return " ".join([row["input"], *(f"{key} {row[key]}" for key in _COLOURS if key in row)])


def store_thumbnails(folder: RunFolder, details: Mapping[str, Any], split: Split) -> None:
    """Only the samples that are new among the mistakes are read."""
    rows = [row for name in GALLERIES for row in named_rows(details.get(name))[:MOST_PICTURES]]
    stored = read_thumbnails(folder)
    kept = {key: stored[key] for key in map(key_of, rows) if key in stored}
    kept |= _pictures([row for row in rows if key_of(row) not in kept], split)
    if kept != stored:
        write_json(_file(folder), {"thumbnails": kept})


def store_suspects(folder: RunFolder, suspects: list[Row], split: Split) -> None:
    first = suspects[:MOST_PICTURES]
    with write_errors(folder.samples):
        folder.samples.mkdir(exist_ok=True)
    write_json(folder.samples / "suspects.json", {"suspects": first, "thumbnails": _pictures(first, split)})


def _stored(file: Path, key: str, kind: type) -> Any:
    try:
        stored = read_json(file).get(key)
    except DamagedFile:
        return kind()
    return stored if isinstance(stored, kind) else kind()


def _file(folder: RunFolder) -> Path:
    return folder.samples / "thumbnails.json"


def _pictures(rows: list[Row], split: Split) -> dict[str, str]:
    places: dict[str, list[int]] = {row["input"]: [] for row in rows}
    for index in range(len(split.samples)) if rows else ():
        places.get(split.name_of(index), []).append(index)
    pictures = {}
    # Two sources may use one name, and no picture is better than the wrong one.
    for name, index in ((name, found[0]) for name, found in places.items() if len(found) == 1):
        own = [row for row in rows if row["input"] == name]
        with suppress(ZooError, OSError):  # it is no picture, or cannot be read any more
            whole = _picture(split, index, in_full=any(key_of(row) != name for row in own))
            for row in own:
                picture, file = _around_boxes(whole, row), io.BytesIO()
                picture.thumbnail((_SIDE, _SIDE))
                picture.save(file, "JPEG", quality=85)
                pictures[key_of(row)] = base64.b64encode(file.getvalue()).decode()
    return pictures


def _picture(split: Split, index: int, in_full: bool) -> "Image":
    from zoo import images
    from zoo.images.reading import read_preview

    sample = split.samples[index]
    if callable(getattr(sample, "report_picture", None)):
        return sample.report_picture()
    source = sample[0] if isinstance(sample, tuple | list) else sample
    if hasattr(source, "detach") and source.ndim == 3 and len(source) in (1, 3):
        low, high = source.float().aminmax()  # a torch Dataset has normalised it in its own way
        source = images.to_image((source - low) / (high - low))
    if not isinstance(source, images.Source):
        source = split.files[index] if split.files is not None else None
    return read_preview(source, 0 if in_full else _SIDE)


def _around_boxes(picture: "Image", row: Row) -> "Image":
    """A square cut-out with the row's boxes; all of the picture if it has none."""
    from PIL import ImageDraw

    if not (boxes := {colour: row[key] for key, colour in _COLOURS.items() if key in row}):
        return picture.copy()
    xs, ys = ([value for box in boxes.values() for value in box[axis::2]] for axis in (0, 1))
    side = round(max((1 + 2 * _CONTEXT) * max(max(xs) - min(xs), max(ys) - min(ys)), 48))
    width, height = min(side, picture.width), min(side, picture.height)
    left = round(min(max((min(xs) + max(xs) - width) / 2, 0), picture.width - width))
    top = round(min(max((min(ys) + max(ys) - height) / 2, 0), picture.height - height))
    scale = _SIDE / max(width, height)
    size = max(round(width * scale), 1), max(round(height * scale), 1)
    part = picture.resize(size, box=(left, top, left + width, top + height))
    for colour, box in boxes.items():
        corners = [(value - start) * scale for value, start in zip(box, (left, top) * 2, strict=True)]
        ImageDraw.Draw(part).rectangle(corners, outline=colour, width=2)
    return part
