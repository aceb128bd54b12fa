"""Carrying a source's sound into a video that is being written."""

from collections.abc import Generator, Iterator
from fractions import Fraction
from itertools import chain
from pathlib import Path
from typing import Any

from zoo.video.files import opened, pyav

# What players take in each container. Other sound is encoded again, as AAC.
_EVERYWHERE = {"aac", "mp3", "ac3", "eac3", "alac"}
_COPIED = {
    "mp4": _EVERYWHERE,
    "mov": _EVERYWHERE | {"pcm_s16le", "pcm_s24le"},
    "matroska": _EVERYWHERE | {"opus", "vorbis", "flac", "pcm_s16le", "pcm_s24le"},
}
_AAC_BITS_PER_CHANNEL = 96_000


class SoundTrack:
    """One sound stream, moved along as the pictures advance so that neither piles up in memory.

    `start` is the time on the source's clock that becomes 0.
    """

    def __init__(self, path: Path, source: Any, output: Any, start: float) -> None:
        self._output = output
        codec = source.codec_context
        copy = codec.codec.canonical_name in _COPIED[output.format.name]
        if copy:
            self._stream = output.add_stream_from_template(source)
        else:
            rates = pyav().Codec("aac", "w").audio_rates
            rate = codec.sample_rate if codec.sample_rate in rates else 48_000
            channels = codec.layout.nb_channels
            layout = {1: "mono", 6: "5.1", 8: "7.1"}.get(channels, "stereo")
            self._stream = output.add_stream("aac", rate, layout=layout)
            self._stream.bit_rate = min(_AAC_BITS_PER_CHANNEL, 3 * rate) * self._stream.layout.nb_channels
        self._stream.disposition = source.disposition
        if source.language:
            self._stream.metadata["language"] = source.language
        self._packets = self._read(path, source.index, start, copy)
        self._waiting: Any = None

    def advance(self, until: float) -> None:
        """Write the packets that begin before this time of the output."""
        while (packet := self._waiting or next(self._packets, None)) is not None:
            self._waiting = packet
            if packet.pts * packet.time_base >= until:
                return
            self._waiting, packet.stream = None, self._stream
            self._output.mux(packet)

    def close(self) -> None:
        self._packets.close()

    def _read(self, path: Path, number: int, start: float, copy: bool) -> Generator[Any, None, None]:
        with opened(path) as container:
            source = container.streams[number]
            packets = _shifted(
                container.demux(source), start, (source.start_time or 0) + (source.duration or 0)
            )
            yield from packets if copy else self._encoded(packets)

    def _encoded(self, packets: Iterator[Any]) -> Iterator[Any]:
        av, encoder = pyav(), self._stream.codec_context
        resampler = av.AudioResampler(encoder.format, encoder.layout, encoder.sample_rate)
        position = None  # in samples; counted, since the source's stamps are often rounded
        for packet in chain(packets, [None]):
            if position is None and packet is not None:
                position = round(packet.pts * packet.time_base * encoder.sample_rate)
            for decoded in [None] if packet is None else packet.decode():
                for frame in resampler.resample(decoded):
                    frame.pts, frame.time_base = position, Fraction(1, encoder.sample_rate)
                    position += frame.samples
                    yield from self._stream.encode(frame)
        yield from self._stream.encode(None)


def _shifted(packets: Iterator[Any], start: float, last_tick: int) -> Iterator[Any]:
    """Packets from `start` on, with rising stamps from there. The one before primes the decoder."""
    previous, expected = None, 0
    for packet in packets:
        if not packet.size:
            continue
        if packet.pts is not None and 0 < last_tick - packet.pts < (packet.duration or 0):
            packet.duration = last_tick - packet.pts  # the rest is the encoder's padding
        stamp = expected if packet.pts is None else packet.pts - round(start / packet.time_base)
        if previous is not None and stamp <= previous:
            stamp = max(expected, previous + 1)
        previous, expected = stamp, stamp + (packet.duration or 0)
        if expected >= 0:
            packet.pts = packet.dts = stamp
            yield packet
