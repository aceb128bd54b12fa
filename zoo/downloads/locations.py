"""From what a user typed to a local file or folder."""

import os
from pathlib import Path

from zoo.downloads.archives import DamagedArchive, is_archive, unpack
from zoo.downloads.files import discard, fetch, is_url
from zoo.downloads.members import holds_files
from zoo.files import split_of
from zoo_trainer.errors import ZooError, suggest

_ZIPPED_FORMATS = (".pt", ".pth", ".pt2", ".ckpt", ".npz", ".xlsx", ".ods")
_CLUTTER = {"thumbs.db", "desktop.ini"}


def locate(place: str | Path, *, unpack_archives: bool = True) -> Path:
    """The file or folder for a path, a URL or a data set's name in a registry. A path that exists wins.

    An archive gives its contents, without the folders that only wrap them.
    """
    path = Path(os.path.expanduser(place))
    if not (str(place) and os.path.exists(path)):
        path = fetch(str(place)) if is_url(place) else _registered(str(place), path)
    if not (unpack_archives and is_packed(path)):
        return path
    try:
        return _unwrapped(unpack(path))
    except DamagedArchive as error:
        if not discard(path):
            raise
        raise ZooError(
            f"The download {path.name} is no whole archive, so it was not kept. "
            "Check the address, and try again."
        ) from error


def is_packed(path: Path) -> bool:
    """A link such as .../download?id=7 says nothing of what it gives, so the content counts too."""
    return is_archive(path) or (
        path.suffix.lower() not in _ZIPPED_FORMATS and path.is_file() and holds_files(path)
    )


def _registered(name: str, path: Path) -> Path:
    from zoo.registry.index import find_dataset  # a registry may itself be a download

    if entry := find_dataset(name):
        return fetch(entry.url, sha256=entry.sha256)
    try:
        neighbours = os.listdir(path.parent)
    except OSError:
        neighbours = []
    hint = suggest(path.name, neighbours)
    raise ZooError(
        f"There is no file or folder '{name}', and no registry has a data set of that name."
        f"{hint if hint.startswith(' Did') else ' Check the path.'}"
    )


def _unwrapped(folder: Path) -> Path:
    while True:
        visible = (
            entry
            for entry in folder.iterdir()
            if not entry.name.startswith(".") and entry.name.lower() not in _CLUTTER
        )
        only, other = next(visible, None), next(visible, None)
        if not only or other or not only.is_dir() or only.is_symlink() or split_of(only.name):
            return folder
        folder = only
