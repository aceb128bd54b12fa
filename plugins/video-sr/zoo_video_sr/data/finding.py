"""Which files of a folder are footage, and which split they belong to."""

import os
import re
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path

from zoo import ZooError, images
from zoo_video_sr.data.footage import is_image, is_video

Ignore = Callable[[str, object], None]

_SPLITS = {"val": "val", "valid": "val", "validation": "val", "test": "test", "testing": "test"}
_REDUCED = re.compile(r"^(b[di]|b[di]x\d|x\d)$|(^|[_-])(lr|bicubic)($|[_-])", re.IGNORECASE)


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
        folders[:] = _worth_reading(Path(folder), sorted(folders), ignore)
        for file in (Path(folder, name) for name in sorted(names) if not images.is_hidden(name)):
            if is_video(file) or is_image(file):
                yield file
            else:
                ignore("files that are neither videos nor images, ignored", name_within(path, file))


def name_within(root: Path, path: Path) -> str:
    return path.name if path == root else path.relative_to(root).as_posix()


def splits_of(names: Sequence[str]) -> list[str]:
    """By the first folder called `val` or `test`, or `val_X` beside a `train_X`. The rest is for training."""
    paths = [name.lower().split("/")[:-1] for name in names]
    endings = {
        "",
        *(part.removeprefix("train") for path in paths for part in path if part.startswith("train")),
    }
    held_out = {word + ending: split for word, split in _SPLITS.items() for ending in endings}
    return [next((held_out[part] for part in path if part in held_out), "train") for path in paths]


def _worth_reading(parent: Path, names: Sequence[str], ignore: Ignore) -> list[str]:
    visible = [name for name in names if not images.is_hidden(name)]
    # Vid4 and REDS ship small frames beside the originals. Ours are made from the originals.
    has_originals = not all(map(_REDUCED.search, visible))
    kept = []
    for name in visible:
        if images.is_run_folder(parent / name):
            ignore("run folders, ignored", name)
        elif has_originals and _REDUCED.search(name):
            ignore("folders of reduced copies, ignored", name)
        else:
            kept.append(name)
    return kept


def _unlistable(error: OSError) -> None:
    raise ZooError(f"Cannot list the folder {error.filename}: {error.strerror}. Check its permissions.")
