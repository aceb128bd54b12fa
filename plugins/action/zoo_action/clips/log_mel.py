"""The spectrogram that the audio tower takes."""

import functools
import math

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional as F

from zoo.audio import mel_filters

RATE, WINDOW, HOP, BANDS, STEPS = 16_000, 256, 160, 40, 100
GAIN = 1.0807e9
SETTINGS = {"rate": RATE, "fft_size": WINDOW, "hop": HOP, "mels": BANDS, "steps": STEPS, "gain": GAIN}
USAGE = (
    " Sounds are (batch, 1, steps, mels): the power under a Hann window, through HTK mel triangles that each "
    "sum to 1, averaged over the clip's span into `steps`. With x as that times `gain`, a value is ln x "
    "above e, and x / e below."
)


@functools.cache
def _bank() -> Tensor:
    bank = torch.from_numpy(mel_filters(RATE, WINDOW, BANDS, "htk"))
    return bank / bank.sum(1, keepdim=True)


def mel_power(sound: np.ndarray) -> Tensor:
    """(steps, BANDS), a step every HOP samples from the first."""
    window = torch.hann_window(WINDOW)
    spectrum = torch.stft(
        torch.tensor(sound), WINDOW, HOP, window=window, pad_mode="constant", return_complex=True
    )
    return (_bank() @ torch.view_as_real(spectrum).square().sum(-1)).T


def log_mel(power: Tensor) -> Tensor:
    """(1, STEPS, BANDS) for a span of any length. Steps are averaged, so no short sound falls between."""
    scaled = F.adaptive_avg_pool1d(power.T, STEPS).T * GAIN
    return torch.where(scaled > math.e, scaled.log(), scaled / math.e)[None].contiguous()
