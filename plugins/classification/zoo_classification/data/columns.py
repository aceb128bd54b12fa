"""Which of a table's columns hold the images, labels, groups and splits.

Unless its option is set, each is chosen so:

- `image_column`: the column of file names, or one named like `image`, `file_name`, `path` or `id`.
- `label_column`: `label`, `class`, `category`, `tags`, `target` or the like; else the only other column.
- `label_columns`: with no label column, the columns of 0 and 1: one for each class.
- `split_column`: `split`, `set`, `subset` or `is_valid`; else the table's name, or the image's folder. `none`
  turns it off.
- `group_column`: `group`, `patient`, `subject_id`, `video_id` or the like. An automatic split keeps a group
  on one side. `none` turns it off.
- `sheet`: the sheet whose header fits best.

A column is given by name, in any case and spacing, or by its number from 1.
"""

from dataclasses import dataclass
from itertools import islice

from zoo import ZooError, listing
from zoo.images import is_image_name
from zoo.tables import Table, column_key, parse_flag
from zoo_classification.data.layout import split_in
from zoo_classification.data.options import TableOptions

IMAGE_NAMES = (
    *("image", "image_path", "file_path", "path", "file_name", "file", "image_name", "image_file", "img"),
    *("img_path", "img_name", "fname", "photo", "picture", "image_id", "img_id", "id"),
)
LABEL_NAMES = (
    *("label", "labels", "class", "class_name", "label_name", "category", "classes", "categories", "tags"),
    *("target", "class_id", "label_id", "category_id"),
)
USUAL_NAMES = (*IMAGE_NAMES, *LABEL_NAMES)
GROUP_NAMES = ("group", "group_id", "patient", "patient_id", "subject_id", "lesion_id", "video_id")
SPLIT_NAMES = ("split", "set", "subset", "partition", "usage", "phase", "data_set")
_VALID_FLAGS = ("is_valid", "is_val")  # fastai's split column


@dataclass
class Columns:
    """Positions in a row."""

    image: int
    label: int | None
    one_hot: list[int]
    group: int | None
    split: int | None
    split_is_flag: bool

    @property
    def has_labels(self) -> bool:
        return self.label is not None or bool(self.one_hot)


def choose_columns(table: Table, options: TableOptions) -> Columns:
    head = [cells for _, cells in islice(table, 200)]
    image = _image_column(table, options.image_column, head)
    split = table.choose(options.split_column, *SPLIT_NAMES, *_VALID_FLAGS)
    is_flag = split is not None and split == table.find(*_VALID_FLAGS)
    if split is not None and not options.split_column and not is_flag:
        says_split = column_key(table.columns[split]) == "split" or any(split_in(row[split]) for row in head)
        split = split if says_split else None
    group = table.choose(options.group_column, *GROUP_NAMES)
    if options.label_columns:
        return Columns(image, None, list(map(table.require, options.label_columns)), group, split, is_flag)
    label = table.choose(options.label_column, *LABEL_NAMES)
    others = [at for at, name in enumerate(table.columns) if name and at not in (image, split, group)]
    flags = [at for at in others if _is_flag([row[at] for row in head])]
    if label is None and not options.label_column:
        if len(others) == 1 and others[0] != table.find(*IMAGE_NAMES[::-1]):
            label = others[0]
        elif not others and group is not None and not options.group_column:
            label, group = group, None
    if label == group:
        group = None
    one_hot = flags if label is None and table.header_line and len(flags) > max(1, len(others) / 2) else []
    return Columns(image, label, one_hot, group, split, is_flag)


def _image_column(table: Table, option: str, head: list[list[str]]) -> int:
    if option:
        return table.require(option)
    named = [at for name in IMAGE_NAMES if (at := table.find(name)) is not None]
    files = [
        at for at in range(len(table.columns)) if sum(is_image_name(row[at]) for row in head) > len(head) / 2
    ]
    for choice in ([at for at in named if at in files], files, named, [] if table.header_line else [0]):
        if choice:
            return choice[0]
    raise ZooError(
        f"{table.path}, line {table.header_line}: none of the columns {listing(table.columns, 20)} "
        "looks like file names. Name it with --set image_column=NAME."
    )


def _is_flag(cells: list[str]) -> bool:
    return any(cells) and sum(parse_flag(cell) is not None for cell in cells) > len(cells) / 2
