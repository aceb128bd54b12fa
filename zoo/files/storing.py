"""Writes that are whole or absent, and results that are kept in the cache."""

import hashlib
import logging
import uuid
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from zoo.base.cache import cache_folder, checksum
from zoo_trainer.errors import ZooError

_MAKE_ROOM = "Set ZOO_CACHE to a folder with room."
_warned: set[str] = set()


@contextmanager
def writing(path: Path, advice: str = "Choose another --out.") -> Iterator[Path]:
    """A hidden file with the same suffix, which becomes `path` once the block has written all of it."""
    partial = path.with_name(f".{uuid.uuid4().hex}{path.suffix}")
    try:
        yield partial
        partial.replace(path)
    except OSError as error:
        raise ZooError(f"Cannot write {path}: {error.strerror or error}. {advice}") from error
    finally:
        with suppress(OSError):
            partial.unlink()


def cached(name: str, key: object, compute: Callable[[], bytes]) -> bytes:
    """What `compute` gave for this `key` before, if that is whole. A full cache costs only time."""
    with suppress(OSError, ZooError):
        stored = _path(name, key).read_bytes()
        if stored[:4] == checksum(data := stored[4:]):
            return data
    data = compute()
    try:
        with writing(_path(name, key), _MAKE_ROOM) as partial:
            partial.write_bytes(checksum(data) + data)
    except ZooError as error:
        if (kind := name.partition("/")[0]) not in _warned:
            _warned.add(kind)
            logging.getLogger("zoo").warning(f"Results cannot be kept for next time. {error}")
    return data


@contextmanager
def cache_entry(name: str, key: object, advice: str = _MAKE_ROOM) -> Iterator[Path]:
    """The path for `key`, to fill or to find filled. One process holds it, while the others wait."""
    from filelock import FileLock  # slow to import

    path = _path(name, key)
    try:
        with FileLock(path.with_suffix(".lock")):
            yield path
    except OSError as error:
        raise ZooError(f"Cannot write to the cache {path.parent}: {error.strerror}. {advice}") from error


def _path(name: str, key: object) -> Path:
    return cache_folder(name) / hashlib.sha256(ascii(key).encode()).hexdigest()[:32]
