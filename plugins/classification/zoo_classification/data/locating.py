"""From what a row calls an image to its file."""

import os
import posixpath
from functools import cached_property
from pathlib import Path

from zoo.files import Locator, find_files, name_key
from zoo.images import SUFFIXES, is_image_name
from zoo_classification.data.layout import split_in


class ListedImages:
    """Takes backslashes, another letter case, a missing suffix or folder, and paths from another machine."""

    def __init__(self, root: Path, whole: bool) -> None:
        """`whole` says that everything below `root` is data. Otherwise it is listed only when it must be."""
        self.root = root
        self._whole = whole
        self.left_out: list[tuple[str, str]] = []

    @cached_property
    def names(self) -> list[str]:
        return find_files(self.root, SUFFIXES, lambda reason, name: self.left_out.append((reason, name)))

    def locate(self, text: str, split: str = "", hint: str = "") -> str | None:
        """The path from `root`, or an absolute one outside it. `hint` is a folder that settles a tie."""
        if self._whole and text in self._exact:
            return text
        if not text or "\n" in text:
            return None
        path = posixpath.normpath(text.replace("\\", "/"))
        if os.path.isfile(full := os.path.join(self.root, path)) and (is_image_name(path) or "/" in path):
            return Path(full).as_posix().removeprefix(f"{self.root.as_posix()}/")
        wanted, found = name_key(path).lstrip("/").split("/"), self._locator.matches(path)
        if is_image_name(path):  # 1.png is not 1.jpg
            found = [name for name in found if name_key(name).rpartition("/")[2] == wanted[-1]]
        if split in self._split_folders:  # train/1.jpg is not the 1.jpg of val.csv
            found = [name for name in found if folder_split(name) in (split, "")]

        def closeness(name: str) -> tuple[int, ...]:
            parts = name_key(name).split("/")
            return (
                min(len(parts), len(wanted)),
                wanted[-1] in (parts[-1], parts[-1].rpartition(".")[0]),
                folder_split(name) == (split or "train"),
                name_key(hint) in parts[:-1],
                len(parts) == len(wanted),
            )

        return Locator.choose(found, closeness, f"'{text}'", "Write more of its path, or set image_root.")

    @cached_property
    def _exact(self) -> set[str]:
        return set(self.names)

    @cached_property
    def _locator(self) -> Locator:
        return Locator(self.names, SUFFIXES, any_zeros=True)

    @cached_property
    def _split_folders(self) -> set[str]:
        return set(map(folder_split, self.names)) - {""}


def folder_split(name: str) -> str:
    """The split that one of the path's first two folders stands for, as in `images/val/1.jpg`."""
    folders = name.split("/", 2)[:-1]
    return next(filter(None, map(split_in, folders)), "")
