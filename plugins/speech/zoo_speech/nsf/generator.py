"""The generator: a harmonic and a noise branch, each filtered under the features' control."""

import torch
from torch import Tensor, nn

from zoo import Facts
from zoo_speech.features import Features
from zoo_speech.nsf.excitation import NOISE, Excitation
from zoo_speech.nsf.filters import SIDE_TAPS, FilterBlock, mix
from zoo_speech.nsf.smoothing import upsample
from zoo_speech.options import NsfOptions

_SAMPLES_AT_ONCE = 200_000
_SMOOTHING_FRAMES = 4  # that a sample's context and cut-off reach on either side, with one to spare
_CUTOFF_SECONDS = 0.02


class Condition(nn.Module):
    mean: Tensor
    spread: Tensor

    def __init__(self, options: NsfOptions, facts: Facts) -> None:
        super().__init__()
        inputs, width = options.mels + 1, options.width
        for name, default in ("mean", 0.0), ("spread", 1.0):
            measured = facts.get(f"feature_{name}", ())
            self.register_buffer(
                name, torch.tensor(measured if len(measured) == inputs else [default] * inputs)
            )
        has_lstm = options.condition == "lstm"
        self.lstm = nn.LSTM(inputs, width // 2, batch_first=True, bidirectional=True) if has_lstm else None
        sizes = [width] if has_lstm else [inputs, width, width]
        self.convs = nn.ModuleList(nn.Conv1d(size, width, 3, padding=1) for size in sizes)

    def forward(self, mel: Tensor, pitch: Tensor) -> tuple[Tensor, Tensor]:
        """A frame's context, (batch, frames, width), and its cut-off as a fraction of Nyquist."""
        standard = (torch.cat([mel, pitch[..., None]], -1) - self.mean) / self.spread
        with torch.autocast(mel.device.type, enabled=False):  # many CPUs have no LSTM in half precision
            hidden = (standard if self.lstm is None else self.lstm(standard)[0]).mT
        for conv in self.convs:
            hidden = conv(hidden).tanh()
        hidden = hidden.mT.float()
        cutoff = 0.3 + 0.4 * (pitch[..., None] > 0) + 0.2 * hidden[..., -1:]
        return torch.cat([hidden[..., :-1], standard[..., -1:]], -1), cutoff


class Generator(nn.Module):
    def __init__(self, options: NsfOptions, facts: Facts) -> None:
        super().__init__()

        def block(layers: int) -> FilterBlock:
            return FilterBlock(options.width, layers, 1 / layers if options.mean_scale else 0.1)

        self.hop = options.hop
        self.register_buffer("feature_settings", Features.of(options).as_tensor())
        self.condition = Condition(options, facts)
        self.excitation = Excitation(options.sample_rate, options.hop)
        blocks = [block(options.layers) for _ in range(options.blocks)]
        self.harmonic, self.noise = nn.ModuleList(blocks), block(options.noise_layers)
        self._reach = max(sum(each.reach for each in blocks), self.noise.reach) + 2 * SIDE_TAPS
        self._cutoff_average = min(round(_CUTOFF_SECONDS * options.sample_rate), 4 * options.hop)

    def forward(self, mel: Tensor, pitch: Tensor, samples_at_once: int = _SAMPLES_AT_ONCE) -> Tensor:
        """From (batch, frames, mels) and (batch, frames) in Hz to (batch, frames x hop).

        Long inputs go through the filters in overlapping pieces, with the same result in bounded memory.
        """
        context, cutoff = self.condition(mel, pitch)
        source = self.excitation(pitch)
        noise = NOISE * torch.randn_like(source)
        hop, size, pieces = self.hop, max(samples_at_once // self.hop, 1), []
        for start in range(0, mel.shape[1], size):
            first = max(start - self._reach // hop - 1 - _SMOOTHING_FRAMES, 0)
            frames = slice(first, start + size + _SMOOTHING_FRAMES)
            samples = slice(frames.start * hop, frames.stop * hop)
            piece = self.filter(source[:, samples], noise[:, samples], context[:, frames], cutoff[:, frames])
            pieces.append(piece[:, (start - first) * hop :][:, : size * hop])
        return torch.cat(pieces, 1)

    def filter(self, harmonic: Tensor, noise: Tensor, context: Tensor, cutoff: Tensor) -> Tensor:
        context = upsample(context, self.hop, (self.hop, self.hop))
        for block in self.harmonic:
            harmonic = block(harmonic, context)
        with torch.autocast(cutoff.device.type, enabled=False):
            cutoff = upsample(cutoff, self.hop, (self._cutoff_average,))
        return mix(harmonic, self.noise(noise, context), cutoff)
