"""Which files of a folder are footage, and which split they belong to."""

import os
from collections.abc import Callable, Iterator
from pathlib import Path

from zoo import ZooError, images
from zoo_video_sr.data.footage import is_image, is_video

Ignore = Callable[[str, object], None]

_SPLITS = {"val": "val", "valid": "val", "validation": "val", "test": "test"}


def walk(path: Path, ignore: Ignore = lambda reason, item: None) -> Iterator[Path]:
    """`path` if it is a file, or else the videos and images at any depth below it, in a fixed order."""
    if not path.is_dir():
        yield from [path] if is_video(path) or is_image(path) else []
        return
    seen = set()
    for folder, folders, names in os.walk(path, followlinks=True, onerror=_unlistable):
        if (real := os.path.realpath(folder)) in seen:
            ignore("links to a folder that was read already, ignored", folder)
            folders.clear()
            continue
        seen.add(real)
        # Vid4 and its like ship small frames beside the originals. Ours are made from the originals.
        skipped = {"lr", "bd", "bi", "bdx4", "bix4"} if {"hr", "gt"} & {f.lower() for f in folders} else set()
        for name in folders:
            if name.lower() in skipped:
                ignore("folders of reduced copies, ignored", name)
        folders[:] = sorted(f for f in folders if not images.is_hidden(f) and f.lower() not in skipped)
        for file in (Path(folder, name) for name in sorted(names) if not images.is_hidden(name)):
            if is_video(file) or is_image(file):
                yield file
            else:
                ignore("files that are neither videos nor images, ignored", name_within(path, file))


def name_within(root: Path, path: Path) -> str:
    return path.name if path == root else path.relative_to(root).as_posix()


def split_of(name: str) -> str:
    """By the first folder that is called `val` or `test`; all else is for training."""
    return next((_SPLITS[part] for part in name.lower().split("/")[:-1] if part in _SPLITS), "train")


def _unlistable(error: OSError) -> None:
    raise ZooError(f"Cannot list the folder {error.filename}: {error.strerror}. Check its permissions.")
