"""WebDataset tar shards as a map-style data set: indexed once, then read by offset.

A shard is a tar file in which the members of one sample share a name up to its first dot, as `0001.jpg` and
`0001.cls` do. Reading by offset is what lets the order be a function of the seed, and a resume skip ahead.
"""

import os
import stat
import tarfile
import zlib
from collections.abc import Iterator, Sequence
from contextlib import suppress
from itertools import islice
from pathlib import Path

import msgspec
import numpy as np

from zoo.base.packed import PackedStrings
from zoo.files import cached
from zoo_trainer.errors import SampleError, ZooError

__all__ = ["SUFFIXES", "Shards", "first_suffixes", "refuse_stream"]

SUFFIXES = (".tar", ".tar.gz", ".tgz", ".tar.bz2", ".tar.xz", ".tar.zst")  # all but the first are refused
_COMPRESSORS = {b"\x1f\x8b": "gzip", b"BZh91AY": "bzip2", b"\xfd7zXZ": "xz", b"\x28\xb5\x2f\xfd": "zstd"}
_WHY = "Shards are read by offset, so that samples can be shuffled and a run resumed exactly."
_VERSION = 1
_SHORT = 32  # bytes; members this short, such as labels, are kept in the index


class _Index(msgspec.Struct):
    """Of one shard. A sample's row is its position in `keys`."""

    keys: list[str] = []
    members: dict[str, list[tuple[int, int, int]]] = {}  # by suffix: row, offset, size
    short: dict[str, dict[int, bytes]] = {}  # by suffix and row


class Shards:
    """The samples of several shards, in order. No file stays open, so it can be forked and pickled."""

    def __init__(self, paths: Sequence[str | Path]) -> None:
        for path in paths:
            refuse_stream(path)
        self.paths = [Path(path).absolute() for path in paths]
        self._states = [_state(path.stat()) for path in self.paths]
        keys: list[str] = []
        starts, members = [], dict[str, list[np.ndarray]]()
        short: dict[str, dict[int, bytes]] = {}
        for path, state in zip(self.paths, self._states, strict=True):
            index, start = _cached_index(path, state), len(keys)
            starts.append(start)
            keys += index.keys
            for suffix, found in index.members.items():
                members.setdefault(suffix, []).append(np.array(found, np.int64) + np.array([start, 0, 0]))
            for suffix, values in index.short.items():
                short.setdefault(suffix, {}).update((start + row, data) for row, data in values.items())
        self.keys = PackedStrings(keys)
        self._starts = np.array(starts, np.int64)
        self._places = {}  # by suffix: each sample's offset and size, or -1
        for suffix, blocks in members.items():
            table = np.concatenate(blocks)
            self._places[suffix] = np.full((len(keys), 2), -1, np.int64)
            self._places[suffix][table[:, 0]] = table[:, 1:]
        self._short = {
            suffix: PackedStrings(values.get(row, b"").decode("latin-1") for row in range(len(keys)))
            for suffix, values in short.items()
        }

    def __len__(self) -> int:
        return len(self.keys)

    def __getitem__(self, index: int) -> dict[str, bytes]:
        """The sample's members by suffix."""
        return {suffix: self.read(index, suffix) for suffix, at in self._places.items() if at[index, 0] >= 0}

    @property
    def suffixes(self) -> list[str]:
        """In lower case, without the first dot: `jpg`, `cls`, `seg.png`."""
        return sorted(self._places)

    def sizes(self, suffix: str) -> np.ndarray:
        """The bytes of each sample's member with this suffix, or -1 where it has none."""
        return self._places[suffix][:, 1] if suffix in self._places else np.full(len(self), -1)

    def shard_of(self, index: int) -> int:
        """The position in `paths` of the shard that holds a sample."""
        return int(self._starts.searchsorted(range(len(self))[index], "right")) - 1

    def describe(self, index: int, suffix: str) -> str:
        return f"{self.keys[index]}.{suffix} in {self.paths[self.shard_of(index)]}"

    def read(self, index: int, suffix: str) -> bytes:
        offset, size = self._places[suffix][index].tolist() if suffix in self._places else (-1, -1)
        if size < 0:
            raise SampleError(f"There is no {self.describe(index, suffix)}. Write the shard again.")
        if size <= _SHORT:
            return self._short[suffix][index].encode("latin-1")
        shard = self.shard_of(index)
        try:
            with self.paths[shard].open("rb") as file:
                if _state(os.fstat(file.fileno()))[:2] != self._states[shard][:2]:
                    raise ZooError(f"The shard {self.paths[shard]} changed while it was in use. Start again.")
                file.seek(offset)
                return file.read(size)
        except OSError as error:
            raise SampleError(f"Cannot read {self.describe(index, suffix)}: {error.strerror}.") from error


def refuse_stream(place: str | Path) -> None:
    """Raise unless `place` is a file that can be read at any offset."""
    if str(place) == "-" or str(place).startswith("pipe:"):
        raise ZooError(f"{place} is a stream. {_WHY} Save the shards to a disk, and pass their folder.")
    try:
        if not stat.S_ISREG(os.stat(place).st_mode):
            raise ZooError(f"{place} is a stream, not a file. {_WHY} Save it to a disk first.")
        with open(place, "rb") as file:
            start = file.read(8)
    except OSError as error:
        raise ZooError(f"Cannot read the shard {place}: {error.strerror}. Check the path.") from error
    for magic, program in _COMPRESSORS.items():
        if start.startswith(magic):
            raise ZooError(
                f"The shard {place} is compressed, so it can only be read as a stream. {_WHY} "
                f"Decompress it with `{program} -d`; images take no more room for it."
            )


def first_suffixes(path: Path) -> set[str]:
    """The suffixes of the fullest of the first samples, to recognise a shard. Empty if it is no tar file."""
    samples: dict[str, set[str]] = {}
    with suppress(tarfile.TarError, OSError, EOFError, zlib.error), tarfile.open(path) as archive:
        for key, suffix, _ in islice(_members(archive), 32):
            samples.setdefault(key, set()).add(suffix)
    return max(samples.values(), key=len, default=set())


def _state(status: os.stat_result) -> tuple[int, int, int]:
    return status.st_size, status.st_mtime_ns, status.st_ctime_ns


def _members(archive: tarfile.TarFile) -> Iterator[tuple[str, str, tarfile.TarInfo]]:
    for member in archive:
        folder, slash, name = member.name.removeprefix("./").rpartition("/")
        stem, _, suffix = name.partition(".")
        if stem and suffix and not member.isdir():  # a hidden file has no stem
            yield folder + slash + stem, suffix.lower(), member


def _cached_index(path: Path, state: tuple[int, int, int]) -> _Index:
    key = _VERSION, str(path), state
    packed = cached("shards", key, lambda: zlib.compress(msgspec.msgpack.encode(_build_index(path)), 1))
    return msgspec.msgpack.decode(zlib.decompress(packed), type=_Index)


def _build_index(path: Path) -> _Index:
    index, rows = _Index(), dict[str, int]()
    seen: dict[str, tarfile.TarInfo] = {}
    try:
        with path.open("rb") as file, tarfile.open(fileobj=file, mode="r:", errors="replace") as archive:
            for key, suffix, member in _members(archive):
                if member.name in seen:
                    raise ZooError(
                        f"The shard {path} holds {member.name} twice. Give each sample its own name."
                    )
                # tar stores a second name of one file as a link to the first.
                stored = seen[member.name] = seen.get(member.linkname, member) if member.islnk() else member
                if not stored.isfile() or stored.issparse():
                    raise tarfile.ReadError(f"{member.name} is a link or a special file")
                row = rows.setdefault(key, len(rows))
                index.members.setdefault(suffix, []).append((row, stored.offset_data, stored.size))
                if stored.size <= _SHORT:
                    file.seek(stored.offset_data)
                    index.short.setdefault(suffix, {})[row] = file.read(stored.size)
            # tarfile takes a damaged or missing header for the end.
            file.seek(archive.offset)
            if file.read(tarfile.BLOCKSIZE) != bytes(tarfile.BLOCKSIZE):
                raise tarfile.ReadError(f"it is cut short or damaged at byte {archive.offset:,}")
    except (tarfile.TarError, OSError) as error:
        raise ZooError(f"Cannot read the shard {path}: {error}. Write or download it again.") from error
    index.keys = list(rows)
    return index
