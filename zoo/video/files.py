"""Opening video files, and telling why one does not open."""

import functools
import gc
import os
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from zoo.base.extras import require
from zoo_trainer.errors import SampleError, ZooError

SUFFIXES = (
    *(".mp4", ".m4v", ".mov", ".3gp", ".mkv", ".webm", ".avi", ".wmv", ".flv", ".ogv"),
    *(".mpg", ".mpeg", ".ts", ".mts", ".m2ts", ".mxf", ".y4m", ".h264", ".h265", ".hevc"),
)
_MATROSKA, _SEGMENT = b"\x1a\x45\xdf\xa3", b"\x18\x53\x80\x67"


def is_video_name(name: str | Path) -> bool:
    """Whether a name or path ends in one of `SUFFIXES`, in any case."""
    return str(name).lower().endswith(SUFFIXES)


@functools.cache
def _guard_forks() -> None:
    """Freeing a decoder waits for its threads. A forked process lacks them, so it must never collect one."""
    if hasattr(os, "register_at_fork"):
        os.register_at_fork(after_in_child=gc.freeze)


def pyav() -> Any:
    _guard_forks()
    av = require("av", "video", "Reading and writing video")
    # Older torchvision sends FFmpeg's log to Python. A decoder's thread that logs then blocks its own end.
    av.logging.set_level(None)
    return av


def unreadable(path: Path, cause: str, advice: str = "Replace the file, or leave it out.") -> SampleError:
    return SampleError(f"Cannot read the video {path}: {cause}. {advice}")


@contextmanager
def opened(path: Path) -> Iterator[Any]:
    """A PyAV container. FFmpeg's errors within the block become `SampleError`s."""
    av = pyav()
    try:
        # Without the scheme, FFmpeg takes a name such as `cam:1.mp4` for a network address.
        with av.open(f"file:{path}", metadata_errors="replace") as container:
            yield container
    except av.FFmpegError as error:
        if isinstance(error, OSError) and not isinstance(error, EOFError):
            raise unreadable(path, error.strerror or "", "Check the path and the file.") from error
        raise unreadable(path, f"it is damaged or not a video ({error.strerror})") from error


def choose_stream(path: Path, container: Any, number: int | None) -> int:
    """The position among the video streams: the one asked for, or else the largest picture."""
    streams = container.streams.video
    cover = pyav().stream.Disposition.attached_pic
    moving = [n for n, stream in enumerate(streams) if not stream.disposition & cover]
    if not moving:
        raise unreadable(path, "it has no video stream")
    if number is not None and number not in moving:
        raise ZooError(f"{path} has no video stream {number}. Choose from {', '.join(map(str, moving))}.")
    known = [n for n in moving if streams[n].codec_context is not None and number in (None, n)]
    if not known:
        raise unreadable(path, "PyAV has no decoder for it", "Convert it to H.264.")
    return max(known, key=lambda n: streams[n].codec_context.width * streams[n].codec_context.height)


def check_complete(path: Path, stream: Any) -> None:
    """Refuse a file that ends before its header says. FFmpeg would stop there without a word."""
    with path.open("rb") as file:
        declared = _declared_size(file.read(256))
    if entries := len(stream.index_entries):
        last = stream.index_entries[entries - 1]
        declared = max(declared, last.pos + last.size)
    if (size := path.stat().st_size) < declared:
        advice = "Copy it again, or rescue the rest with `ffmpeg -i IN -c copy OUT`."
        raise unreadable(path, f"it is cut short, at {size:,} of at least {declared:,} bytes", advice)


def _declared_size(head: bytes) -> int:
    """From an AVI or Matroska header. A live recording leaves the field all ones, for unknown."""
    if head.startswith(b"RIFF") and head[4:8] != b"\xff" * 4:
        return int.from_bytes(head[4:8], "little")
    if head.startswith(_MATROSKA) and (field := head.partition(_SEGMENT)[2]):
        length = 9 - field[0].bit_length()
        mask = (1 << 7 * length) - 1
        size = int.from_bytes(field[:length], "big") & mask
        return 0 if size == mask else len(head) - len(field) + length + size
    return 0
