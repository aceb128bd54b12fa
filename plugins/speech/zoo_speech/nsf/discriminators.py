"""HiFi-GAN's period and scale discriminators (Kong, Kim and Bae, 2020)."""

import math
from collections.abc import Callable, Iterable
from itertools import pairwise

from torch import Tensor, nn
from torch.nn import functional as F
from torch.nn.utils.parametrizations import spectral_norm, weight_norm

from zoo.losses import Verdict
from zoo_speech.options import NsfGanOptions

# The widest layer's channels over each layer's, then kernel, stride and groups.
_SCALE_LAYERS = (
    (8, 15, 1, 1),
    (8, 41, 2, 4),
    (4, 41, 2, 16),
    (2, 41, 4, 16),
    (1, 41, 4, 16),
    (1, 41, 1, 16),
    (1, 5, 1, 1),
)
_PAPER_WIDTH = 1024

Norm = Callable[[nn.Module], nn.Module]


class _Judge(nn.Module):
    def __init__(self, convs: Iterable[nn.Module], norm: Norm) -> None:
        super().__init__()
        self.convs = nn.ModuleList(map(norm, convs))

    def forward(self, x: Tensor) -> Verdict:
        features = []
        for conv in self.convs[:-1]:
            features.append(x := F.leaky_relu(conv(x), 0.1))
        scores = self.convs[-1](x)
        return Verdict(scores, [*features, scores])


def _period_judge(width: int, norm: Norm) -> _Judge:
    sizes = (1, width // 32, width // 8, width // 2, width)
    convs = [nn.Conv2d(inputs, outputs, (5, 1), (3, 1), (2, 0)) for inputs, outputs in pairwise(sizes)]
    convs += [nn.Conv2d(width, width, (5, 1), padding=(2, 0)), nn.Conv2d(width, 1, (3, 1), padding=(1, 0))]
    return _Judge(convs, norm)


def _scale_judge(width: int, norm: Norm) -> _Judge:
    convs, inputs = [], 1
    for narrowing, kernel, stride, groups in _SCALE_LAYERS:
        outputs = width // narrowing
        # A narrow net has fewer groups: those of a channel or two are slow, and learn little.
        groups = math.gcd(max(groups * width // _PAPER_WIDTH, min(groups, 2)), groups, inputs, outputs)
        convs.append(nn.Conv1d(inputs, outputs, kernel, stride, kernel // 2, groups=groups))
        inputs = outputs
    return _Judge([*convs, nn.Conv1d(width, 1, 3, padding=1)], norm)


def _unchanged(conv: nn.Module) -> nn.Module:
    return conv


class Discriminators(nn.Module):
    def __init__(self, options: NsfGanOptions, normalised: bool = True) -> None:
        super().__init__()
        usual, first = (weight_norm, spectral_norm) if normalised else (_unchanged, _unchanged)
        width, self.periods = options.discriminator_width, options.periods
        self.by_period = nn.ModuleList(_period_judge(width, usual) for _ in self.periods)
        self.by_scale = nn.ModuleList(
            _scale_judge(width, usual if scale else first) for scale in range(options.scales)
        )

    def forward(self, sound: Tensor) -> list[Verdict]:
        """Takes (batch, samples)."""
        sound, verdicts = sound[:, None], []
        for period, judge in zip(self.periods, self.by_period, strict=True):
            padded = F.pad(sound, (0, -sound.shape[-1] % period), mode="reflect")
            verdicts.append(judge(padded.unflatten(2, (-1, period))))
        for judge in self.by_scale:
            verdicts.append(judge(sound))
            sound = F.avg_pool1d(sound, 4, 2, 2)
        return verdicts
