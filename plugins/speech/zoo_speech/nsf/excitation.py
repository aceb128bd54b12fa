"""The source module: sines at the pitch and its overtones."""

import torch
from torch import Tensor, nn

HARMONICS = 8
NOISE = 0.1 / 3

_AMPLITUDE, _VOICED_NOISE = 0.1, 0.003
_FRAMES_AT_ONCE = 2000


class Excitation(nn.Module):
    def __init__(self, sample_rate: int, hop: int) -> None:
        super().__init__()
        self.sample_rate, self.hop = sample_rate, hop
        self.merge = nn.Linear(HARMONICS, 1)

    def forward(self, pitch: Tensor) -> Tensor:
        """From (batch, frames) in Hz to (batch, samples, 1)."""
        parts = (each.split(_FRAMES_AT_ONCE, 1) for each in (pitch, self.phases(pitch)))
        return torch.cat([self.merge(self.sines(*part)).tanh() for part in zip(*parts, strict=True)], 1)

    def phases(self, pitch: Tensor, first: Tensor | None = None) -> Tensor:
        """In turns, where each frame starts. Summed in float64 and wrapped, so long clips do not drift."""
        device = "cpu" if pitch.is_mps else pitch.device  # MPS has no float64
        turns = pitch.to(device).double() * self.hop / self.sample_rate
        first = torch.rand(len(pitch), 1, HARMONICS, device=device) if first is None else first.to(device)
        harmonics = torch.arange(1, HARMONICS + 1, device=device)
        phases = (turns.cumsum(1) - turns)[..., None] * harmonics + first * (harmonics > 1)
        return phases.frac().float().to(pitch.device)

    def sines(self, pitch: Tensor, phases: Tensor, noise: Tensor | None = None) -> Tensor:
        """(batch, samples, harmonics), with their noise."""
        rates = (pitch[..., None] * torch.arange(1, HARMONICS + 1, device=pitch.device) / self.sample_rate)[
            :, :, None
        ]
        turns = phases[:, :, None] + rates * torch.arange(1, self.hop + 1, device=pitch.device)[:, None]
        audible = (rates > 0) & (rates < 0.5)  # an overtone past Nyquist would fold back
        sines = _AMPLITUDE * audible * torch.sin(2 * torch.pi * turns)
        noise = torch.randn_like(sines) if noise is None else noise
        return (sines + torch.where(rates > 0, _VOICED_NOISE, NOISE) * noise).flatten(1, 2)
