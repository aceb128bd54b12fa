"""Results on disk that can be computed again, within a limit on their total size.

Processes share it without a lock. An entry's name covers all that its content depends on, so two writers
write the same bytes, and its checksum turns a half-written or damaged entry into a miss. Entries are spread
over shelves with equal shares of the limit, so that keeping to the limit never lists the whole cache.
"""

import hashlib
import logging
import os
import shutil
import time
from contextlib import suppress
from pathlib import Path

from zoo.base.cache import cache_folder, checksum
from zoo.base.limits import Limit
from zoo_trainer.errors import ZooError

_SHELVES = 64
_KEEP_FREE = 10**9  # bytes; checkpoints need the disk more
_BLOCK = 4096  # bytes that even the smallest file takes
_SLACK = 0.01  # of a shelf's share, that a process may add before it lists the shelf again
_STARTED = time.time()


class BoundedCache:
    def __init__(self, folder: str, limit: Limit, kind: str, without_it: str) -> None:
        """`kind` and `without_it` are for the warning that the cache cannot be written."""
        self._folder, self._limit, self._kind, self._without_it = folder, limit, kind, without_it
        self._unlisted: dict[Path, int] = {}
        self._warned: set[str] = set()

    def load(self, key: bytes) -> bytes | None:
        with suppress(OSError, ZooError):
            if entry := self._entry(key):
                stored = entry.read_bytes()
                if len(stored) > 4 and stored[:4] == checksum(data := stored[4:]):
                    with suppress(OSError):
                        os.utime(entry)
                    return data
        return None

    def store(self, key: bytes, data: bytes) -> None:
        try:
            entry = self._entry(key)
        except ZooError:
            return self._warn("its folder cannot be created")
        if not entry or (size := max(len(data), _BLOCK)) > (share := self._limit.value // _SHELVES):
            return None
        try:
            entry.parent.mkdir(exist_ok=True)
            if shutil.disk_usage(entry.parent).free < _KEEP_FREE:
                return self._warn("its disk is nearly full")
            entry.write_bytes(checksum(data) + data)
            self._unlisted[entry.parent] = self._unlisted.get(entry.parent, share) + size
            if self._unlisted[entry.parent] > _SLACK * share:
                self._unlisted[entry.parent] = 0
                _trim(entry, share)
        except OSError as error:
            self._warn(str(error.strerror))
        return None

    def _entry(self, key: bytes) -> Path | None:
        if os.environ.get(self._limit.variable) == "0":
            return None
        digest = hashlib.blake2b(key, digest_size=16).digest()
        return cache_folder(self._folder).joinpath(f"{digest[0] % _SHELVES:02}", digest.hex())

    def _warn(self, cause: str) -> None:
        if cause not in self._warned:
            self._warned.add(cause)
            logging.getLogger("zoo").warning(
                f"The {self._kind} cache cannot be written ({cause}), so {self._without_it}. "
                "For more speed, set ZOO_CACHE to a writable folder with room."
            )


def _trim(newest: Path, share: int) -> None:
    """Drop what earlier runs left, oldest first, and then the newest entry.

    Training visits every sample in turn, so an entry that displaced one of this run's would gain nothing.
    """
    entries = []
    for entry in list(os.scandir(newest.parent)):
        with suppress(FileNotFoundError):  # another process trims too
            status = entry.stat()
            rank = _STARTED if entry.name == newest.name else status.st_mtime
            entries.append((rank, max(status.st_size, _BLOCK), entry.path))
    excess = sum(size for _, size, _ in entries) - share
    for _, size, path in sorted(entries):
        if excess <= 0:
            break
        Path(path).unlink(missing_ok=True)
        excess -= size


FEATURES = BoundedCache(
    "features",
    Limit("ZOO_FEATURE_CACHE_BYTES", 4 * 10**9, "bytes"),
    "feature",
    "each run computes frozen layers anew",
)
