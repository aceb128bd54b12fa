"""From what a row calls an image to its file."""

import os
import posixpath
from functools import cached_property
from pathlib import Path

from zoo import ZooError, listing
from zoo.files import find_files, name_key
from zoo.images import SUFFIXES, is_image_name
from zoo_classification.data.layout import split_in
from zoo_classification.data.parts import is_number


class ImageLocator:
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
        wanted = _parts(path)
        found = [name for name in self._by_stem.get(_stem(wanted[-1]), ()) if _agree(wanted, _parts(name))]
        if split in self._split_folders:  # train/1.jpg is not the 1.jpg of val.csv
            found = [name for name in found if folder_split(name) in (split, "")]
        if len(found) > 1:
            found = _closest(found, wanted, split, hint)
        if len(found) > 1:
            raise ZooError(
                f"'{text}' could be {listing(found, 3)}. Write more of its path, or set image_root."
            )
        return found[0] if found else None

    @cached_property
    def _exact(self) -> set[str]:
        return set(self.names)

    @cached_property
    def _by_stem(self) -> dict[str, list[str]]:
        stems: dict[str, list[str]] = {}
        for name in self.names:
            stems.setdefault(_stem(name_key(name.rpartition("/")[2])), []).append(name)
        return stems

    @cached_property
    def _split_folders(self) -> set[str]:
        return set(map(folder_split, self.names)) - {""}


def folder_split(name: str) -> str:
    """The split that one of the path's first two folders stands for, as in `images/val/1.jpg`."""
    folders = name.split("/", 2)[:-1]
    return next(filter(None, map(split_in, folders)), "")


def _parts(path: str) -> list[str]:
    return name_key(path).lstrip("/").split("/")


def _stem(name: str) -> str:
    stem = name.rpartition(".")[0] if is_image_name(name) else name
    return stem.lstrip("0") if is_number(stem) else stem  # spreadsheets drop leading zeros


def _agree(wanted: list[str], actual: list[str]) -> bool:
    """Whether one path ends the other, so that a missing cat/1.jpg never becomes dog/1.jpg."""
    if is_image_name(wanted[-1]) and wanted[-1] != actual[-1]:
        return False
    return all(ours == theirs for ours, theirs in zip(wanted[-2::-1], actual[-2::-1], strict=False))


def _closest(found: list[str], wanted: list[str], split: str, hint: str) -> list[str]:
    def closeness(name: str) -> tuple[int, bool, bool, bool, bool]:
        parts = _parts(name)
        return (
            min(len(parts), len(wanted)),
            wanted[-1] in (parts[-1], parts[-1].rpartition(".")[0]),
            folder_split(name) == (split or "train"),
            name_key(hint) in parts[:-1],
            len(parts) == len(wanted),
        )

    best = max(map(closeness, found))
    return [name for name in found if closeness(name) == best]
