"""Additive attention over the text, and the loss that draws it to the diagonal."""

import math
from dataclasses import dataclass

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from zoo_speech.tacotron.blocks import within

_GUIDE_WIDTH = 0.2
_LEAST_PRIOR = 1e-12


@dataclass
class Memory:
    """What attention needs of a batch of texts at every step."""

    values: Tensor  # (batch, symbols, channels)
    keys: Tensor
    lengths: Tensor
    bias: Tensor  # (batch, symbols): -inf on padding
    moves: Tensor | None  # (symbols, symbols): the prior's chance to go from one to another in a step


class Attention(nn.Module):
    """With a `pace`, in symbols a step, the last weights moved on by it are a prior for the next.

    That is the prior of Battenberg et al., 2020. Alignments then start out near the diagonal.
    """

    chances: Tensor | None

    def __init__(self, query: int, memory: int, width: int, pace: float | None) -> None:
        super().__init__()
        self.query = nn.Linear(query, width, bias=False)
        self.key = nn.Linear(memory, width, bias=False)
        self.score = nn.Linear(width, 1, bias=False)
        self.register_buffer(
            "chances", None if pace is None else torch.tensor(_poisson(pace)), persistent=False
        )

    def remember(self, values: Tensor, lengths: Tensor) -> Memory:
        size = values.shape[1]
        bias = torch.where(within(lengths, size), 0.0, -math.inf)
        moves = None
        if (chances := self.chances) is not None:
            places = torch.arange(size, device=values.device)
            ahead = places - places[:, None]
            moves = chances[ahead.clamp(0, len(chances) - 1)] * (ahead >= 0)
        return Memory(values, 2 * self.key(values), lengths, bias, moves)

    def forward(self, state: Tensor, previous: Tensor, memory: Memory) -> Tensor:
        """The weights, (batch, symbols)."""
        # tanh(x) is 2 sigmoid(2x) - 1, and softmax ignores the constant. A CPU's sigmoid is much faster.
        hidden = torch.add(memory.keys, self.query(state)[:, None], alpha=2).sigmoid()
        scores = torch.add(memory.bias, hidden @ self.score.weight[0], alpha=2)
        if memory.moves is not None:
            scores = scores + (previous @ memory.moves).float().clamp_min(_LEAST_PRIOR).log()
        return F.softmax(scores, -1)


def _poisson(mean: float) -> list[float]:
    """The chances of 0, 1, 2, ..., with the slight ones as 0. The last is one of those."""
    chances = (math.exp(n * math.log(mean) - mean - math.lgamma(n + 1)) for n in range(int(3 * mean) + 12))
    return [chance if chance > 1e-4 else 0.0 for chance in chances]


def off_diagonal(weights: Tensor, steps: Tensor, symbols: Tensor) -> Tensor:
    """Guided attention (Tachibana et al., 2018): for each clip, the mean penalty of a step, in 0..1."""
    time = (torch.arange(weights.shape[1], device=weights.device) + 0.5) / steps[:, None]
    place = (torch.arange(weights.shape[2], device=weights.device) + 0.5) / symbols[:, None]
    penalty = 1 - torch.exp(-((time[:, :, None] - place[:, None]) ** 2) / (2 * _GUIDE_WIDTH**2))
    return ((weights * penalty).sum(2) * within(steps, weights.shape[1])).sum(1) / steps
