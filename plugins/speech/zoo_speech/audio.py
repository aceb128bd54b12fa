"""Sound files, at any rate, depth and number of channels."""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import soundfile
import soxr

from zoo import Audio, SampleError
from zoo.audio import to_mono
from zoo.files import writing
from zoo.limits import Limit

SUFFIXES = (".wav", ".flac", ".ogg", ".oga", ".opus", ".mp3", ".aiff", ".aif")
SECONDS = Limit("ZOO_MAX_AUDIO_SECONDS", 3600, "seconds")

_SILENT_SWING = 3e-4  # from trough to crest: ten steps of 16-bit audio, which dither stays under
_BLOCK = 16_384


@dataclass(frozen=True)
class Clip:
    """A raw sample: a sound file, or its samples from `start` to `stop`."""

    path: str
    text: str = ""
    start: int = 0
    stop: int | None = None
    mel_file: str = ""  # raw features to use in place of an analysis
    pitch_file: str = ""


@dataclass(frozen=True)
class Header:
    frames: int
    rate: int
    silent: bool

    @property
    def seconds(self) -> float:
        return self.frames / self.rate


@contextmanager
def _opened(path: str | Path) -> Iterator[soundfile.SoundFile]:
    try:
        # Opened here, since libsndfile tells a missing file from a forbidden one only as "System error".
        with open(path, "rb") as stream, soundfile.SoundFile(stream.fileno(), closefd=False) as file:
            yield file
    except OSError as error:
        raise SampleError(f"Cannot read {path}: {error.strerror}. Check the path.") from error
    except soundfile.LibsndfileError as error:
        cause = error.error_string.rstrip(".") if os.path.getsize(path) else "The file is empty"
        raise SampleError(f"Cannot read {path}: {cause}. Save it again as WAV, FLAC, OGG or MP3.") from error


def probe(path: str | Path) -> Header:
    """Reads no further than the first sound."""
    with _opened(path) as file:
        while len(block := file.read(_BLOCK, "float32", always_2d=True)):
            if not np.ptp(block, axis=0).max() <= _SILENT_SWING:
                return Header(file.frames, file.samplerate, silent=False)
        return Header(file.frames, file.samplerate, silent=True)


def read(clip: Clip, rate: int) -> np.ndarray:
    """Mono float32 in -1..1, at `rate`."""
    with _opened(clip.path) as file:
        own_rate, count = file.samplerate, (clip.stop or file.frames) - clip.start
        if count / own_rate > SECONDS.value:
            raise SampleError(SECONDS.refusal(f"{clip.path} lasts {count / own_rate:,.0f} seconds"))
        if clip.start:
            file.seek(clip.start)
        channels = file.read(count, "float32", always_2d=True)
    if not np.isfinite(channels).all():
        raise SampleError(f"{clip.path} holds samples that are not numbers. Export it again.")
    sound = to_mono(channels)
    sound = sound if own_rate == rate else soxr.resample(sound, own_rate, rate)
    if not len(sound):
        raise SampleError(f"{clip.path} is empty: it holds no sound. Replace or remove it.")
    peak = np.abs(sound).max()
    return sound / peak if peak > 2 else sound  # float files are sometimes written at an integer's scale


def unclipped(audio: Audio) -> Audio:
    """Turned down if it would clip."""
    return Audio(audio.waveform / max(1.0, float(abs(audio.waveform).max()) / 0.99), audio.rate)


def write(path: Path, audio: Audio) -> dict[str, str | float]:
    """Writes 16-bit WAV, and returns the fields of a prediction's record."""
    with writing(path) as file:
        file.write_bytes(unclipped(audio).as_wav())
    return {"output": str(path), "seconds": round(len(audio.waveform) / audio.rate, 3)}
