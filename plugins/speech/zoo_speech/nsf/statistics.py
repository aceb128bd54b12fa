"""The statistics by which the vocoder standardises its inputs."""

from contextlib import suppress

import torch

from zoo import Facts, SampleError, Samples
from zoo_speech.analysis import Analyser

_MEASURED_CLIPS = 24
_LEAST_SPREAD, _LEAST_PITCH_SPREAD = 0.02, 20  # for a band that is always silent, and a monotone


def feature_statistics(clips: Samples, analyser: Analyser) -> Facts:
    """The mean and spread of each band and of voiced pitch, in clips from all over the data."""
    mels, pitches = [], []
    for index in range(0, len(clips), -(-len(clips) // _MEASURED_CLIPS) or 1):
        with suppress(SampleError):  # reported when training reads it
            pitches.append(analyser.pitch(clips[index]))
            mels.append(analyser.mel(clips[index]))
    if not mels:
        return {}
    mel, pitch = torch.cat(mels), torch.cat(pitches)
    pitch = pitch[pitch > 0] if pitch.any() else torch.zeros(1)
    means = [*mel.mean(0).tolist(), float(pitch.mean())]
    spreads = mel.std(0, correction=0).clamp_min(_LEAST_SPREAD).tolist()
    spreads.append(max(float(pitch.std(correction=0)), _LEAST_PITCH_SPREAD))
    return {
        "feature_mean": [round(value, 4) for value in means],
        "feature_spread": [round(value, 4) for value in spreads],
    }
