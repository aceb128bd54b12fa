"""What models of sound share. `Video.sound` reads the sound of a video."""

import math
from typing import Literal

import numpy as np

from zoo_trainer.errors import ZooError

__all__ = ["mel_filters", "to_mono"]

_SLANEY_KNEE, _SLANEY_STEP = 15, math.log(6.4) / 27  # the mel of 1 kHz, and the log ratio of a mel above it


def mel_filters(
    rate: int, fft_size: int, mels: int, scale: Literal["slaney", "htk"] = "slaney"
) -> np.ndarray:
    """Float32 (mels, fft_size // 2 + 1): triangles of unit area in Hz, from 0 to half of `rate`.

    Slaney's scale is linear up to 1 kHz and then logarithmic. HTK's is 1127 ln(1 + f / 700).
    """
    nyquist = rate / 2
    if scale == "htk":
        edges = 700 * np.expm1(np.linspace(0, math.log1p(nyquist / 700), mels + 2))
    elif scale == "slaney":
        top = _SLANEY_KNEE + math.log(nyquist / 1000) / _SLANEY_STEP if nyquist > 1000 else nyquist * 3 / 200
        marks = np.linspace(0, top, mels + 2)
        curved = 1000 * np.exp((marks - _SLANEY_KNEE) * _SLANEY_STEP)
        edges = np.where(marks < _SLANEY_KNEE, marks * 200 / 3, curved)
    else:
        raise ZooError(f"Unknown mel scale '{scale}'. Choose slaney or htk.")
    low, peak, high = edges[:-2, None], edges[1:-1, None], edges[2:, None]
    hertz = np.fft.rfftfreq(fft_size, 1 / rate)
    triangles = np.minimum((hertz - low) / (peak - low), (high - hertz) / (high - peak)).clip(0)
    return (triangles * 2 / (high - low)).astype(np.float32)


def to_mono(channels: np.ndarray) -> np.ndarray:
    """The mean of (samples, channels), or the loudest channel where opposite polarities cancel in it."""
    if channels.shape[1] == 1 or not len(channels):
        return channels[:, 0]
    mean, powers = channels.mean(1), np.square(channels).mean(0)
    cancelled = np.square(mean).mean() < 0.25 * powers.max() / len(powers) ** 2
    return np.ascontiguousarray(channels[:, powers.argmax()]) if cancelled else mean
