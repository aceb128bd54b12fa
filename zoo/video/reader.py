"""Reading the frames of a video, in order or by index."""

import functools
import math
import os
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import closing
from dataclasses import dataclass
from fractions import Fraction
from pathlib import Path
from typing import Any

import numpy as np

from zoo.limits import check_pixels
from zoo.video.colour import LAYOUTS, Converter, Format, colour_of, side_data
from zoo.video.files import check_complete, choose_stream, opened, unreadable
from zoo.video.index import Index, build_index, first_frame
from zoo.video.listening import read_sound
from zoo_trainer.errors import ZooError, suggest


@dataclass(frozen=True)
class Frame:
    index: int  # among all frames of the video, from 0
    time: float  # seconds after the first frame
    duration: float  # seconds until the next frame at this stride, or until the end
    pixels: np.ndarray  # (height, width, 3), upright; the caller may keep and change it


class Video:
    """One video stream of a file: by default the largest, else the file's `stream`-th, from 0.

    It holds no open file, so it can be pickled, forked and shared by threads. The first use of its length,
    times or frames scans the file once; ask for `len(video)` before sending it to loader processes.

    `frames` and `read` take one of these formats:

    - `"rgb"`: uint8, by the file's matrix and range. PQ and HLG are tone-mapped to BT.709.
    - `"yuv8"`: uint8 code values, with chroma enlarged to full size and no change of matrix or range.
    - `"yuv10"`: The same as uint16 in 0..1023.

    Frames come upright: rotation and mirroring in the file's display matrix are applied. Non-square pixels
    stay as stored, unless you pass `size=video.display_size`. A file that names no matrix is read as BT.709
    if it is larger than standard definition, and else as BT.601; FFmpeg alone takes BT.601 for both.

    A frame read by index has the same pixels as that frame read in order. Frames that are predicted from a
    damaged one can show its traces until the next key frame.

    Frames that the scan itself cannot decode, such as those before a recording's first key frame, are counted
    in a warning and get no index. Damage that makes FFmpeg skip a stretch of the container shows only as a
    gap in `times`.
    """

    def __init__(self, path: str | os.PathLike[str], stream: int | None = None) -> None:
        self.path = Path(path).absolute()
        with opened(self.path) as container:
            self.stream = choose_stream(self.path, container, stream)
            source = container.streams.video[self.stream]
            check_pixels(source.codec_context.width, source.codec_context.height, str(self.path))
            check_complete(self.path, source)
            frame = first_frame(self.path, container, source)
            self.has_sound = bool(container.streams.audio)
            self.fps = _nominal_rate(source)  # `times` has the truth where the rate varies
            aspect = Fraction(source.sample_aspect_ratio or 1)
        self.colour = colour_of(frame)
        self.bits: int = max(component.bits for component in frame.format.components)
        self._first_packet, self._interlaced = frame.pts or 0, bool(frame.interlaced_frame)
        self._transposed, self._row_step, self._column_step = _orientation(frame)
        self.width: int = frame.height if self._transposed else frame.width
        self.height: int = frame.width if self._transposed else frame.height
        self.pixel_aspect = 1 / aspect if self._transposed else aspect  # a pixel's width over its height

    def __repr__(self) -> str:
        return f"Video({str(self.path)!r}, stream={self.stream})"

    def __len__(self) -> int:
        return len(self._index.edges) - 1

    def __bool__(self) -> bool:
        return True  # without scanning the file for its length

    @property
    def display_size(self) -> tuple[int, int]:
        """(width, height) in square pixels. Pass it as `size` for frames in their true proportions."""
        if self.pixel_aspect >= 1:
            return round(self.width * self.pixel_aspect), self.height
        return self.width, round(self.height / self.pixel_aspect)

    @property
    def times(self) -> np.ndarray:
        """Each frame's time in seconds, the first at 0."""
        return self._index.edges[:-1]

    @property
    def duration(self) -> float:
        return float(self._index.edges[-1])

    @property
    def origin(self) -> float:
        """The first frame's time on the file's own clock, by which other streams line up."""
        return self._index.origin

    def index_at(self, seconds: float) -> int:
        """The first frame at or after a time; `len(self)` if there is none."""
        return int(np.searchsorted(self.times, seconds - 1e-6))

    def frames(
        self,
        start: int = 0,
        stop: int | None = None,
        stride: int = 1,
        *,
        start_time: float = 0.0,
        format: Format = "rgb",
        size: tuple[int, int] | None = None,
        on_damage: Callable[[int], object] | None = None,
    ) -> Iterator[Frame]:
        """Stream frames from index `start` or from `start_time`, whichever is later, up to index `stop`.

        `size` is the (width, height) to scale to. A damaged frame raises `SampleError`, unless `on_damage`
        is given: that gets its index, and the frame is left out.
        """
        if stride < 1 or start < 0 or not 0 <= start_time < math.inf:
            raise ZooError(f"{self.path}: the stride must be 1 or more, and the start cannot be negative.")
        start = max(start, self.index_at(start_time))
        if start >= len(self):
            raise unreadable(
                self.path,
                f"its last frame is number {len(self) - 1:,}, at {self.times[-1]:.2f} s",
                "Choose an earlier start.",
            )
        stop = len(self) if stop is None else min(stop, len(self))
        edges = self._index.edges
        return (
            Frame(index, float(edges[index]), float(edges[min(index + stride, stop)] - edges[index]), pixels)
            for index, pixels in self._pixels(
                range(start, stop, stride), format, size, on_damage, threads=True
            )
        )

    def read(
        self, indexes: Iterable[int], *, format: Format = "rgb", size: tuple[int, int] | None = None
    ) -> np.ndarray:
        """A clip (frames, height, width, 3). Indexes may repeat, come in any order and count from the end."""
        try:
            wanted = [range(len(self))[index] for index in indexes]
        except IndexError:
            raise IndexError(f"{self.path} has only {len(self):,} frames") from None
        found = dict(self._pixels(sorted(set(wanted)), format, size, None, threads=False))
        return np.stack([found[index] for index in wanted])

    def sound(self, rate: int, start: float = 0.0, stop: float | None = None) -> np.ndarray:
        """Mono float32 at `rate`, between two times on the clock of `times`; silence where there is none."""
        stop = self.duration if stop is None else stop
        if rate < 1 or not -math.inf < start <= stop < math.inf:
            raise ZooError(
                f"{self.path}: sound needs a rate of 1 or more, and a start that is not after its stop."
            )
        return read_sound(self.path, rate, self.origin + start, round((stop - start) * rate))

    @functools.cached_property
    def _index(self) -> Index:
        return build_index(self.path, self.stream, float(1 / self.fps), self._first_packet, self._interlaced)

    def _pixels(
        self,
        indexes: Sequence[int],
        format: Format,
        size: tuple[int, int] | None,
        on_damage: Callable[[int], object] | None,
        threads: bool,
    ) -> Iterator[tuple[int, np.ndarray]]:
        if format not in LAYOUTS:
            raise ZooError(f"Unknown frame format '{format}'.{suggest(format, LAYOUTS)}")
        width, height = size or (self.width, self.height)
        if min(width, height) < 1:
            raise ZooError(f"Frames of {self.path} cannot be scaled to {width}x{height}.")
        stored_size = (height, width) if self._transposed else (width, height)
        converter = Converter(self.colour)
        with closing(self._index.decode(indexes, threads)) as decoded:
            for index, frame in zip(indexes, decoded, strict=True):
                if frame is not None:
                    pixels = converter.to_array(frame, format, stored_size)
                    pixels = pixels.swapaxes(0, 1) if self._transposed else pixels
                    yield index, pixels[:: self._row_step, :: self._column_step].copy()
                elif on_damage is None:
                    raise unreadable(self.path, f"frame {index:,}, at {self.times[index]:.2f} s, is damaged")
                else:
                    on_damage(index)


def _nominal_rate(stream: Any) -> Fraction:
    # The guess is exact for a steady rate, but can be as high as the clock's where the rate varies.
    guessed, average = stream.guessed_rate, stream.average_rate
    if guessed and (not average or not stream.duration or abs(guessed / average - 1) < 0.01):
        return Fraction(guessed)
    return Fraction(average or 25)


def _orientation(frame: Any) -> tuple[bool, int, int]:
    """The display matrix as (swap the axes, then the step over rows, the step over columns)."""
    if not (matrix := side_data(frame, "DISPLAYMATRIX")):
        return False, 1, 1
    x_to_x, x_to_y, _, y_to_x, y_to_y = np.frombuffer(matrix, np.int32)[:5].tolist()
    transposed = abs(x_to_y) > abs(x_to_x)
    down, across = (x_to_y, y_to_x) if transposed else (y_to_y, x_to_x)
    return transposed, -1 if down < 0 else 1, -1 if across < 0 else 1
