"""Writing a video frame by frame."""

import logging
import math
import os
import uuid
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from fractions import Fraction
from pathlib import Path
from typing import Any, Self

import numpy as np

from zoo.video.colour import (
    BT709,
    HDR10,
    LAYOUTS,
    MATRICES,
    PRIMARIES,
    TRANSFERS,
    Colour,
    Converter,
    Format,
    to_frame,
)
from zoo.video.files import opened, pyav
from zoo.video.reader import Video
from zoo.video.sound import SoundTrack
from zoo_trainer.errors import ZooError, suggest

_CONTAINERS = {".mp4": "mp4", ".m4v": "mp4", ".mov": "mov", ".mkv": "matroska"}
_TICKS_PER_SECOND = 90_000  # at least; the clock is a multiple of the frame rate
_SMALLEST_HEVC_SIDE = 16


class VideoWriter:
    """Writes H.264, or HEVC for "yuv10". Use it in a `with` block: the file appears only when that succeeds.

    `like` supplies the defaults for rate, pixel aspect and colour, and the sound for the span of time that
    is written. The size is that of the first frame. "yuv10" is tagged as HDR10 unless `colour` says
    otherwise or `like` has more than 8 bits. A `crf` of 0 is lossless, and 51 is the worst.

    `write(pixels, time, duration)` takes times on the source's clock. All sound streams are kept for the span
    that is written, to the nearest packet. They are copied where players take their codec in that container,
    and encoded as AAC otherwise.

    - Odd sides and lossless files are stored with full chroma (4:4:4), which some hardware players refuse.
    - 10-bit frames need 16 pixels a side.
    - Subtitles, chapters and HDR10+ metadata are not carried over; HDR10's static metadata is.
    """

    def __init__(
        self,
        path: str | os.PathLike[str],
        like: Video | None = None,
        *,
        fps: float | Fraction | None = None,
        format: Format = "rgb",
        colour: Colour | None = None,
        pixel_aspect: Fraction | int | None = None,
        sound: bool = True,
        crf: float = 18,
    ) -> None:
        self.path = Path(path)
        if self.path.suffix.lower() not in _CONTAINERS:
            raise ZooError(f"Cannot write {self.path}: the name must end in one of {', '.join(_CONTAINERS)}.")
        if format not in LAYOUTS:
            raise ZooError(f"Unknown frame format '{format}'.{suggest(format, LAYOUTS)}")
        if not 0 <= crf <= 51 or not (fps is None or 0.001 <= fps <= 10_000):
            raise ZooError(f"Cannot write {self.path}: crf must lie in 0..51, and fps in 0.001..10000.")
        if like and self.path.resolve() == like.path.resolve():
            raise ZooError(f"Cannot write {self.path} over its own source. Choose another name.")
        self.fps = Fraction(fps or (like.fps if like else 25)).limit_denominator(1001)
        self.pixel_aspect = Fraction(pixel_aspect or (like.pixel_aspect if like else 1))
        self.colour = colour or _default_colour(like, format)
        self.count = 0  # frames written
        self._format, self._crf = format, crf
        self._sound_source = like if like and sound and like.has_sound else None
        self._converter = Converter(self.colour)
        self._tick = Fraction(1, self.fps.numerator * math.ceil(_TICKS_PER_SECOND / self.fps.numerator))
        self._partial = self.path.with_name(f".{uuid.uuid4().hex}.partial")
        self._output: Any = None
        self._stream: Any = None
        self._tracks: list[SoundTrack] = []
        self._held: Any = None  # a packet learns its duration from the next one
        self._start = self._end = self._latest = 0.0
        self._closed = False

    def __enter__(self) -> Self:
        return self

    def __exit__(self, error_type: type[BaseException] | None, *_: object) -> None:
        if error_type is None:
            self.close()
        else:
            self.discard()

    def write(self, pixels: np.ndarray, time: float | None = None, duration: float | None = None) -> None:
        """Add a frame (height, width, 3), at a time on the source's clock or else after the one before.

        The file starts at the first frame's time. A frame lasts until the next; the last one for `duration`,
        or else as long as the one before it.
        """
        pixels = np.asarray(pixels)
        self._check(pixels)
        moment = self._end if time is None else float(time)
        if not math.isfinite(moment) or (self.count and self._ticks(moment) <= self._ticks(self._latest)):
            raise ValueError(f"Frame times must rise, but {moment} follows {self._latest}")
        with self._writing():
            if not self.count:
                self._start = moment
                self._open(pixels.shape[1], pixels.shape[0])
            frame = self._converter.convert(to_frame(pixels, self._format), self._stream.pix_fmt)
            frame.pts, frame.time_base = self._ticks(moment), self._tick
            self._mux(self._stream.encode(frame))
        step = moment - self._latest if self.count and time is not None else float(1 / self.fps)
        self._latest, self._end = moment, moment + (duration or step)
        self.count += 1

    def close(self) -> None:
        """Finish the file and give it its name."""
        if self._closed:
            return
        with self._writing():
            if not self.count:
                raise ZooError(f"Cannot write {self.path}: it was given no frame.")
            self._mux(self._stream.encode(None))
            # Sound may outlast the pictures, and a whole copy keeps that tail.
            whole = self._sound_source and self._end > self._sound_source.duration - 1e-3
            self._release(self._ticks(self._end), math.inf if whole else self._end - self._start)
            self._output.close()
            self._partial.replace(self.path)
        self.discard()

    def discard(self) -> None:
        """Give up, and leave no file behind."""
        self._closed = True
        for track in self._tracks:
            track.close()
        if self._output is not None:
            with suppress(pyav().FFmpegError, OSError):
                self._output.close()
        self._output = self._stream = self._held = None
        with suppress(OSError):
            self._partial.unlink()

    def _ticks(self, time: float) -> int:
        return round((time - self._start) / self._tick)

    def _check(self, pixels: np.ndarray) -> None:
        if self._closed:
            raise ValueError(f"The writer of {self.path} is closed")
        dtype = np.dtype(np.uint16 if self._format == "yuv10" else np.uint8)
        size = (self._stream.height, self._stream.width) if self.count else pixels.shape[:2]
        if pixels.dtype != dtype or pixels.shape != (*size, 3) or not pixels.size:
            shape = f"{size[0]}, {size[1]}" if self.count else "height, width"
            raise ValueError(
                f"Frames must be {dtype} of shape ({shape}, 3), not {pixels.dtype} {pixels.shape}"
            )
        if self._format == "yuv10" and pixels.max() > 1023:
            raise ValueError(f"10-bit values end at 1023, but this frame reaches {pixels.max()}")

    @contextmanager
    def _writing(self) -> Iterator[None]:
        try:
            yield
        except BaseException as error:
            self.discard()
            if isinstance(error, OSError | pyav().FFmpegError):
                advice = "Check the folder and its free space."
                if self._tracks and not isinstance(error, OSError):
                    advice = "The source's sound may be damaged; try a copy without it."
                raise ZooError(f"Cannot write {self.path}: {error.strerror}. {advice}") from error
            raise

    def _open(self, width: int, height: int) -> None:
        if self._format == "yuv10" and min(width, height) < _SMALLEST_HEVC_SIDE:
            raise ZooError(
                f"Cannot write {self.path}: 10-bit frames need {_SMALLEST_HEVC_SIDE} pixels a side."
            )
        container = _CONTAINERS[self.path.suffix.lower()]
        self.path.parent.mkdir(parents=True, exist_ok=True)
        # The edit list is in milliseconds by default, too coarse for a late or trimmed sound track.
        options = {"movflags": "+faststart", "movie_timescale": str(self._tick.denominator)}
        self._output = pyav().open(
            f"file:{self._partial}",
            "w",
            container,
            container_options={} if container == "matroska" else options,
        )
        name, layout, options = _encoder(self._format, self.colour, self._crf, width, height)
        self._stream = self._output.add_stream(name, self.fps, options)
        self._stream.time_base = self._tick
        codec = self._stream.codec_context
        codec.width, codec.height, codec.pix_fmt, codec.time_base = width, height, layout, self._tick
        codec.sample_aspect_ratio = self.pixel_aspect
        codec.color_primaries, codec.color_trc = (
            PRIMARIES[self.colour.primaries],
            TRANSFERS[self.colour.transfer],
        )
        if layout != "rgb24":
            codec.colorspace, codec.color_range = MATRICES[self.colour.matrix], self.colour.range_code
        if name == "libx265" and container != "matroska":
            codec.codec_tag = "hvc1"  # the only tag that Apple's players take
        if self._sound_source:
            self._add_sound(self._sound_source)

    def _add_sound(self, video: Video) -> None:
        with opened(video.path) as container:
            for source in container.streams.audio:
                if source.codec_context is None or not source.codec_context.sample_rate:
                    message = "Sound stream %d of %s cannot be decoded, so %s lacks it."
                    logging.getLogger("zoo").warning(message, source.index, video.path, self.path)
                else:
                    self._tracks.append(
                        SoundTrack(video.path, source, self._output, video.origin + self._start)
                    )

    def _mux(self, packets: list[Any]) -> None:
        for packet in packets:
            if self._held is not None:
                self._release(packet.pts, float(packet.pts * self._tick))
            self._held = packet

    def _release(self, end: int, sound_until: float) -> None:
        self._held.duration = max(end - self._held.pts, 1)
        self._output.mux(self._held)
        for track in self._tracks:
            track.advance(sound_until)


def _default_colour(like: Video | None, format: Format) -> Colour:
    if format == "yuv10":
        return like.colour if like and like.bits > 8 else HDR10
    if like is None or (format == "rgb" and like.colour.hdr):  # the reader has tone-mapped it
        return BT709
    if format == "rgb":
        return Colour(primaries=like.colour.primaries, transfer=like.colour.transfer)
    return like.colour


def _encoder(
    format: Format, colour: Colour, crf: float, width: int, height: int
) -> tuple[str, str, dict[str, str]]:
    """The codec, pixel layout and options. Without B-frames, every container keeps uneven times exactly."""
    chroma = "444" if width % 2 or height % 2 or not crf else "420"  # halved chroma needs even sides
    options = {"preset": "veryfast", "crf": str(crf)}
    if format != "yuv10":
        options["bf"] = "0"
        return (
            ("libx264rgb", "rgb24", options)
            if format == "rgb" and not crf
            else ("libx264", f"yuv{chroma}p", options)
        )
    settings = {"log-level": "none", "bframes": 0, "lossless": int(not crf)}
    if width <= 64:
        settings["cutree"] = 0  # on such narrow frames, x265's lookahead writes outside its buffers
    metadata = {"master-display": colour.mastering_display, "max-cll": colour.light_level}
    settings |= {name: value for name, value in metadata.items() if value}
    options["x265-params"] = ":".join(f"{name}={value}" for name, value in settings.items())
    return "libx265", f"yuv{chroma}p10le", options
