"""The pitch of speech, by YAAPT (Zahorian and Hu, 2008)."""

import warnings

import numpy as np
import soxr

from zoo_speech.features import Features

_RATE = 8000  # YAAPT looks at nothing above 1.5 kHz
_FINEST_STEP = 0.01  # seconds; its smoothing counts frames
_MARGIN = 800  # samples of padding, so that its frames reach both ends
_PIECE = 20 * _RATE  # its memory grows with the length, and its loudness threshold is one for all


def track_pitch(sound: np.ndarray, features: Features, pitch_range: tuple[int, int]) -> np.ndarray:
    """Hz at the centre of each frame of the features, and 0 where it is unvoiced."""
    narrow = np.pad(soxr.resample(sound.astype(np.float64), features.sample_rate, _RATE), _MARGIN)
    step = max(features.hop / features.sample_rate, _FINEST_STEP)
    centres = np.arange(len(sound) // features.hop + 1) * (features.hop * _RATE / features.sample_rate)
    pitch = np.zeros(len(centres), np.float32)
    for frames in np.array_split(np.arange(len(centres)), int(centres[-1] // _PIECE) + 1):
        start, stop = int(centres[frames[0]]), int(centres[frames[-1]]) + 2 * _MARGIN
        places, values = _yaapt(narrow[start:stop], step, pitch_range)
        wanted = centres[frames] + _MARGIN - start
        if (voiced := values > 0).any():
            pitch[frames] = np.interp(wanted, places[voiced], values[voiced])
            pitch[frames] *= np.interp(wanted, places, voiced) >= 0.5
    return pitch


def _yaapt(sound: np.ndarray, step: float, pitch_range: tuple[int, int]) -> tuple[np.ndarray, np.ndarray]:
    # Imported here, as it brings in scipy, which cached features and synthesis do not need.
    from amfm_decompy import basic_tools, pYAAPT

    nothing = np.zeros(0), np.zeros(0)
    if not sound.any():
        return nothing
    with warnings.catch_warnings(), np.errstate(all="ignore"):
        warnings.simplefilter("ignore")
        try:
            found = pYAAPT.yaapt(
                basic_tools.SignalObj(sound, _RATE),
                frame_space=1000 * step,
                f0_min=pitch_range[0],
                f0_max=pitch_range[1],
                fft_length=4096,
                bp_forder=74,
            )
        except (IndexError, ValueError):  # how it fails where it finds no voiced frame
            return nothing
    delay = 37  # of its band-pass filter
    return np.asarray(found.frames_pos) - delay, np.nan_to_num(found.samp_values)
