"""The rows of a text list or a table, before their videos are found and their labels are split.

A table's `start` and `end` are in seconds or as `1:23.5`. `start_frame` and `end_frame` are both included: a
video's frames count from 0, and a folder's are the numbers in their names.

Numbers as labels are named by `classInd.txt`, `classes.txt` or `class_names`, or else by their clips' folders
where those match one to one. A list without labels takes the folders' names, and `-1` is no label.
"""

import math
import os
import re
from collections.abc import Callable
from dataclasses import dataclass, replace
from pathlib import Path

from zoo import ZooError, listing
from zoo.files import split_of
from zoo.tables import SUFFIXES, Table, column_key, parse_flag, read_lines, read_table, whole_number
from zoo.video import is_video_name
from zoo_action.clips.footage import WHOLE, Span
from zoo_action.data import ListOptions

VIDEO_COLUMNS = (
    *("org_video", "video_path", "video_file", "path", "file_path", "file_name", "file", "video"),
    *("video_name", "clip", "clip_path", "clip_name", "frame_dir", "folder", "youtube_id", "video_id"),
    *("name", "id"),
)
_LABEL_COLUMNS = (
    *("label", "labels", "class", "classes", "class_name", "action", "actions", "category"),
    *("tag", "tags", "target", "label_id", "class_id"),
)
_GROUP_COLUMNS = ("group", "subject", "person", "participant", "signer", "video_id", "youtube_id")
_SPAN_COLUMNS = {
    "first": ("start_frm", "start_frame", "first_frame"),
    "last": ("end_frm", "end_frame", "stop_frame", "last_frame"),
    "start": ("start_time", "start", "start_seconds", "start_timestamp"),
    "end": ("end_time", "end", "stop", "stop_time", "end_seconds", "stop_timestamp"),
}
_BEFORE_LABELS = {"labels": 0, "count": 1, "range": 2}


@dataclass(slots=True)
class Row:
    place: str  # the file and the line, for messages
    names: tuple[str, ...]  # what the video may be called, the likeliest first
    label: str | tuple[str, ...] | None  # a cell, labels that are split already, or None without a column
    span: Span = WHOLE
    split: str = ""
    group: str = ""


def text_rows(path: Path, options: ListOptions, is_folder: Callable[[str], bool]) -> list[Row]:
    """Lines of a path, perhaps a frame count or a first and a last frame, and labels."""
    lines = [
        (f"{path}, line {n}", *_fields(text)) for n, text in read_lines(path) if not text.startswith("#")
    ]
    form: str = options.list_format
    if form == "auto":
        form = _format_of(path, [rest for _, _, rest in lines], bool(lines) and is_folder(lines[0][1]))
    rows, skipped = [], _BEFORE_LABELS[form]
    for place, name, rest in lines:
        if len(rest) < skipped or not all(field.isdecimal() for field in rest[:skipped]):
            wanted = "a frame count" if form == "count" else "a first and a last frame"
            raise ZooError(f"{place}: {wanted} should follow the path. Mend the line, or set list_format.")
        span = _span(place, first=int(rest[0]), last=int(rest[1])) if form == "range" else WHOLE
        labels = rest[skipped:]
        numbers = len(labels) > 1 and all(label.isdecimal() for label in labels)
        rows.append(Row(place, (name,), tuple(labels) if numbers else " ".join(labels) or None, span))
    return rows


def _fields(text: str) -> tuple[str, list[str]]:
    """A path may hold spaces: it ends with a video's suffix, at a tab or a comma, or before the numbers."""
    ends = [
        gap.start()
        for gap in re.finditer(r"[\s,;]+|$", text)
        if is_video_name(text[: gap.start()].rstrip('"'))
    ]
    gap = re.search(r"\t|(\s+-?\d+(\.0)?)+$", text) or re.search(r"[\s,;]|$", text)
    assert gap is not None
    end = ends[0] if ends else gap.start()
    return text[:end].strip(' ",;'), [whole_number(field) for field in text[end:].lstrip(" \t,;").split()]


def _format_of(path: Path, rests: list[list[str]], of_folders: bool) -> str:
    numbered = [rest for rest in rests if len(rest) > 1 and rest[0].isdecimal()]
    if not numbered:
        return "labels"
    if of_folders:
        ranges = [r for r in numbered if len(r) > 2 and r[1].isdecimal() and int(r[0]) <= int(r[1])]
        return "range" if 2 * len(ranges) > len(numbered) else "count"
    if len({len(rest) for rest in rests}) > 1 and all(field.isdecimal() for r in numbered for field in r):
        return "labels"
    raise ZooError(
        f"{path}: '{' '.join(numbered[0])}' after a video could be labels, a frame count and a label, or "
        "a first frame, a last frame and a label. Say which: --set list_format=labels, count or range."
    )


def open_table(path: Path, sheet: str = "") -> Table | None:
    """None for a text list, whatever its suffix: lists with spaces are often called .csv."""
    if path.suffix.lower() not in SUFFIXES:
        return None
    expected = (*VIDEO_COLUMNS, *_LABEL_COLUMNS)
    table = read_table(path, expected=expected, is_data=lambda c: _names_a_clip(path, c), sheet=sheet)
    is_text = path.suffix.lower() in (".csv", ".tsv") and len(table.columns) == 1
    return None if is_text and table.find(*VIDEO_COLUMNS) is None else table


def _names_a_clip(table: Path, cells: list[str]) -> bool:
    return any(map(is_video_name, cells)) or ("/" in cells[0] and os.path.isdir(table.parent / cells[0]))


def table_rows(table: Table, options: ListOptions, needs_labels: bool) -> list[Row]:
    video = table.choose(options.video_column, *VIDEO_COLUMNS)
    label = table.choose(options.label_column, *_LABEL_COLUMNS)
    if not table.header_line and len(table.columns) == 2:
        video = int(is_video_name(next(iter(table))[1][1])) if video is None else video
        label = 1 - video if label is None else label
    if video is None:
        raise _unknown_column(table, "videos", "video_column")
    flags = {name: table.require(name) for name in options.label_columns}
    spans = {field: at for field, names in _SPAN_COLUMNS.items() if (at := table.find(*names)) is not None}
    split = table.choose(options.split_column, "split", "subset", "set")
    group = table.choose(options.group_column, *_GROUP_COLUMNS)
    cut = [at for at in (table.find("time_start"), table.find("time_end")) if at is not None]
    spans |= dict(zip(("start", "end"), cut, strict=True)) if len(cut) == 2 else {}
    is_kinetics = column_key(table.columns[video]) == "youtubeid"
    unread = set(range(len(table.columns))) - {video, split, group, *spans.values()}
    if label is None and not flags and unread and needs_labels:
        raise _unknown_column(table, "labels", "label_column")

    rows = []
    for line, cells in table:
        place, names = f"{table.path}, line {line}", [cells[video]]
        if is_kinetics:  # its times tell where a clip was cut from, and are part of the clip's name
            names.insert(0, "_".join([cells[video], *(cells[at].zfill(6) for at in cut)]))
        labels = tuple(name for name, at in flags.items() if _flag(cells[at], place, name))
        bounds = {field: _number(cells[at], place, field) for field, at in spans.items() if cells[at]}
        row = Row(place, tuple(names), labels if flags else None if label is None else cells[label])
        row.span, row.group = _span(place, **bounds), "" if group is None else cells[group]
        if is_kinetics and cut:
            row.span = replace(row.span, may_be_cut=True)
        row.split = "" if split is None or not cells[video] else _split(cells[split], place)
        rows.append(row)
    return rows


def _unknown_column(table: Table, what: str, option: str) -> ZooError:
    return ZooError(
        f"Cannot tell which column of {table.path} holds the {what}; it has {listing(table.columns, 20)}. "
        f"Name it with --set {option}=NAME{', or columns of 0 and 1 in label_columns' * (what == 'labels')}."
    )


def _split(cell: str, place: str) -> str:
    if split := split_of(cell, also=("dev", "validate")):
        return split
    raise ZooError(
        f"{place}: the split '{cell}' is not train, val or test. Mend it, or --set split_column=none."
    )


def _flag(cell: str, place: str, name: str) -> bool:
    if (flag := parse_flag(cell)) is None:
        raise ZooError(f"{place}: {name} is '{cell}'. A column in label_columns holds 0 or 1.")
    return flag


def _number(cell: str, place: str, field: str) -> float:
    if field in ("first", "last"):
        if not cell.isdecimal():
            raise ZooError(f"{place}: '{cell}' is no frame number. Write a whole number, from 0.")
        return int(cell)
    if not re.fullmatch(
        r"(\d+:){0,2}(\d+|\d*\.\d+([eE][+-]?\d\d?)?|\d+,(\d\d?|\d{4,}))|(\d+:){1,2}\d+,\d+|0,\d+", cell
    ):
        raise ZooError(f"{place}: '{cell}' is no time. Write seconds, as 83.5, or 1:23.5.")
    return sum(float(part) * 60**at for at, part in enumerate(cell.replace(",", ".").split(":")[::-1]))


def _span(
    place: str, first: float = 0, last: float = math.inf, start: float = 0, end: float = math.inf
) -> Span:
    if first > last or start >= end:
        raise ZooError(f"{place}: the clip ends before it begins. Correct its start and end.")
    return Span(first, last, start, end)
