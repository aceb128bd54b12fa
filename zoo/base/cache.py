"""Where downloads, unpacked archives and decoded images are kept."""

import os
import zlib
from pathlib import Path

from zoo_trainer.errors import ZooError


def cache_folder(name: str) -> Path:
    """The folder `name` under ZOO_CACHE, by default ~/.cache/zoo. Anything in it may be deleted."""
    default = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "zoo"
    folder = Path(os.environ.get("ZOO_CACHE") or default).absolute() / name
    try:
        folder.mkdir(parents=True, exist_ok=True)
    except OSError as error:
        raise ZooError(
            f"Cannot create the cache {folder}: {error.strerror}. Set ZOO_CACHE to a writable folder."
        ) from error
    return folder


def checksum(data: bytes) -> bytes:
    """The four bytes that an entry starts with, so that a damaged one is a miss."""
    return zlib.crc32(data).to_bytes(4)
