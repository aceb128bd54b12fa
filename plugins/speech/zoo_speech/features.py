"""Spectrograms, and the settings that they were made with. Time runs along the last axis but one."""

from dataclasses import astuple, dataclass, fields
from functools import cache
from typing import Any, Self

import torch
from torch import Tensor
from torch.nn import functional as F

from zoo import ZooError
from zoo.audio import mel_filters

_STYLES = ("librosa", "nii")
_MILLION = 1_000_000


@dataclass(frozen=True)
class Features:
    sample_rate: int
    fft_size: int
    window: int
    hop: int
    mels: int
    preemphasis: float
    mel_style: str

    @classmethod
    def of(cls, options: Any) -> Self:
        return cls(*(getattr(options, field.name) for field in fields(cls)))

    @property
    def bins(self) -> int:
        return self.fft_size // 2 + 1

    @property
    def lead(self) -> int:
        """Samples by which a vocoder's output starts early, as it makes each frame around its centre."""
        return 0 if self.mel_style == "nii" else self.hop // 2

    def stft(self, sound: Tensor) -> Tensor:
        """Complex (frames, bins), centred, with zeros beyond the ends."""
        window = self._window(sound.device)
        return torch.stft(
            sound, self.fft_size, self.hop, self.window, window, pad_mode="constant", return_complex=True
        ).mT

    def istft(self, spectrum: Tensor) -> Tensor:
        return torch.istft(spectrum.mT, self.fft_size, self.hop, self.window, self._window(spectrum.device))

    def magnitudes(self, sound: Tensor) -> Tensor:
        return self.stft(sound - self.preemphasis * F.pad(sound, (1, -1))).abs()

    def mel(self, sound: Tensor) -> Tensor:
        """(frames, mels), as levels."""
        return self.level(self.magnitudes(sound) @ self.filters().to(sound.device).T)

    def level(self, magnitude: Tensor) -> Tensor:
        """-80..20 dB as 0..1. For `nii`, the natural logarithm at the scale of 16-bit samples."""
        if self.mel_style == "nii":
            return (magnitude * 32768).clamp_min(1e-5).log()
        return ((20 * magnitude.clamp_min(1e-5).log10() + 80) / 100).clamp(1e-8, 1.0)

    def magnitude(self, level: Tensor) -> Tensor:
        if self.mel_style == "nii":
            return level.exp() / 32768
        return 10 ** ((level.clamp(0, 1) * 100 - 80) / 20)

    def invert_mel(self, mel: Tensor) -> Tensor:
        """The levels of a linear spectrogram that has about these mels."""
        sharp, smooth = _inverses(self, mel.device)
        bands = self.magnitude(mel.float())
        with torch.autocast(mel.device.type, enabled=False):
            # Least squares keeps the harmonics, but dips below zero between them.
            return self.level(torch.maximum(bands @ sharp, 0.1 * bands @ smooth))

    def filters(self) -> Tensor:
        """(mels, bins)"""
        return _filters(self)

    def _window(self, device: torch.device) -> Tensor:
        if self.mel_style == "nii":
            return F.normalize(torch.blackman_window(self.window, periodic=False, device=device), dim=0)
        return torch.hann_window(self.window, device=device)

    def as_tensor(self) -> Tensor:
        """To store among a net's weights. Whole numbers, which weight averaging leaves alone."""
        *sizes, preemphasis, style = astuple(self)
        return torch.tensor([*sizes, round(preemphasis * _MILLION), _STYLES.index(style)])

    @classmethod
    def from_tensor(cls, stored: Tensor) -> Self:
        rate, fft_size, window, hop, mels, preemphasis, style = stored.tolist()
        return cls(rate, fft_size, window, hop, mels, preemphasis / _MILLION, _STYLES[style])

    def differences(self, other: "Features", here: str, there: str) -> str:
        """Each setting that differs, by name; "" if none does."""
        ours, theirs = (astuple(Features.from_tensor(side.as_tensor())) for side in (self, other))
        rows = zip(fields(self), ours, theirs, strict=True)
        return "; ".join(f"{field.name} is {a} {here} and {b} {there}" for field, a, b in rows if a != b)

    def check_weights(self, tensors: dict[str, Tensor], strict: bool) -> dict[str, Tensor]:
        """Refuses weights that were trained on other features. Those that pass take on these settings."""
        own = self.as_tensor()
        stored = [name for name in tensors if f".{name}".endswith(".feature_settings")]
        for name in stored if strict else ():
            if differing := self.differences(Features.from_tensor(tensors[name]), "here", "in the weights"):
                raise ZooError(
                    f"The weights were trained on other features: {differing}. Use theirs, or retrain them "
                    "on these with --set load_strict=false."
                )
        return tensors | dict.fromkeys(stored, own)


@cache
def _filters(features: Features) -> Tensor:
    nii = features.mel_style == "nii"  # whose first band is the DC bin
    filters = torch.from_numpy(mel_filters(features.sample_rate, features.fft_size, features.mels - nii))
    return torch.cat([torch.eye(1, features.bins), F.normalize(filters, p=1)]) if nii else filters


@cache
def _inverses(features: Features, device: torch.device) -> tuple[Tensor, Tensor]:
    filters = features.filters()
    smooth = F.normalize(filters, p=1, dim=0) / filters.sum(1, keepdim=True).clamp_min(1e-8)
    return torch.linalg.pinv(filters.double(), rtol=1e-3).T.float().to(device), smooth.to(device)
