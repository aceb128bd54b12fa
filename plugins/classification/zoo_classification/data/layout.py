"""What the names of folders and files say about a data set."""

import functools
import os
import re
from pathlib import Path

from zoo import ZooError, listing
from zoo.files import is_hidden, split_of, walk
from zoo.images import is_image_name

SPLITS = ("train", "val", "test")


def _split_of_word(word: str) -> str:
    bare = re.sub("(set|data|dataset|images|list)$", "", word)
    return split_of(bare, also=("dev", "validate", "evaluation", "holdout"), eval_as="test")


@functools.lru_cache(maxsize=1024)
def split_in(name: str) -> str:
    """The split that a name such as `Training`, `seg_test` or `val-0003.tar` stands for, or ""."""
    found = set(map(_split_of_word, re.findall(r"[a-z]+", name.lower()))) - {""}
    return found.pop() if len(found) == 1 else ""


def contents(folder: Path) -> tuple[list[Path], list[Path], bool]:
    """The visible subfolders, the visible files that are not images, and whether there are images."""
    _, folders, files = next(walk(folder))
    others = [folder / name for name in files if not is_image_name(name)]
    return [folder / name for name in folders], others, len(others) < len(files)


def holds_images(folder: Path, depth: int = 6) -> bool:
    """Whether there is an image below `folder`. Unlike `walk`, it stops listing at the first."""
    try:
        with os.scandir(folder) as entries:
            visible = (entry for entry in entries if not is_hidden(entry.name))
            return any(
                depth > 0 and holds_images(Path(entry), depth - 1)
                if entry.is_dir()
                else is_image_name(entry.name)
                for entry in visible
            )
    except OSError:
        return False


def has_class_folders(folder: Path) -> bool:
    """Whether `folder`, or its training folder, holds several folders of images that are not splits."""
    folders = [child for child in contents(folder)[0] if holds_images(child)]
    if sum(not split_in(child.name) for child in folders) > 1:
        return True
    return any(has_class_folders(child) for child in folders if split_in(child.name) == "train")


def unwrap(folder: Path) -> Path:
    """The folder inside any that only wrap it, as unpacking an archive leaves them."""
    folders, files, has_images = contents(folder)
    notes = all(re.match("readme|licen[cs]e", file.name, re.IGNORECASE) for file in files)
    if len(folders) == 1 and notes and not has_images and not folders[0].is_symlink():
        inner_folders, inner_files, inner_images = contents(folders[0])
        is_class = inner_images and not inner_folders and not inner_files
        if not is_class and not split_in(folders[0].name):
            return unwrap(folders[0])
    return folder


def split_of_file(file: Path, root: Path) -> str:
    """Of `train.csv`, and of `train/labels.csv`. The name of `root` itself, such as ~/dev, says nothing."""
    return split_in(file.name) or ("" if file.parent == root else split_in(file.parent.name))


def one_file_a_split(files: list[Path], root: Path) -> list[Path]:
    """A choice such as train_fold0.txt and train_fold1.txt is refused: joined, they would leak."""
    by_split: dict[str, list[Path]] = {}
    for file in files:
        by_split.setdefault(split_of_file(file, root), []).append(file)
    if "train" in by_split:
        by_split.pop("", None)
    chosen = []
    for rivals in by_split.values():
        best = [file for file in rivals if _split_of_word(file.stem.lower())] or rivals
        if len(best) > 1:
            raise ZooError(f"{listing(best, 3)} could each hold the labels. Pass the right one as --data.")
        chosen += best
    return chosen


def option_path(value: str, option: str, folder: Path) -> Path:
    """The path that an option names, from the data's folder or else from the working one."""
    for path in (folder / Path(value).expanduser(), Path(value)):
        if path.exists():
            return Path(os.path.abspath(path))
    raise ZooError(f"{option} is {value}, which is neither in {folder} nor in the working folder. Check it.")
