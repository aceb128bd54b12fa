"""Noticing that a run's files were edited, without reading all of a large data set at each launch.

A run keeps a checksum of each file, and a mark of its times. A resume reads only those whose mark differs.

A file that is larger than its share is compared in even pieces up to its end. That finds almost any edit of a
compressed file, and may miss a small one in a raw file, so such a file is named if it was written while most
others were not.
"""

import base64
import hashlib
import logging
import os
import time
import zlib
from collections.abc import Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import Any

import numpy as np

from zoo.contract.data_source import DataSource
from zoo.datasets.views import as_list
from zoo.files import walk
from zoo.files.label_files import looks_like_labels
from zoo_trainer.contract.split import Split
from zoo_trainer.errors import listing

_BUDGET = 1 << 30  # bytes that are read of all files together
_PIECE, _FEWEST_PIECES, _MOST_PIECES = 4096, 2, 64
_THREADS, _FILES_A_TASK = 16, 500
_ROW = np.dtype([("name", "<u8"), ("times", "<u4"), ("checksum", "<u4")])


def record_contents(source: DataSource, splits: Mapping[str, Split]) -> dict[str, Any]:
    files = _files(source, splits)
    allowance = max(_BUDGET // max(len(files), 1), _FEWEST_PIECES * _PIECE)
    rows = np.array(list(zip(map(_hash, files), *_read(list(files.values()), allowance), strict=True)), _ROW)
    return {"allowance": allowance, "files": base64.b64encode(rows.tobytes()).decode()}


def edited_files(source: DataSource, splits: Mapping[str, Split], recorded: Mapping[str, Any]) -> list[str]:
    """The names of the files that have other contents. New and lost ones show in the samples."""
    rows, allowance = np.frombuffer(base64.b64decode(recorded["files"]), _ROW), recorded["allowance"]
    known = dict(zip(rows["name"].tolist(), range(len(rows)), strict=True))
    times, checksums = rows["times"].tolist(), rows["checksum"].tolist()
    touched = [
        (name, path, row)
        for name, path in _files(source, splits).items()
        if (row := known.get(_hash(name))) is not None and _times(path) != times[row]
    ]
    now = _read([path for _, path, _ in touched], allowance)[1]
    edited = [name for (name, _, row), found in zip(touched, now, strict=True) if found != checksums[row]]
    is_copy = 2 * len(touched) > len(rows)
    if not (edited or is_copy) and (large := [n for n, path, _ in touched if _size(path) > allowance]):
        logging.getLogger("zoo").warning(
            f"Written since the run began, and too large to compare whole: {listing(large, 3)}."
        )
    return edited


def _files(source: DataSource, splits: Mapping[str, Split]) -> dict[str, str]:
    """Paths by names that survive a move. Where samples name no files, all but the labels count."""
    used = [splits[side] for side in ("train", "val") if side in splits]
    if all(split.files is not None and split.names is not None for split in used):
        columns: list[Any] = [(split.names, split.files) for split in used]
        pairs = (
            pair for names, files in columns for pair in zip(as_list(names), as_list(files), strict=True)
        )
        firsts: dict[str, str] = {}
        for name, path in pairs:
            firsts.setdefault(str(path), str(name))
        return {name: path for path, name in firsts.items()}
    if source.record is None:
        return {}
    if not source.path.is_dir():
        return {} if looks_like_labels(source.path.name) else {"the file": str(source.path)}
    return {
        prefix + name: os.path.join(source.path, prefix + name)
        for prefix, _, names in walk(source.path, once=True)
        for name in names
        if name.lower().endswith((*source.suffixes, ".tar", ".mat")) and not looks_like_labels(name)
    }


def _hash(name: str) -> int:
    return int.from_bytes(hashlib.blake2b(name.encode("utf-8", "surrogatepass"), digest_size=8).digest())


def _size(path: str) -> int:
    return os.path.getsize(path) if os.path.exists(path) else 0


def _times(file: str | int) -> int:
    """The time of change moves even when a program sets the time of modification back."""
    try:
        status = os.stat(file)
    except OSError:
        return 0
    return zlib.crc32(b"%d %d" % (status.st_mtime_ns, status.st_ctime_ns))


def _read(paths: Sequence[str], allowance: int) -> tuple[list[int], list[int]]:
    """Each file's times and checksum."""

    def read_some(start: int) -> list[tuple[int, int]]:
        return [_read_one(path, allowance) for path in paths[start : start + _FILES_A_TASK]]

    began, computed = time.perf_counter(), time.thread_time()
    marks = read_some(0)
    # Threads only get in each other's way, unless the time goes into waiting for the disk.
    waits = time.perf_counter() - began > 3 * (time.thread_time() - computed)
    with ThreadPoolExecutor(_THREADS if waits else 1) as pool:
        for some in pool.map(read_some, range(_FILES_A_TASK, len(paths), _FILES_A_TASK)):
            marks += some
    return [times for times, _ in marks], [checksum for _, checksum in marks]


def _read_one(path: str, allowance: int) -> tuple[int, int]:
    """Of a larger file, even pieces up to its end: in a compressed one, an edit changes all that follows."""
    try:
        with open(path, "rb", buffering=0) as file:
            size, checksum = os.fstat(file.fileno()).st_size, 0
            count = 1 if size <= allowance else min(allowance // _PIECE, _MOST_PIECES)
            length = min(size, allowance) // count
            for number in range(1, count + 1):
                file.seek(size * number // count - length)
                for done in range(0, length, 1 << 20):
                    checksum = zlib.crc32(file.read(min(length - done, 1 << 20)), checksum)
            return _times(file.fileno()), checksum
    except OSError:
        return _times(path), 0
