"""Which packet holds which frame, and decoding any frame by that.

Timestamps can be missing, repeated or made up, and a seek can land anywhere. So packets are known by their
number in the file, which travels through the decoder in place of the timestamp.
"""

import logging
import math
from array import array
from collections.abc import Generator, Iterable, Iterator
from contextlib import suppress
from dataclasses import dataclass
from itertools import chain
from pathlib import Path
from typing import Any

import numpy as np

from zoo.video.files import opened, pyav, unreadable

_DECODE_ORDER_ONLY = ("avi", "asf")  # containers that store no presentation times
_EMPTY_MPEG4_PACKET = 16  # bytes; Xvid and DivX write such placeholders, which give no frame
_INTRA = 1  # the picture type of a frame that needs no other
_BEFORE: tuple[float, Any] = (-1, None)
_AFTER: tuple[float, Any] = (math.inf, None)
_KEY = np.dtype([(field, np.int64) for field in ("packet", "stamp", "position", "size", "frame")])


@dataclass(frozen=True)
class Index:
    path: Path
    stream: int
    origin: float  # the first frame's time on the file's own clock, which the sound shares
    edges: np.ndarray  # seconds from the first frame to each frame, and to the end
    frame_of_packet: np.ndarray  # -1 where a packet shows nothing
    keys: np.ndarray  # where decoding can start, by rising frame; the first is the start of the file

    def decode(self, wanted: Iterable[int], threads: bool) -> Generator[Any, None, None]:
        """A PyAV frame for each of the rising indexes, or None for one that is lost or damaged."""
        run = self._decode_from(0, threads)
        reached, frame = _BEFORE
        seekable = True
        try:
            for index in wanted:
                key = int(np.searchsorted(self.keys["frame"], index, "right")) - 1
                if seekable and (target := self.keys["frame"][key]) > reached + 1:
                    attempt = self._decode_from(key, threads)
                    first = next((pair for pair in attempt if pair[0] >= target), _AFTER)
                    # Some key frames only begin a gradual refresh, whose pictures differ from the true ones.
                    seekable = first[0] == target and first[1].pict_type == _INTRA
                    if seekable:
                        run, attempt, (reached, frame) = attempt, run, first
                    attempt.close()
                while reached < index:
                    reached, frame = next(run, _AFTER)
                yield frame if reached == index and not frame.is_corrupt else None
        finally:
            run.close()

    def _decode_from(self, key: int, threads: bool) -> Generator[tuple[Any, Any], None, None]:
        # A seek that overshoots is tried again from the key before; failing that, packets are counted off.
        for aim in (*range(key, max(key - 2, 0), -1), 0):
            with opened(self.path) as container:
                stream = container.streams.video[self.stream]
                stream.codec_context.thread_type = "AUTO" if threads else "NONE"
                packets = self._packets_from(
                    container, stream, self.keys[key], self.keys[aim] if aim else None
                )
                if packets is None:
                    continue
                for frame in _decode(stream, packets):
                    if frame.pts is not None and 0 <= frame.pts < len(self.frame_of_packet):
                        yield int(self.frame_of_packet[frame.pts]), frame
                return

    @staticmethod
    def _packets_from(container: Any, stream: Any, key: Any, aim: Any) -> Iterator[tuple[int, Any]] | None:
        if aim is None:
            return (pair for pair in enumerate(_packets(container, stream)) if pair[0] >= key["packet"])
        with suppress(pyav().FFmpegError):
            container.seek(int(aim["stamp"]), stream=stream)
            packets = _packets(container, stream)
            for packet in packets:
                if (packet.pos, packet.size) == (key["position"], key["size"]):
                    return enumerate(chain([packet], packets), int(key["packet"]))
                if (packet.pos or 0) > key["position"]:
                    break
        return None


def _packets(container: Any, stream: Any) -> Iterator[Any]:
    return (packet for packet in container.demux(stream) if packet.size)


def _decode(
    stream: Any, packets: Iterable[tuple[int, Any]], refused: list[int] | None = None
) -> Iterator[Any]:
    """Frames in the order of showing, each with its packet's number as `pts`. A bad packet gives none."""
    failure = pyav().FFmpegError
    for number, packet in chain(packets, [(0, None)]):
        if packet is not None:
            packet.pts = packet.dts = number
        try:
            frames = stream.codec_context.decode(packet)
        except failure:
            if refused is not None:
                refused.append(number)
            continue
        yield from frames


def first_frame(path: Path, container: Any, stream: Any) -> Any:
    for frame in _decode(stream, enumerate(_packets(container, stream))):
        return frame
    raise unreadable(path, "no frame of it can be decoded")


def build_index(path: Path, number: int, period: float, first_packet: int, interlaced: bool) -> Index:
    """One pass over the packets. They are decoded only where they do not map to frames one to one."""
    with opened(path) as container:
        stream = container.streams.video[number]
        table, keys = _scan(container, stream)
        codec, tick = stream.codec_context, float(stream.time_base)
        pts, dts, durations, sizes, hidden = table.T
        unstamped = container.format.name in _DECODE_ORDER_ONLY
        stamps = dts if unstamped else pts
        # Some muxers stamp reordered frames as they are decoded, and then only the decoder knows their order.
        unstamped = unstamped or bool(codec.has_b_frames and (np.diff(pts) > 0).all())
        regular = not (
            interlaced  # a packet may be one field
            or codec.name in ("vp8", "libvpx")  # its reference frames are packets that are never shown
            or (unstamped and codec.has_b_frames)
            or (codec.name == "mpeg4" and sizes.min() < _EMPTY_MPEG4_PACKET)
            or np.isnan(stamps).any()
            or len(np.unique(stamps)) < len(stamps)
            or (np.diff(dts) < 0).any()  # recordings joined end to end
        )
    if regular:
        shown = np.flatnonzero((hidden == 0) & (stamps >= stamps[first_packet]))
        shown = shown[np.argsort(stamps[shown])]
        lost = int((hidden == 0).sum()) - len(shown)  # a recording may start between two key frames
    else:
        with opened(path) as container:
            stream = container.streams.video[number]
            stream.codec_context.thread_type = "AUTO"
            refused: list[int] = []
            frames = _decode(stream, enumerate(_packets(container, stream)), refused)
            shown = np.array(list(dict.fromkeys(f.pts for f in frames if f.pts is not None)), np.int64)
        lost = len({*refused, *range(first_packet)} - {*shown.tolist(), *np.flatnonzero(hidden).tolist()})
    if not len(shown):
        raise unreadable(path, "no frame of it can be decoded")
    if lost:
        logging.getLogger("zoo").warning(f"{path}: frames that cannot be decoded are left out: {lost:,}.")

    times = (np.sort(stamps[shown]) if unstamped else stamps[shown]) * tick
    last = durations[shown[-1]] * tick
    if last <= 0 or abs(last - period) <= tick:  # Matroska rounds durations down to milliseconds
        last = period
    edges = _edges(times, last, period)

    frame_of_packet = np.full(len(table), -1, np.int64)
    frame_of_packet[shown] = np.arange(len(shown))
    keys["frame"] = frame_of_packet[keys["packet"]]
    keys = np.concatenate([np.zeros(1, _KEY), np.sort(keys[keys["frame"] > 0], order="frame")])
    return Index(path, number, float(np.nan_to_num(times[0])), edges, frame_of_packet, keys)


def _edges(times: np.ndarray, last: float, period: float) -> np.ndarray:
    """Where a time is missing or steps back, the frame follows the one before at the nominal rate."""
    steps = np.diff(times)
    starts = times[1:] - times[0] if (steps > 0).all() else np.where(steps > 0, steps, period).cumsum()
    starts = np.append(0, starts)
    return np.append(starts, starts[-1] + last)


def _scan(container: Any, stream: Any) -> tuple[np.ndarray, np.ndarray]:
    """A row (pts, dts, duration, size, hidden) for each packet, and the key frames."""
    rows, keys = array("d"), array("q")
    for number, packet in enumerate(_packets(container, stream)):
        pts, dts = (math.nan if stamp is None else stamp for stamp in (packet.pts, packet.dts))
        rows.extend((pts, dts, packet.duration or 0, packet.size, packet.is_discard))
        if packet.is_keyframe:
            position = -1 if packet.pos is None else packet.pos
            keys.extend((number, packet.pts or packet.dts or 0, position, packet.size, 0))
    return np.array(rows).reshape(-1, 5), np.array(keys, np.int64).view(_KEY)
