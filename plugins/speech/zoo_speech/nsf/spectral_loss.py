"""The distance of two sounds' log power spectra, at three resolutions."""

import torch
from torch import Tensor

_RESOLUTIONS = ((512, 320, 80), (128, 80, 40), (2048, 1920, 640))  # FFT, window and hop
_FLOOR = 1e-5


class SpectralLoss:
    """The sum over resolutions of the mean squared, or absolute, difference. Sounds are (..., samples)."""

    kind = "waveform"

    def __init__(self, absolute: bool = False) -> None:
        self.absolute = absolute

    def __call__(self, made: Tensor, real: Tensor) -> Tensor:
        differences = (_log_power(made, *sizes) - _log_power(real, *sizes) for sizes in _RESOLUTIONS)
        return torch.stack([(d.abs() if self.absolute else d.square()).mean() for d in differences]).sum()


def _log_power(sound: Tensor, fft_size: int, window: int, hop: int) -> Tensor:
    hann = torch.hann_window(window, device=sound.device)
    spectrum = torch.stft(
        sound.float(), fft_size, hop, window, hann, pad_mode="constant", return_complex=True
    )
    return (spectrum.real.square() + spectrum.imag.square() + _FLOOR).log()
