"""From what a user typed to a local file or folder."""

import os
import tarfile
from pathlib import Path

from zoo.downloads.archives import is_archive, unpack
from zoo.downloads.files import fetch, is_url
from zoo.downloads.members import is_zip
from zoo.files import split_of
from zoo_trainer.errors import ZooError, suggest

_CLUTTER = {"thumbs.db", "desktop.ini"}


def locate(place: str | Path, *, unpack_archives: bool = True) -> Path:
    """The file or folder for a path, a URL or a data set's name in a registry. A path that exists wins.

    An archive gives its contents, without the folders that only wrap them.
    """
    path = Path(os.path.expanduser(place))
    if str(place) and os.path.exists(path):
        packed = is_archive(path)
    else:
        path = fetch(str(place)) if is_url(place) else _registered(str(place), path)
        # A link such as .../download?id=7 says nothing of what it gives.
        packed = is_archive(path) or (not path.suffix and (is_zip(path) or tarfile.is_tarfile(path)))
    return _unwrapped(unpack(path)) if packed and unpack_archives else path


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
