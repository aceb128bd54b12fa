"""Reading frames and sound, and remembering those of the videos that come up again."""

import functools
import os
from collections.abc import Hashable
from contextlib import suppress
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import torch
from torch import Tensor

from zoo import SampleError
from zoo.video import Video
from zoo_action.clips.footage import Clip, Footage, FrameFolder, VideoSpan, open_footage
from zoo_action.clips.log_mel import BANDS, HOP, RATE, mel_power

_HEARD_WHOLE = 15  # seconds; of longer videos, only a clip's own span is decoded
_BYTES_PER_CLIP, _BYTES_PER_NAME, _INDEX_BYTES_PER_FRAME = 2000, 200, 16
_LARGEST_SHARE = 0.125  # of the memory, for one video


class Memory:
    """A budget of bytes. Nothing is dropped: with epochs in turn, it would go before its next use."""

    def __init__(self, megabytes: float) -> None:
        self.megabytes = megabytes
        self._free = megabytes * 2**20
        self._readers: dict[Hashable, Reader] = {}
        self._videos: dict[Hashable, Video] = {}

    def __reduce__(self) -> tuple[Any, ...]:
        return Memory, (self.megabytes,)

    def claim(self, size: int) -> bool:
        if fits := size <= min(self._free, self.megabytes * 2**20 * _LARGEST_SHARE):
            self._free -= size
        return fits

    def open(self, clip: Clip) -> "Reader":
        identity = _identity(clip.source) if isinstance(clip.source, str) else None
        if known := self._readers.get((identity, clip.span)):
            return known
        reader = Reader(footage := open_footage(clip, self._video), self)
        size = _BYTES_PER_CLIP + _BYTES_PER_NAME * footage.length * isinstance(footage, FrameFolder)
        if identity and (identity in self._videos or not isinstance(footage, VideoSpan)) and self.claim(size):
            self._readers[identity, clip.span], reader.is_kept = reader, True
        return reader

    def _video(self, path: str) -> Video:
        """The parts of a long video share its index, which takes a scan of the whole file."""
        if (identity := _identity(path)) not in self._videos:
            video = _recent_video(path, identity)
            if not (identity and self.claim(_BYTES_PER_CLIP + _INDEX_BYTES_PER_FRAME * len(video))):
                return video
            self._videos[identity] = video
        return self._videos[identity]


@functools.lru_cache(maxsize=16)
def _recent_video(path: str, identity: Hashable) -> Video:
    return Video(path)


def _identity(path: str) -> Hashable:
    """A file that is written anew is another one. None for one that is not there."""
    with suppress(OSError):
        status = os.stat(path)
        return os.path.abspath(path), status.st_mtime_ns, status.st_size
    return None


@dataclass
class Reader:
    """What it gives never depends on what it remembers."""

    footage: Footage
    memory: Memory
    is_kept: bool = False
    _visits: dict[int, int] = field(default_factory=dict)
    _frames: dict[int, dict[int, np.ndarray]] = field(default_factory=dict)
    _power: Tensor | None = None

    def frames(self, indexes: list[int], short_side: int, training: bool) -> dict[int, np.ndarray]:
        """Testing asks for the same frames each time. Training comes to all, so it decodes them at once."""
        size, known = self.footage.size_at(short_side), self._frames.setdefault(short_side, {})
        frame_bytes = 3 * size[0] * size[1]
        self._visits[short_side] = visits = self._visits.get(short_side, 0) + training
        if training and visits == 2 and self.is_kept and self.memory.claim(frame_bytes * self.footage.length):
            with suppress(SampleError):  # a damaged frame spoils only the clips that take it
                known |= enumerate(self.footage.read(list(range(self.footage.length)), size))
        missing = sorted(set(indexes) - known.keys())
        fresh = dict(zip(missing, self.footage.read(missing, size), strict=True)) if missing else {}
        if not training and self.is_kept and self.memory.claim(frame_bytes * len(fresh)):
            known |= fresh
        return {index: known[index] if index in known else fresh[index] for index in indexes}

    def mel_power(self, first: int, last: int) -> Tensor:
        """(steps, bands) for the time that these frames take; zeros where there is no sound."""
        span = self.footage
        if not isinstance(span, VideoSpan) or not span.has_sound:
            return torch.zeros(1, BANDS)
        start, stop = span.time_of(first), span.time_of(last + 1)
        origin, end = span.time_of(0), span.time_of(span.length)
        if end - origin > _HEARD_WHOLE:
            return mel_power(span.video.sound(RATE, start, stop))
        power = mel_power(span.video.sound(RATE, origin, end)) if self._power is None else self._power
        if self._power is None and self.is_kept and self.memory.claim(power.nbytes):
            self._power = power
        begin, finish = (int((time - origin) * RATE / HOP) for time in (start, stop))
        return power[begin : max(finish, begin + 1)]
