"""The neural filter blocks, and the sinc filters that mix two branches. All are causal."""

from typing import cast

import torch
from torch import Tensor, nn
from torch.nn import functional as F

SIDE_TAPS = 15


class FilterBlock(nn.Module):
    scale: Tensor

    def __init__(self, width: int, layers: int, scale: float) -> None:
        super().__init__()
        self.expand = nn.Linear(1, width, bias=False)
        self.convs = nn.ModuleList(
            nn.Conv1d(width, width, 3, dilation=2**n, bias=False) for n in range(layers)
        )
        self.narrow = nn.Linear(width, width // 4, bias=False)
        self.output = nn.Linear(width // 4, 1, bias=False)
        # Stored, so that weights sound the same in a model whose new blocks would have another scale.
        self.register_buffer("scale", torch.tensor(scale))
        self.reach = 2 * (2**layers - 1)

    def forward(self, signal: Tensor, context: Tensor) -> Tensor:
        """Takes (batch, samples, 1) and (batch, samples, width)."""
        # tanh(x) is 2 sigmoid(2x) - 1, and a CPU's sigmoid is several times faster.
        hidden, context = self.expand(signal).tanh(), context - 1
        for number, conv in enumerate(self.convs):
            dilation, weight = 2**number, cast(Tensor, conv.weight)
            # As an image one row high and channels-last, which convolves faster than a sequence.
            image = F.pad(hidden, (0, 0, 2 * dilation, 0)).mT[:, :, None]
            change = F.conv2d(image, 2 * weight[:, :, None], dilation=(1, dilation))[:, :, 0].mT
            hidden = (hidden + context).add_(change.sigmoid(), alpha=2)
        return signal + self.output((self.narrow(hidden) * self.scale).tanh()).tanh()


def sinc_taps(cutoff: Tensor) -> tuple[Tensor, Tensor]:
    """Taps 0..15 of symmetric low- and high-pass filters, for cut-offs (..., 1) as fractions of Nyquist."""
    n = torch.arange(1, SIDE_TAPS + 1, device=cutoff.device)
    window = 0.54 + 0.46 * torch.cos(2 * torch.pi * n / (2 * SIDE_TAPS + 1))
    side = torch.sin(torch.pi * n * cutoff) * (window / (torch.pi * n))
    gain_at_zero = cutoff + 2 * side.sum(-1, keepdim=True)
    gain_at_nyquist = 1 - cutoff - 2 * (side * (1 - 2 * (n % 2))).sum(-1, keepdim=True)
    return torch.cat([cutoff, side], -1) / gain_at_zero, torch.cat([1 - cutoff, -side], -1) / gain_at_nyquist


def mix(harmonic: Tensor, noise: Tensor, cutoff: Tensor) -> Tensor:
    """The first below the cut-off and the second above it, 15 samples late. All are (batch, samples, 1)."""
    low, high = sinc_taps(cutoff.float())
    return (low * _folded(harmonic) + high * _folded(noise)).sum(-1)


def _folded(signal: Tensor) -> Tensor:
    """For each sample, the sums of the pairs of inputs that share a tap."""
    padded = F.pad(signal[..., 0], (2 * SIDE_TAPS, 0))
    shifted = [padded[:, start : start - 2 * SIDE_TAPS or None] for start in range(2 * SIDE_TAPS + 1)]
    pairs = [shifted[SIDE_TAPS - n] + shifted[SIDE_TAPS + n] for n in range(1, SIDE_TAPS + 1)]
    return torch.stack([shifted[SIDE_TAPS], *pairs], -1)
