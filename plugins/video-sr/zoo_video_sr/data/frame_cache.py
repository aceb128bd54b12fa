"""One pass over footage, which finds its scenes and keeps its decoded frames on disk."""

import json
import logging
import math
import shutil
import zlib
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass
from itertools import accumulate, compress, groupby
from pathlib import Path
from typing import Any

import numpy as np

from zoo import cache_folder
from zoo.files import cache_entry
from zoo.video import Frame
from zoo_video_sr.data.cuts import number_scenes
from zoo_video_sr.data.footage import Footage
from zoo_video_sr.options import FootageOptions

_VERSION = 1  # of the decoding and of the rule for cuts
_ANNOUNCED_BYTES = 500e6
_BLOCK = 75  # frames; wherever it begins, it holds two usual segments
_log = logging.getLogger("zoo")


class CachedFrames:
    """Frames from the cache, where a crop costs only its own bytes, and the others from the footage."""

    def __init__(self, file: Path, footage: Footage, count: int, kept: Sequence[bool]) -> None:
        self.file, self.footage, self.shape = file, footage, (count, *footage.shape[1:])
        self._kept = kept
        self._slots = [0, *accumulate(kept)]
        self.stored_shape = (sum(compress(_block_lengths(count), kept)), *self.shape[1:])

    def holds(self, frames: range) -> bool:
        return all(self._kept[frames[0] // _BLOCK : frames[-1] // _BLOCK + 1])

    def slot(self, index: int) -> int:
        return self._slots[index // _BLOCK] * _BLOCK + index % _BLOCK

    def __getitem__(self, key: tuple[slice, slice, slice]) -> np.ndarray:
        frames = range(self.shape[0])[key[0]]
        if self.holds(frames):
            with suppress(OSError, ValueError):  # anything in the cache may be deleted
                stored = np.memmap(self.file, _dtype(self.footage), "r", shape=self.stored_shape)
                return stored[self.slot(frames[0]) :][: len(frames), key[1], key[2]]
        return self.footage[key]


@dataclass(frozen=True)
class ScannedVideo:
    array: CachedFrames
    scenes: list[range]
    damaged: list[int]


class FrameCache:
    """Shares `cache_gb` among a data set's footage, in evenly spread blocks where not all of it fits."""

    def __init__(self, options: FootageOptions, everything: Iterable[Footage]) -> None:
        self._options = options
        self._folder = cache_folder("video-frames")
        self._in_use: dict[Path, int] = {}
        total = sum(self._count(footage) * _frame_bytes(footage) for footage in everything)
        self.share = min(options.cache_gb * 1e9 / max(total, 1), 1)
        self._credit = 0.0

    def scan(self, *twins: Footage) -> list[ScannedVideo]:
        """Of footage of equal length, which gets the same frames cached."""
        count, kept = self._count(twins[0]), []
        for length in _block_lengths(count):
            size = length * sum(map(_frame_bytes, twins))
            self._credit += self.share * size
            kept.append(self._credit >= size)
            self._credit -= kept[-1] * size
        return [self._scan(footage, count, kept) for footage in twins]

    def _count(self, footage: Footage) -> int:
        return min(footage.shape[0], self._options.max_frames or footage.shape[0])

    def _scan(self, footage: Footage, count: int, kept: list[bool]) -> ScannedVideo:
        files = [(str(file.resolve()), *_stamp(file)) for file in footage.files]
        key = _VERSION, files, footage.format, count, self._options.scene_cuts
        advice = "Set ZOO_CACHE to another folder, or use --set cache_gb=0."
        with cache_entry(self._folder.name, key, advice) as entry:
            index, pixels = entry.with_suffix(".json"), Path(f"{entry}-{zlib.crc32(bytes(kept)):08x}.frames")
            array = CachedFrames(pixels, footage, count, kept)
            save = any(kept) and self._reserve(pixels, array.stored_shape[0] * _frame_bytes(footage))
            found = _stored(index)
            if found is None or save:
                if count * _frame_bytes(footage) > _ANNOUNCED_BYTES:
                    _log.info("Reading the %d frames of %s once.", count, footage.path)
                found = self._decode(array, save)
                index.write_text(json.dumps(found))
        return ScannedVideo(array, [range(*span) for span in found["scenes"]], found["damaged"])

    def _reserve(self, pixels: Path, size: int) -> bool:
        """Whether to write the file. Room is made by removing what other data sets used longest ago."""
        self._in_use[pixels] = size
        if pixels.exists():
            pixels.touch()
            return False
        spare = self._options.cache_gb * 1e9 - sum(self._in_use.values())
        others = {file: _stamp(file) for file in self._folder.glob("*.frames") if file not in self._in_use}
        for file in sorted(others, key=others.__getitem__, reverse=True):
            spare -= others[file][1]
            if spare < 0:
                with suppress(OSError):
                    file.unlink()
        if size > shutil.disk_usage(self._folder).free / 2:
            _log.warning(
                "%s is short of space, so reading is slow. Set ZOO_CACHE, or lower cache_gb.", self._folder
            )
            return False
        return True

    def _decode(self, array: CachedFrames, save: bool) -> dict[str, Any]:
        damaged: list[int] = []
        frames = array.footage.frames(array.shape[0], self._options.fps, damaged.append)
        if save:
            frames = _saving(frames, array)
        scenes = []
        for _, run in groupby(number_scenes(frames, self._options.scene_cuts), key=lambda pair: pair[0]):
            indexes = [frame.index for _, frame in run]
            scenes.append((indexes[0], indexes[-1] + 1))
        return {"scenes": scenes, "damaged": damaged}


def _saving(frames: Iterable[Frame], array: CachedFrames) -> Iterator[Frame]:
    partial, size = array.file.with_suffix(".partial"), _frame_bytes(array.footage)
    try:
        with partial.open("wb") as file:
            for frame in frames:
                if array.holds(range(frame.index, frame.index + 1)):
                    file.seek(array.slot(frame.index) * size)
                    file.write(frame.pixels.tobytes())
                yield frame
            file.truncate(array.stored_shape[0] * size)
        partial.replace(array.file)
    finally:
        partial.unlink(missing_ok=True)


def _stored(index: Path) -> dict[str, Any] | None:
    try:
        return json.loads(index.read_text())
    except (OSError, ValueError):
        return None


def _stamp(file: Path) -> tuple[int, int]:
    try:
        status = file.stat()
    except OSError:
        return 0, 0
    return status.st_mtime_ns, status.st_size


def _block_lengths(count: int) -> list[int]:
    return [min(_BLOCK, count - start) for start in range(0, count, _BLOCK)]


def _frame_bytes(footage: Footage) -> int:
    return math.prod(footage.shape[1:]) * _dtype(footage).itemsize


def _dtype(footage: Footage) -> np.dtype:
    return np.dtype(np.uint16 if footage.format == "yuv10" else np.uint8)
