"""The base of data sources that read a labelling tool's export."""

from collections.abc import Collection
from functools import cached_property
from pathlib import Path
from typing import Any

from zoo.annotations.files import Files
from zoo.annotations.side_files import confirm_class_lists, listed_splits
from zoo.contract.data_source import DataSource


class AnnotatedSource(DataSource):
    """The base of a data source that reads a labelling tool's export.

    It has `files`; `declared`, which gets the export's class names; `missing(name, origin)` for an image that
    is not there; and `splits_for(image, own)`, which applies lists such as `val.txt`.
    """

    def __init__(self, path: Path, options: Any) -> None:
        super().__init__(path, options)
        self.declared: list[str] = []  # a reader adds the classes that the export lists, used or not
        self.missing_images: list[str] = []
        self.left_out: set[str] = set()  # images that have labels, but are in no split

    @cached_property
    def files(self) -> Files:
        return Files(self.path)

    def missing(self, name: str, origin: str) -> None:
        """The annotation file `origin` names an image that is not there."""
        self.mark_used(origin)
        self.missing_images.append(f"{name} in {self.files.relative(origin)}")
        self.ignore("annotated images that were not found, left out", self.missing_images[-1])

    def splits_for(self, image: str, own: str) -> list[str]:
        """`own`, which the format gave, or else those of the lists such as val.txt. None leaves it out."""
        if own or not self._listed:
            return [own]
        if splits := [split for split, images in self._listed.items() if image in images]:
            return splits
        if "train" not in self._listed:
            return ["train"]
        self.leave_unlisted(image)
        return []

    def leave_unlisted(self, image: str) -> None:
        self.left_out.add(image)
        self.ignore("labelled images in no listed split, left out", self.files.relative(image))

    def confirm_class_lists(self, classes: Collection[str]) -> None:
        """Count the lists that only repeat these classes as used."""
        confirm_class_lists(self, self.files, classes)

    @cached_property
    def _listed(self) -> dict[str, set[str]]:
        return listed_splits(self.files, self, self._used) if self.data_revision > 1 else {}
