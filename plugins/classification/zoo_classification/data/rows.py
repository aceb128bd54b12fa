"""What lists and tables share: rows that name an image and its label.

A path may have backslashes or another letter case, come from another machine, or lack its folder, suffix or
leading zeros, as long as one file fits it. A row is left out and counted if its image is missing, if it is
repeated, or if its label is empty, `NA`, `NaN`, `NULL` or `#N/A`. Among other codes of two capitals, `NA` is
a class. An unknown split, or two rows that disagree, is an error with the line.
"""

import logging
import os
import posixpath
from collections import Counter
from collections.abc import Iterator
from functools import cached_property
from pathlib import Path
from typing import NamedTuple

import numpy as np

from zoo import PackedStrings, ZooError, listing
from zoo.files import find_files
from zoo.images import SUFFIXES
from zoo.labels import choose_separator, flag_vectors, missing_labels, split_cell
from zoo_classification.data.layout import SPLITS, holds_images, option_path
from zoo_classification.data.locating import ListedImages, folder_split
from zoo_classification.data.numbers import are_real, value_of
from zoo_classification.data.parts import Labels, Part
from zoo_classification.data.source import LabelledImageSource

logger = logging.getLogger("zoo")
# These hold rows, beside the images.
SIDE_FOLDERS = ("annotations", "labels", "lists", "meta", "metadata", "splits")
_MANY_CLASSES = 20


class Row(NamedTuple):
    file: Path
    line: int
    image: str
    label: str | tuple[str, ...]  # a cell, or the one-hot columns that are set
    split: str = ""
    group: str = ""

    @property
    def place(self) -> str:
        return f"{self.file.name}:{self.line} {self.image}"


class RowSource(LabelledImageSource):
    plural_labels = False  # whether the label column's name hints at several a row

    def rows(self) -> Iterator[Row]:
        raise NotImplementedError

    @cached_property
    def locator(self) -> ListedImages:
        root = self.folder
        if self.options.image_root:
            root = option_path(self.options.image_root, "image_root", root)
        elif root.name.lower() in SIDE_FOLDERS and not holds_images(root):
            root = root.parent
        return ListedImages(root, whole=self.path.is_dir())

    def index(self) -> dict[str, Part]:
        rows = self._located_rows()
        self._note_unlisted(rows)
        rows = self._with_plain_labels(rows) if self.data_revision > 1 else rows
        self._note_spellings(rows)
        by_split = self._by_split(rows)
        separator = "" if self._holds_numbers(rows) else self._separator(rows)
        several = bool(separator) or (self.options.merge_rows and not self.has_numbers)
        several |= any(isinstance(row.label, tuple) and len(row.label) > 1 for row in rows)
        parts = {split: self._part(found, separator, several) for split, found in by_split.items()}
        parts = {split: part for split, part in parts.items() if len(part.names)}
        if not any(part.labels.vocabulary for part in parts.values()):
            raise ZooError(f"{rows[0].file} gives no image a label. Add one after each image's name.")
        return parts

    def _located_rows(self) -> list[Row]:
        """The rows whose image exists, with `image` as its path from the root."""
        located, missing = [], []
        folders: dict[Path, str] = {}
        for row in self.rows():
            if row.file not in folders:  # train/labels.csv names the images beside it
                self.mark_used(row.file)
                inside = row.file.parent != self.locator.root and row.file.is_relative_to(self.locator.root)
                folders[row.file] = row.file.parent.name if inside else ""
            hint = folders[row.file] or (row.label if isinstance(row.label, str) else "")
            try:
                name = self.locator.locate(row.image, row.split, hint)
            except ZooError as error:
                raise ZooError(f"{row.file}, line {row.line}: {error}") from error
            if name is None:
                missing.append(row)
                self.ignore("rows whose image is not found, ignored", row.place)
            else:
                located.append(row if name == row.image else row._replace(image=name))
        if not located and not missing:
            raise ZooError(f"{self.path} lists no images. Check the file, or export it again.")
        if not located:
            row = missing[len(missing) // 2]
            raise ZooError(
                f"{row.file}, line {row.line}: '{row.image}' is not in {self.locator.root}, nor is any other "
                "image that is listed. Name the images' folder with --set image_root=FOLDER."
            )
        return located

    def _note_unlisted(self, rows: list[Row]) -> None:
        listed, root = {row.image for row in rows}, self.locator.root
        if self.path.is_dir():
            names = self.locator.names
            self.left_out += self.locator.left_out
        else:  # a table may lie among unrelated things, so only the folder of its images is searched
            outside = any(name.startswith("../") or os.path.isabs(name) for name in listed)
            ends = [] if outside else [posixpath.dirname(name) for name in (min(listed), max(listed))]
            shared = posixpath.commonpath(ends or [""])
            found = [] if outside else find_files(root / shared, SUFFIXES)
            names = [f"{shared}/{name}".lstrip("/") for name in found]
        for name in names:
            if name not in listed:
                self.ignore("images that no row lists, ignored", name)

    def _with_plain_labels(self, rows: list[Row]) -> list[Row]:
        """Without the rows whose label stands for none, and with `1,0,1` as the classes 0 and 2."""
        cells = {row.label for row in rows if isinstance(row.label, str) and row.label}
        missing = missing_labels(cells)
        may_be_flags = self.options.label_separator == "auto" and self.options.labels != "numbers"
        if vectors := flag_vectors(cells - missing) if may_be_flags else {}:
            logger.info("Each label has a 0 or a 1 for each class. If not: --set label_separator=none")
        for row in (row for row in rows if row.label in missing):
            self.ignore("rows without a label, ignored", f"{row.place} ({row.label})")
        if not (kept := [row for row in rows if row.label not in missing]):
            raise ZooError(f"Every label in {rows[0].file} is {listing(sorted(missing))}. Fill them in.")
        return [row._replace(label=vectors.get(str(row.label), ())) for row in kept] if vectors else kept

    def _note_spellings(self, rows: list[Row]) -> None:
        """`a` and `A` may well be two classes, so they are not merged."""
        labels = sorted({row.label for row in rows if isinstance(row.label, str)})
        spellings = Counter(label.casefold() for label in labels)
        for label in labels:
            if spellings[label.casefold()] > 1:
                self.ignore("labels that differ only in case, kept apart", label)

    def _by_split(self, rows: list[Row]) -> dict[str, list[Row]]:
        """A row that names no split is in that of its image's folder, where the folders are splits."""
        folders = {folder_split(row.image) for row in rows if not row.split}
        by_folder = "" not in folders and "train" in folders
        splits: dict[str, list[Row]] = {split: [] for split in SPLITS}
        for row in rows:
            splits[row.split or (folder_split(row.image) if by_folder else "train")].append(row)
        trained = {row.image for row in splits["train"]} if splits["val"] or splits["test"] else ()
        for row in (*splits["val"], *splits["test"]):
            if row.image in trained:
                self.ignore("images that are in train too, which flatters the score", row.place)
        return splits

    def _holds_numbers(self, rows: list[Row]) -> bool:
        cells = {row.label for row in rows if isinstance(row.label, str) and row.label}
        is_sparse = len(cells) > max(_MANY_CLASSES, len(rows) / 5)
        may_be_lists = self.plural_labels and not any("." in cell for cell in cells)
        if self.options.labels == "auto" and self.options.label_separator in ("auto", "none"):
            self.has_numbers = not may_be_lists and are_real(cells)
        if self.has_numbers:
            for row in rows:
                if row.label and (not isinstance(row.label, str) or value_of(row.label) is None):
                    raise ZooError(
                        f"{row.file}, line {row.line}: the labels are taken for real numbers, but "
                        f"'{row.label}' is no plain number. Mend it, or use --set labels=classes."
                    )
        elif self.options.labels == "auto" and is_sparse and None not in map(value_of, cells):
            logger.warning("Each number is taken for a class. For amounts, add --set labels=numbers.")
        return self.has_numbers

    def _separator(self, rows: list[Row]) -> str:
        cells = {row.label for row in rows if isinstance(row.label, str) and row.label}
        separator = choose_separator(self.options.label_separator, cells, self.plural_labels)
        if separator and self.options.label_separator == "auto":
            logger.info(
                f"Labels are split at '{separator}', so an image may have several. "
                "To keep them whole: --set label_separator=none"
            )
        return separator

    def _part(self, rows: list[Row], separator: str, several: bool) -> Part:
        firsts: dict[str, Row] = {}
        labels: dict[str, tuple[str, ...]] = {}
        parsed = {cell: _labels_in(cell, separator) for cell in {row.label for row in rows}}
        for row in rows:
            own = parsed[row.label]
            if not own and not several:
                self.ignore("rows without a label, ignored", row.place)
            elif (first := firsts.setdefault(row.image, row)) is row:
                labels[row.image] = own
            elif set(own) == set(labels[row.image]):
                self.ignore("repeated rows, read once", row.place)
            elif self.options.merge_rows and several:
                labels[row.image] += own
            else:
                raise ZooError(
                    f"{row.file}, line {row.line}: {row.image} is {listing(own)} here, but "
                    f"{listing(labels[row.image])} on line {first.line}. "
                    "Keep one, or give it both with --set merge_rows=true."
                )
        names = sorted(labels)  # so that sorting the table changes nothing
        packed, root = PackedStrings(names), self.locator.root
        if any(map(os.path.isabs, names)):
            files = PackedStrings(os.path.join(root, name) for name in names)
        else:
            files = packed.with_prefix(f"{root}/")
        ordered = (labels[name] for name in names)
        found = Labels.several(ordered) if several else Labels.single(own[0] for own in ordered)
        return Part(packed, files, found, groups=_group_codes([firsts[name].group for name in names]))


def _labels_in(cell: str | tuple[str, ...], separator: str) -> tuple[str, ...]:
    if isinstance(cell, tuple):
        return cell
    if separator:
        return tuple(split_cell(cell, separator))
    return (" ".join(cell.split()),) if cell else ()


def _group_codes(groups: list[str]) -> np.ndarray | None:
    """A row with no group is alone."""
    if not any(groups):
        return None
    firsts: dict[str, int] = {}
    return np.array([firsts.setdefault(group, at) if group else at for at, group in enumerate(groups)])
