"""The pitch of speech: peaks of the autocorrelation, and the best path through them (Boersma, 1993)."""

import numpy as np
import soxr
from numpy.lib.stride_tricks import sliding_window_view

from zoo_speech.features import Features

_RATE = 16_000
_PERIODS = 2.5  # of the lowest pitch, in a window
_CANDIDATES = 8
_FRAMES_AT_ONCE = 2000
# The paper's thresholds and costs. The last two are for a step of 10 ms.
_VOICING, _SILENCE, _OCTAVE, _OCTAVE_JUMP, _VOICING_CHANGE = 0.45, 0.03, 0.01, 0.35, 0.14


def track_pitch(sound: np.ndarray, features: Features, pitch_range: tuple[int, int]) -> np.ndarray:
    """Hz at the centre of each frame of the features, and 0 where it is unvoiced."""
    step, half = features.hop / features.sample_rate, int(_PERIODS * _RATE / pitch_range[0] / 2)
    centres = np.round(np.arange(len(sound) // features.hop + 1) * step * _RATE).astype(int)
    padded = np.pad(soxr.resample(sound - sound.mean(), features.sample_rate, _RATE), (half, half + 1))
    windows, peak = sliding_window_view(padded, 2 * half), max(np.abs(padded).max(), 1e-3)
    parts = np.split(centres, range(_FRAMES_AT_ONCE, len(centres), _FRAMES_AT_ONCE))
    found = [_candidates(windows[part] / peak, pitch_range) for part in parts]
    hertz, strengths = map(np.concatenate, zip(*found, strict=True))
    return _best_path(hertz, strengths, 0.01 / step).astype(np.float32)


def _autocorrelation(frames: np.ndarray, lags: int) -> np.ndarray:
    size = 1 << int(frames.shape[-1] + lags).bit_length()
    values = np.fft.irfft(np.abs(np.fft.rfft(frames, size)) ** 2)[..., :lags]
    return values / (values[..., :1] + 1e-12)


def _candidates(frames: np.ndarray, pitch_range: tuple[int, int]) -> tuple[np.ndarray, np.ndarray]:
    """Their pitches and strengths, (frames, candidates). The first stands for no pitch."""
    lowest, highest = pitch_range
    lags, window = np.arange(_RATE // highest, _RATE // lowest + 2), np.hanning(frames.shape[1])
    frames = (frames - frames.mean(1, keepdims=True)) * window
    likeness = _autocorrelation(frames, lags[-1] + 2) / _autocorrelation(window, lags[-1] + 2)
    before, at, after = (likeness[:, lags + shift] for shift in (-1, 0, 1))
    is_peak = (at > before) & (at >= after)
    # A parabola through three lags finds the peak between them.
    offset = is_peak * (before - after) / np.minimum(2 * (before + after - 2 * at), -1e-12)
    height, hertz = at - (before - after) * offset / 4, _RATE / (lags + offset)
    height = np.minimum(height, 1 / np.maximum(height, 1))  # above 1 it is an artefact of the window
    strength = np.where(is_peak, height + _OCTAVE * np.log2(hertz / lowest), -np.inf)
    best = np.argsort(-strength)[:, :_CANDIDATES]
    loudness = np.abs(frames).max(1, keepdims=True)
    unvoiced = _VOICING + np.maximum(0, 2 - loudness * (1 + _VOICING) / _SILENCE)
    hertz, strength = (np.take_along_axis(values, best, 1) for values in (hertz, strength))
    return np.hstack([0 * unvoiced, hertz]), np.hstack([unvoiced, strength])


def _best_path(hertz: np.ndarray, strengths: np.ndarray, cost_scale: float) -> np.ndarray:
    octaves, origins, totals = np.log2(np.maximum(hertz, 1)), [], strengths[0]
    for frame in range(1, len(hertz)):
        costs = _OCTAVE_JUMP * np.abs(octaves[frame, :, None] - octaves[frame - 1])
        costs[0, 1:] = costs[1:, 0] = _VOICING_CHANGE
        arrivals = totals - cost_scale * costs
        origins.append(arrivals.argmax(1))
        totals = arrivals.max(1) + strengths[frame]
    path = [totals.argmax()]
    for origin in reversed(origins):
        path.append(origin[path[-1]])
    return hertz[np.arange(len(hertz)), path[::-1]]
