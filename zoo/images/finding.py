"""Which files of a folder are images."""

import os
from collections.abc import Callable
from pathlib import Path

from zoo_trainer.errors import ZooError
from zoo_trainer.run_folder import is_run_folder

SUFFIXES = (
    *(".jpg", ".jpeg", ".jpe", ".jfif", ".png", ".webp", ".avif", ".heic", ".heif", ".hif"),
    *(".bmp", ".gif", ".tif", ".tiff", ".jp2", ".pbm", ".pgm", ".ppm", ".pnm"),
)
_SYSTEM_FOLDERS = {
    "__MACOSX",
    "__pycache__",
    "@eaDir",
    "$RECYCLE.BIN",
    "System Volume Information",
    "lost+found",
}


def is_hidden(name: str) -> bool:
    """Whether a file or folder of this name is a tool's and not the user's, as `.ipynb_checkpoints` is."""
    return name.startswith(".") or name in _SYSTEM_FOLDERS


def is_image_name(name: str) -> bool:
    return name.lower().endswith(SUFFIXES)


def find_images(folder: str | Path, ignore: Callable[[str, str], None] | None = None) -> list[str]:
    """The images at any depth below `folder`, as sorted relative names with forward slashes.

    Links are followed. `ignore(reason, name)` hears of all that is left out; pass `DataSource.ignore`.
    """
    names: list[str] = []
    left_out: list[tuple[str, str]] = []

    def scan(path: str, prefix: str, above: frozenset[str]) -> None:
        real = os.path.realpath(path)
        if real in above:
            left_out.append(("links back to a folder above, ignored", prefix))
            return
        folders = []
        try:
            with os.scandir(path) as entries:
                for entry in entries:
                    if is_hidden(entry.name):
                        left_out.append(("hidden files and folders, ignored", prefix + entry.name))
                    elif is_image_name(entry.name) and not entry.is_dir(follow_symlinks=False):
                        names.append(prefix + entry.name)
                    elif os.path.isdir(entry) and is_run_folder(entry):
                        left_out.append(("run folders, ignored", prefix + entry.name))
                    elif os.path.isdir(entry):
                        folders.append(entry)
                    else:
                        left_out.append(("files that are not images, ignored", prefix + entry.name))
        except OSError as error:
            raise ZooError(f"Cannot list the folder {path}: {error.strerror}. Check the path.") from error
        for entry in folders:
            scan(entry.path, f"{prefix}{entry.name}/", above | {real})

    scan(os.fspath(folder), "", frozenset())
    if ignore:
        for reason, name in sorted(left_out):
            ignore(reason, name)
    names.sort()
    return names
