"""The exports of labelling tools, for tasks that take their boxes or their outlines."""

from zoo.annotations.coco import looks_like_coco, read_coco
from zoo.annotations.files import Files, file_start, file_starts, split_in, split_named, stem_key
from zoo.annotations.records import Annotated, Shape
from zoo.annotations.values import identifier, is_set, lower_keys, number, stated_size
from zoo.annotations.yolo import looks_like_yolo, read_yolo

__all__ = [
    "Annotated",
    "Files",
    "Shape",
    "file_start",
    "file_starts",
    "identifier",
    "is_set",
    "looks_like_coco",
    "looks_like_yolo",
    "lower_keys",
    "number",
    "read_coco",
    "read_yolo",
    "split_in",
    "split_named",
    "stated_size",
    "stem_key",
]
