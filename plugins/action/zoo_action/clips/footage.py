"""One view of a video file, a folder of frames, or an array: the frames that a clip may take."""

import math
import os
import re
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
from PIL import Image

from zoo import SampleError, images
from zoo.files import natural_key, walk
from zoo.video import ImageSequence, Video


@dataclass(frozen=True)
class Span:
    """A part of a video. A video's frames count from 0; a folder's have the numbers in their names."""

    first: float = 0
    last: float = math.inf  # the last frame that belongs to it
    start: float = 0  # seconds
    end: float = math.inf
    may_be_cut: bool = False  # a file that is no longer than the part is that part, cut out already

    def __str__(self) -> str:
        parts = (
            (self.first, self.last, "frames {:.0f} to {:.0f}"),
            (self.start, self.end, "{:.3f} to {:.3f} s"),
        )
        words = [form.format(low, high) for low, high, form in parts if (low, high) != (0, math.inf)]
        return ", ".join(words).replace("to inf s", "s on").replace("to inf", "on")


WHOLE = Span()


@dataclass(frozen=True, eq=False)
class Clip:
    """The first half of a raw sample. Nothing of it has been read."""

    source: str | np.ndarray  # a video file, a folder of frames, or uint8 (frames, height, width, 3)
    span: Span = WHOLE
    name: str = ""  # equal for the parts of one video, wherever the data lies


class Footage:
    name: str
    length: int
    size: tuple[int, int]  # width and height, in square pixels
    has_sound = False

    def read(self, indexes: list[int], size: tuple[int, int]) -> np.ndarray:
        """uint8 (frames, height, width, 3)."""
        raise NotImplementedError

    def size_at(self, short_side: int) -> tuple[int, int]:
        width, height = (round(side * short_side / min(self.size)) for side in self.size)
        return width, height


class VideoSpan(Footage):
    def __init__(self, path: str, span: Span, video: Video) -> None:
        self.name, self.video = path, video
        if span.may_be_cut and video.duration <= span.end - span.start + 1:
            span = WHOLE
        self.size, self.has_sound = self.video.display_size, self.video.has_sound
        self._first = max(int(span.first), self.video.index_at(span.start))
        self.length = int(min(span.last + 1, self.video.index_at(span.end))) - self._first
        if self.length < 1:
            raise SampleError(
                f"The listed part of {path} holds no frame: the video has {len(self.video):,} frames, in "
                f"{self.video.duration:.2f} s. Correct its start and end."
            )

    def read(self, indexes: list[int], size: tuple[int, int]) -> np.ndarray:
        return self.video.read([self._first + index for index in indexes], size=size)

    def time_of(self, index: int) -> float:
        """When a frame begins, in seconds; for `length`, when the last one ends."""
        times, index = self.video.times, self._first + index
        return float(times[index]) if index < len(times) else self.video.duration


class FrameFolder(Footage):
    def __init__(self, path: str, span: Span) -> None:
        if (span.start or span.end < math.inf) and not span.may_be_cut:
            raise SampleError(
                f"{path} is a folder of frames, which have no times. List frame numbers instead."
            )
        names = sorted(filter(is_frame, next(walk(path))[2]), key=natural_key)
        kept = [name for at, name in enumerate(names) if span.first <= _number(name, at) <= span.last]
        if not kept:
            which = f"of the listed numbers, among its {len(names):,}" if names else "at all"
            raise SampleError(f"{path} holds no frame {which}. Check the folder and the list.")
        self._images = ImageSequence([os.path.join(path, name) for name in kept])
        self.name, self.length, self.size = path, len(kept), self._images.display_size

    def read(self, indexes: list[int], size: tuple[int, int]) -> np.ndarray:
        return self._images.read(indexes, size=size)


class ArrayFootage(Footage):
    def __init__(self, frames: np.ndarray) -> None:
        if frames.dtype != np.uint8 or frames.ndim != 4 or frames.shape[3] != 3 or not frames.size:
            raise SampleError(
                f"A clip must be uint8 (frames, height, width, 3), not {frames.dtype} {frames.shape}."
            )
        self.name, self._frames = "the array", frames
        self.length, self.size = len(frames), (frames.shape[2], frames.shape[1])

    def read(self, indexes: list[int], size: tuple[int, int]) -> np.ndarray:
        frames = (Image.fromarray(self._frames[index]) for index in indexes)
        return np.stack([np.asarray(frame.resize(size, Image.Resampling.BICUBIC)) for frame in frames])


def open_footage(clip: Clip, open_video: Callable[[str], Video] = Video) -> Footage:
    if not isinstance(clip.source, str):
        return ArrayFootage(clip.source)
    if os.path.isdir(clip.source):
        return FrameFolder(clip.source, clip.span)
    return VideoSpan(clip.source, clip.span, open_video(clip.source))


def is_frame(name: str) -> bool:
    """Tools that extract frames put pictures of the optical flow beside them, as flow_x_00001.jpg."""
    return images.is_image_name(name) and not name.startswith(("flow_x", "flow_y"))


def _number(name: str, position: int) -> int:
    numbers = re.findall(r"\d+", os.path.splitext(name)[0])
    return int(numbers[-1]) if numbers else position
