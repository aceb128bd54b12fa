"""One pass over footage, which finds its scenes and keeps its decoded frames on disk."""

import hashlib
import json
import logging
import math
import shutil
from collections.abc import Iterable, Iterator
from contextlib import suppress
from dataclasses import dataclass
from itertools import groupby
from pathlib import Path
from typing import Any

import numpy as np
from filelock import FileLock

from zoo import ZooError, cache_folder
from zoo.video import Frame
from zoo_video_sr.clips import Reel
from zoo_video_sr.data.cuts import number_scenes
from zoo_video_sr.data.footage import Footage
from zoo_video_sr.options import FootageOptions

_VERSION = 1  # of the decoding and of the rule for cuts
_ANNOUNCED_BYTES = 500e6
_log = logging.getLogger("zoo")


@dataclass(frozen=True)
class CachedReel:
    """Frames from the cache, where a crop costs only its own bytes; or from the footage, if that is gone."""

    file: Path
    shape: tuple[int, ...]
    footage: Footage

    def __getitem__(self, key: tuple[slice, slice, slice]) -> np.ndarray:
        try:
            return np.memmap(self.file, _dtype(self.footage), "r", shape=self.shape)[key]
        except (OSError, ValueError):
            return self.footage[key]


@dataclass(frozen=True)
class Survey:
    reel: Reel
    scenes: list[range]
    damaged: list[int]


class Surveyor:
    """Shares `cache_gb` among the footage of a data set. What other data sets left goes first."""

    def __init__(self, options: FootageOptions) -> None:
        self._options = options
        self._folder = cache_folder("video-frames")
        self._in_use: dict[Path, int] = {}

    def survey(self, footage: Footage) -> Survey:
        count = min(footage.shape[0], self._options.max_frames or footage.shape[0])
        shape = (count, *footage.shape[1:])
        size = math.prod(shape) * _dtype(footage).itemsize
        pixels = self._folder / f"{self._key(footage, count)}.frames"
        index = pixels.with_suffix(".json")
        try:
            with FileLock(pixels.with_suffix(".lock")):  # the other ranks wait, and then find it done
                keep = self._reserve(pixels, size)
                found = _stored(index)
                if found is None or (keep and not pixels.exists()):
                    if size > _ANNOUNCED_BYTES:
                        _log.info("Reading the %d frames of %s once.", count, footage.path)
                    found = self._scan(footage, count, pixels if keep else None)
                    index.write_text(json.dumps(found))
        except OSError as error:
            raise ZooError(
                f"Cannot write to the cache {self._folder}: {error.strerror}. "
                "Set ZOO_CACHE to another folder, or use --set cache_gb=0."
            ) from error
        reel = CachedReel(pixels, shape, footage) if keep else footage
        return Survey(reel, [range(*span) for span in found["scenes"]], found["damaged"])

    def _key(self, footage: Footage, count: int) -> str:
        files = [(str(file.resolve()), *_stamp(file)) for file in footage.files]
        identity = (_VERSION, files, footage.format, count, self._options.scene_cuts)
        return hashlib.sha256(repr(identity).encode(errors="surrogatepass")).hexdigest()[:32]

    def _reserve(self, pixels: Path, size: int) -> bool:
        spare = self._options.cache_gb * 1e9 - sum(self._in_use.values()) - size
        if spare < 0 or (not pixels.exists() and size > shutil.disk_usage(self._folder).free / 2):
            return False
        self._in_use[pixels] = size
        if pixels.exists():
            pixels.touch()
            return True
        others = {file: _stamp(file) for file in self._folder.glob("*.frames") if file not in self._in_use}
        for file in sorted(others, key=others.__getitem__, reverse=True):
            spare -= others[file][1]
            if spare < 0:
                with suppress(OSError):
                    file.unlink()
        return True

    def _scan(self, footage: Footage, count: int, pixels: Path | None) -> dict[str, Any]:
        damaged: list[int] = []
        frames = footage.frames(count, self._options.fps, damaged.append)
        if pixels:
            frames = _saving(frames, pixels, count)
        scenes = []
        for _, run in groupby(number_scenes(frames, self._options.scene_cuts), key=lambda pair: pair[0]):
            indexes = [frame.index for _, frame in run]
            scenes.append((indexes[0], indexes[-1] + 1))
        return {"scenes": scenes, "damaged": damaged}


def _saving(frames: Iterable[Frame], path: Path, count: int) -> Iterator[Frame]:
    partial = path.with_suffix(".partial")
    try:
        with partial.open("wb") as file:
            size = 0
            for frame in frames:
                size = frame.pixels.nbytes
                file.seek(frame.index * size)
                file.write(frame.pixels.tobytes())
                yield frame
            file.truncate(count * size)
        partial.replace(path)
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


def _dtype(footage: Footage) -> np.dtype:
    return np.dtype(np.uint16 if footage.format == "yuv10" else np.uint8)
