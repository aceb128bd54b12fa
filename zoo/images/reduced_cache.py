"""Large images, already decoded and reduced, on disk."""

import os
import struct

import PIL
from PIL import Image

from zoo.base.bounded_cache import BoundedCache
from zoo.limits import Limit

_CACHE = BoundedCache(
    "images",
    Limit("ZOO_IMAGE_CACHE_BYTES", 8 * 10**9, "bytes"),
    "image",
    "large images are decoded each time",
)
_VERSION = 2  # raise it when the reader's pixels change
_SIZE = struct.Struct("<II")


def entry_for(path: str, status: os.stat_result, mode: str, min_side: int) -> bytes:
    """The key of this reduction of this state of the file."""
    # ctime also moves when a copy that keeps its date replaces the file.
    state = (status.st_size, status.st_mtime_ns, status.st_ctime_ns)
    return ascii((_VERSION, PIL.__version__, path, state, mode, min_side)).encode()


def load(entry: bytes, mode: str) -> Image.Image | None:
    data = _CACHE.load(entry)
    return Image.frombytes(mode, _SIZE.unpack_from(data), data[_SIZE.size :]) if data else None


def store(entry: bytes, image: Image.Image) -> None:
    _CACHE.store(entry, _SIZE.pack(*image.size) + image.tobytes())
