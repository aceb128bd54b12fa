"""Reading a span of a video's sound."""

from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np

from zoo.audio import to_mono
from zoo.video.files import opened, pyav

_PRIMING_SECONDS = 0.25  # a decoder needs the packets before the first that is heard
_GAP_SECONDS = 0.02  # stamps that are off by less than this were only rounded


def read_sound(path: Path, rate: int, start: float, count: int) -> np.ndarray:
    """`count` mono samples from `start` on the file's clock, and silence where the file has none."""
    sound = np.zeros(count, np.float32)
    pieces: list[tuple[int, np.ndarray]] = []
    with opened(path) as container:
        stream = container.streams.best("audio")
        if stream is None:
            return sound
        target = round((start - _PRIMING_SECONDS) / stream.time_base)
        if target > (stream.start_time or 0):
            container.seek(target, stream=stream)
        position = None
        for frame in _resampled(container.decode(stream), rate):
            stamped = (position or 0) if frame.time is None else round((frame.time - start) * rate)
            if position is None or abs(stamped - position) > _GAP_SECONDS * rate:
                position = stamped
            if position >= count:
                break
            if position + frame.samples > 0:
                channels = frame.to_ndarray().reshape(frame.samples, -1)
                pieces.append((max(position, 0), channels[max(-position, 0) : count - position]))
            position += frame.samples
    if not pieces:
        return sound
    mixed = np.zeros((count, max(piece.shape[1] for _, piece in pieces)), np.float32)
    for offset, piece in pieces:
        mixed[offset : offset + len(piece), : piece.shape[1]] = piece
    return to_mono(mixed)


def _resampled(frames: Iterator[Any], rate: int) -> Iterator[Any]:
    """A broadcast may change its rate or channels on the way, which one resampler would refuse."""
    resampler, form = None, None
    for frame in frames:
        if form != (form := (frame.format.name, frame.layout.name, frame.sample_rate)):
            yield from resampler.resample(None) if resampler else ()
            resampler = pyav().AudioResampler("flt", frame.layout, rate)
        assert resampler is not None
        yield from resampler.resample(frame)
    yield from resampler.resample(None) if resampler else ()
