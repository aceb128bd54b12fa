"""The raw samples of this plugin's two kinds of data. They read no pixel until a task asks for a box."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple, Protocol

import numpy as np
import torch
from torch import Tensor

from zoo_video_sr.colour import HDR, SDR, hdr_to_sdr, sdr_to_hdr, to_codes
from zoo_video_sr.resample import mirror


class FrameArray(Protocol):
    """Frames (N, H, W, 3) of code values that take three slices, as a numpy array does."""

    @property
    def shape(self) -> tuple[int, ...]: ...

    def __getitem__(self, key: tuple[slice, slice, slice], /) -> Any: ...


class Box(NamedTuple):
    top: int
    left: int
    height: int
    width: int

    def grown(self, margin: int) -> "Box":
        return Box(self.top - margin, self.left - margin, self.height + 2 * margin, self.width + 2 * margin)


def read_box(array: FrameArray, start: int, stop: int, box: Box) -> Tensor:
    """(T, 3, H, W). Where the box leaves the frame, it is filled with the mirror image."""
    top, left = max(box.top, 0), max(box.left, 0)
    frames = array[start:stop, top : box.top + box.height, left : box.left + box.width]
    planar = np.moveaxis(frames, -1, 1)
    pixels = torch.from_numpy(np.array(planar, np.int16 if planar.dtype == np.uint16 else None, order="C"))
    for dim, before, size in ((-2, top - box.top, box.height), (-1, left - box.left, box.width)):
        pixels = mirror(pixels, dim, before, size - before - pixels.shape[dim])
    return pixels


@dataclass(frozen=True)
class Clip:
    """Kind "video-clips": the frames `start` to `stop` of an array of 8-bit RGB, all from one scene."""

    array: FrameArray
    start: int
    stop: int
    scene: str = ""
    opens: bool = True  # whether the scene begins with this clip
    closes: bool = True

    @classmethod
    def of(cls, sample: "Clip | FrameArray") -> "Clip":
        """A user's own `Dataset` may give plain arrays."""
        if isinstance(sample, Clip):
            return sample
        frames = np.asarray(sample)
        if frames.ndim != 4 or frames.shape[-1] != 3 or frames.dtype != np.uint8:
            raise TypeError(f"A clip must be uint8 (T, H, W, 3), not {frames.dtype} {frames.shape}")
        return cls(frames, 0, len(frames))

    def __len__(self) -> int:
        return self.stop - self.start

    @property
    def size(self) -> tuple[int, ...]:
        return self.array.shape[1:3]

    def read(self, times: Sequence[int], box: Box) -> Tensor:
        first = min(times)
        frames = read_box(self.array, self.start + first, self.start + max(times) + 1, box)
        wanted = [time - first for time in times]
        return frames if wanted == list(range(len(frames))) else frames[wanted]


@dataclass(frozen=True)
class Pair:
    """Kind "sdr-hdr-pairs": one frame in SDR and in HDR. A side that is missing is derived from the other."""

    sdr: FrameArray | None  # 8-bit RGB, or YUV if `sdr_is_yuv`; the HDR's size over 1, 2 or 4
    hdr: FrameArray | None  # 10-bit YUV
    index: int
    scene: str = ""
    sdr_is_yuv: bool = False
    peak_nits: float = 1000.0  # of the curve that derives a missing side

    @property
    def size(self) -> tuple[int, ...]:
        array = self.sdr if self.hdr is None else self.hdr
        assert array is not None
        return array.shape[1:3]

    @property
    def ratio(self) -> int:
        return 1 if self.sdr is None else self.size[0] // self.sdr.shape[1]

    def read(self, box: Box, tint: Callable[[Tensor], Tensor] | None = None) -> tuple[Tensor, Tensor]:
        """SDR and HDR YUV (1, 3, H, W) in 0..1, for a box in HDR pixels that `ratio` divides.

        `tint` changes the RGB from which HDR is derived. A real HDR frame cannot follow it, and ignores it.
        """
        span = self.index, self.index + 1
        hdr = None if self.hdr is None else read_box(self.hdr, *span, box) / HDR.peak
        if self.sdr is None:
            assert hdr is not None
            return SDR.encode(to_codes(hdr_to_sdr(hdr, self.peak_nits)) / 255), hdr
        sdr = read_box(self.sdr, *span, Box(*(side // self.ratio for side in box))) / 255
        if hdr is None:
            sdr = tint(sdr) if tint else sdr
            hdr = sdr_to_hdr(sdr, self.peak_nits)
        return sdr if self.sdr_is_yuv else SDR.encode(sdr), hdr
