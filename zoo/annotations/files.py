"""The files of an export: which split each belongs to, and which image an annotation means."""

import os
import re
from collections import defaultdict
from collections.abc import Iterator
from functools import cache
from itertools import islice, takewhile
from pathlib import Path

from zoo import limits
from zoo.files import Locator, name_key, peek, split_of, walk
from zoo.images import SUFFIXES, is_image_name
from zoo_trainer.errors import ZooError

# What may stand beside a split's word in a folder's name. With any other word it is `test_tubes`.
_EXPORT_WORDS = re.compile(
    "images?|imgs?|labels?|annotations?|anns?|instances|data|(data)?set|split|obj|coco|voc|yolo|crowd|human"
    "|crowdhuman|json|xml|odgt|txt"
)
_ANNOTATION_FOLDER = re.compile("annot|label", re.IGNORECASE)
_SNIFFED_DEPTH, _SNIFFED_PER_FOLDER, _SNIFFED_BYTES = 5, 20, 1 << 16


def split_named(word: str) -> str:
    """The split that a single word stands for."""
    return split_of(word, also=("trainval", "minival"))


@cache
def split_in(name: str, loosely: bool = False) -> str:
    """The split that a name such as `val2017` stands for; `loosely`, whatever else it says."""
    words = [word.lower() for word in re.findall(r"[A-Z]?[^\W\d_A-Z]+|[A-Z]+", name)]
    named = {split_named(word) for word in words} - {""}
    plain = all(split_named(word) or _EXPORT_WORDS.fullmatch(word) for word in words)
    return named.pop() if len(named) == 1 and (plain or loosely) else ""


def _folders(top: str | Path, depth: int = 64) -> Iterator[tuple[str, list[str]]]:
    """Each folder's absolute path, with the names of its files."""
    root = Path(os.path.abspath(top)).as_posix()
    for prefix, folders, names in walk(root):
        if prefix.count("/") == depth:
            folders.clear()
        yield f"{root}/{prefix}".removesuffix("/"), names


def file_start(file: str | Path) -> str:
    """The start of a text file in lower case, without failing on one that is something else."""
    try:
        return peek(file, _SNIFFED_BYTES).lower().replace("\r", "\n")
    except ZooError:
        return ""


def json_holds(file: str, opening: str, *patterns: str) -> bool:
    """Whether a JSON object has all `patterns`. A long one is searched whole if its start has `opening`."""
    text = file_start(file)
    if text.lstrip().startswith("["):
        return False
    if not all(re.search(pattern, text) for pattern in patterns) and re.search(opening, text):
        text = peek(file, min(os.path.getsize(file), limits.ANNOTATION_BYTES.value)).lower()
    return all(re.search(pattern, text) for pattern in patterns)


def file_starts(path: Path, *suffixes: str) -> Iterator[str]:
    """The starts of the files with these suffixes: `path` itself, or a few in each folder below it."""
    return map(file_start, some_files(path, *suffixes))


def some_files(path: Path, *suffixes: str) -> Iterator[str]:
    for folder, names in (
        _folders(path, _SNIFFED_DEPTH) if path.is_dir() else [(str(path.parent), [path.name])]
    ):
        for name in islice((name for name in names if name.lower().endswith(suffixes)), _SNIFFED_PER_FOLDER):
            yield f"{folder}/{name}"


def stem_key(name: str) -> str:
    """What is compared of a file name. Annotations often leave out the suffix, or have another."""
    name = name.rpartition("/")[2]
    return name_key(name.rpartition(".")[0] if is_image_name(name) else name)


class Files:
    """Everything below a folder, as absolute paths with forward slashes.

    It has `root`, `images`, `ending(*suffixes)`, `relative(path)`, `split_of(file)`, `folder_split(path)` and
    `find_image(name, origin, split)`.
    """

    def __init__(self, path: Path) -> None:
        path = Path(os.path.abspath(path))
        self._only = path.as_posix() if path.is_file() else ""
        self.root = (path.parent if self._only else path).as_posix()
        self.images: list[str] = []
        self.others: list[str] = []
        self._folders: set[str] = set()
        self._image_parents: dict[str, set[str]] = defaultdict(set)  # folders' names, by `stem_key`
        self._image_splits: set[str] = set()
        self._above_images: set[str] = set()
        self.add(self.root)
        if self._only and not self.images and _ANNOTATION_FOLDER.search(path.parent.name):
            self.root = path.parent.parent.as_posix()
            self.add(self.root)

    def add(self, top: str | Path) -> None:
        for folder, names in _folders(top):
            if folder in self._folders:
                continue
            self._folders.add(folder)
            if any(map(is_image_name, names)):
                self._image_parents[stem_key(folder)].add(name_key(folder.rpartition("/")[2]))
                self._image_splits.add(self.folder_split(f"{folder}/image"))
                self._above_images.update(each.as_posix() for each in Path(folder, "image").parents)
            for name in names:
                (self.images if is_image_name(name) else self.others).append(f"{folder}/{name}")
        self._locator = Locator(self.images, SUFFIXES)

    def ending(self, *suffixes: str) -> list[str]:
        """The files with one of these suffixes, or only the one that the user named."""
        named = self._only.lower().endswith(suffixes)
        return [self._only] if named else [path for path in self.others if path.lower().endswith(suffixes)]

    @property
    def is_one_of_several(self) -> bool:
        """Whether the user named one annotation file, and others of its kind lie here too."""
        return bool(self._only) and sum(path.endswith(Path(self._only).suffix) for path in self.others) > 1

    def relative(self, path: str) -> str:
        if path.startswith(f"{self.root}/"):
            return path[len(self.root) + 1 :]
        return Path(os.path.relpath(path, self.root)).as_posix()

    def split_of(self, file: str) -> str:
        """The split of an annotation file, by its own name or else by its folders."""
        return split_in(Path(file).stem, loosely=True) or self.folder_split(file)

    def folder_split(self, path: str) -> str:
        """The split that the innermost telling folder names, up to the root itself."""
        folders = [self.root.rpartition("/")[2], *self.relative(path).split("/")[:-1]]
        return next(filter(None, map(split_in, reversed(folders))), "")

    def find_image(self, name: str, origin: str, split: str = "") -> str | None:
        """The image that the annotation file `origin` calls `name`, wherever the export has put it.

        A namesake from another folder, export or split never stands in for an image that is missing.
        """
        stated = name.strip().replace("\\", "/").split("/")
        near = origin.split("/")[:-1]
        if len(stated) > 1 and stem_key(stated[-2]) in self._image_parents:
            candidates = self._namesakes_in(stated[-2], stated[-1])
        else:
            home = self._home(near)
            candidates = self._namesakes_in(near[-1], stated[-1]) or self._locator.matches(stated[-1])
            candidates = [path for path in candidates if path.startswith(home)]
            if split and split in self._image_splits:
                candidates = [path for path in candidates if self.folder_split(path) in ("", split)]
        paths = {self.relative(path): path for path in candidates}

        def closeness(relative: str) -> tuple[int, ...]:
            path = paths[relative]
            parts = path.split("/")
            folders = zip(parts[-2::-1], stated[-2::-1], strict=False)
            return (
                len(list(takewhile(lambda pair: name_key(pair[0]) == name_key(pair[1]), folders))),
                bool(split) and self.folder_split(path) == split,
                len({*parts[:-1]} & {*near, Path(origin).stem.rpartition("_")[2]}),
                name_key(parts[-1]) == name_key(stated[-1]),
                parts[-1] == stated[-1],
                parts[:-1] == near,
                any("image" in part.lower() for part in relative.split("/")[:-1]),  # not its mask
            )

        advice = "Rename or remove all but one, or give each export as its own --data."
        best = Locator.choose(paths, closeness, f"{origin}: the image '{name}'", advice)
        return best and paths[best]

    def _namesakes_in(self, folder: str, name: str) -> list[str]:
        parents = self._image_parents.get(stem_key(folder), ())
        return [path for parent in parents for path in self._locator.matches(f"{parent}/{name}")]

    def _home(self, folders: list[str]) -> str:
        """The innermost folder around an annotation that holds images, as a prefix of their paths."""
        for depth in range(len(folders), 0, -1):
            folder = "/".join(folders[:depth])
            if folder == self.root:
                break
            # Pictures among the annotations are masks or previews.
            if folder in self._above_images and not _ANNOTATION_FOLDER.search(self.relative(folder)):
                return f"{folder}/"
        return ""
