"""Large images, already decoded and reduced, on disk.

Processes share it without a lock. An entry's name covers all that its pixels depend on, so two writers write
the same bytes, and its checksum turns a half-written or damaged entry into a miss. Entries are spread over
shelves, each with an equal share of the limit, so that keeping to the limit never lists the whole cache.
"""

import functools
import hashlib
import logging
import os
import shutil
import struct
import time
import zlib
from contextlib import suppress
from pathlib import Path

import PIL
from PIL import Image

from zoo.base.cache import cache_folder
from zoo.limits import Limit
from zoo_trainer.errors import ZooError

SIZE = Limit("ZOO_IMAGE_CACHE_BYTES", 8 * 10**9, "bytes")
_VERSION = 1  # raise it when the reader's pixels change
_SHELVES = 64
_KEEP_FREE = 10**9  # bytes; checkpoints need the disk more
_HEADER = struct.Struct("<III")  # checksum of the pixels, width, height
_STARTED = time.time()


def entry_for(path: str, status: os.stat_result, mode: str, min_side: int) -> Path | None:
    """Where this reduction of this state of the file is kept; None if there is no cache."""
    if os.environ.get(SIZE.variable) == "0":
        return None
    # ctime also moves when a copy that keeps its date replaces the file.
    state = (status.st_size, status.st_mtime_ns, status.st_ctime_ns)
    key = ascii((_VERSION, PIL.__version__, path, state, mode, min_side))
    digest = hashlib.blake2b(key.encode(), digest_size=16).digest()
    try:
        return cache_folder("images").joinpath(f"{digest[0] % _SHELVES:02}", digest.hex())
    except ZooError:
        _warn_once("its folder cannot be created")
        return None


def load(entry: Path, mode: str) -> Image.Image | None:
    try:
        data = entry.read_bytes()
        checksum, width, height = _HEADER.unpack_from(data)
    except (OSError, struct.error):
        return None
    pixels = data[_HEADER.size :]
    if (
        not pixels
        or len(pixels) != width * height * Image.getmodebands(mode)
        or zlib.crc32(pixels) != checksum
    ):
        return None
    with suppress(OSError):
        os.utime(entry)
    return Image.frombytes(mode, (width, height), pixels)


def store(entry: Path, image: Image.Image) -> None:
    pixels = image.tobytes()
    data = _HEADER.pack(zlib.crc32(pixels), *image.size) + pixels
    share = SIZE.value // _SHELVES
    if len(data) > share:
        return
    try:
        entry.parent.mkdir(exist_ok=True)
        if shutil.disk_usage(entry.parent).free < _KEEP_FREE:
            _warn_once("its disk is nearly full")
            return
        entry.write_bytes(data)
        _trim(entry, share)
    except OSError as error:
        _warn_once(error.strerror)


def _trim(newest: Path, share: int) -> None:
    """Drop what earlier runs left, oldest first, and then the newest entry.

    Training visits every image in turn, so an entry that displaced one of this run's would gain nothing.
    """
    entries = []
    for entry in list(os.scandir(newest.parent)):
        with suppress(FileNotFoundError):  # another process trims too
            status = entry.stat()
            rank = _STARTED if entry.name == newest.name else status.st_mtime
            entries.append((rank, status.st_size, entry.path))
    excess = sum(size for _, size, _ in entries) - share
    for _, size, path in sorted(entries):
        if excess <= 0:
            break
        Path(path).unlink(missing_ok=True)
        excess -= size


@functools.cache
def _warn_once(cause: str) -> None:
    logging.getLogger("zoo").warning(
        f"The image cache cannot be written ({cause}), so large images are decoded each time. "
        "For more speed, set ZOO_CACHE to a writable folder with room."
    )
