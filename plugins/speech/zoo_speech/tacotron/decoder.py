"""The attention decoder, which makes `reduction` frames a step."""

from dataclasses import dataclass, field
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from zoo_speech.options import TacotronOptions
from zoo_speech.tacotron.attention import Attention, Memory
from zoo_speech.tacotron.blocks import Prenet, recurrent

_USUAL_LEVEL, _USUAL_SPREAD = 0.35, 0.15  # of speech's mels


@dataclass
class Decoded:
    mel: Tensor  # (batch, frames, mels)
    attention: Tensor  # (batch, steps, symbols)
    stop: Tensor | None  # (batch, steps): logits
    pitch: Tensor | None  # (batch, frames, 2): octaves above `REFERENCE_PITCH`, and the logit of voicing


@dataclass
class State:
    """What a decoder carries from one call to the next."""

    query: Tensor
    context: Tensor
    weights: Tensor
    layers: list[Any] = field(default_factory=lambda: [None, None])


class Decoder(nn.Module):
    def __init__(self, options: TacotronOptions) -> None:
        super().__init__()
        memory, width, self.mels = 2 * options.width, options.decoder_width, options.mels
        self.reduction = options.reduction
        self.centre, self.spread = (_USUAL_LEVEL, _USUAL_SPREAD) if options.standardise else (0.0, 1.0)
        pace = float(options.symbols_per_second) * options.reduction * options.hop / options.sample_rate
        block = options.reduction * options.mels
        self.prenet = Prenet(block, options.width, options.decoder_dropout, always_drop=True)
        self.query = nn.GRUCell(options.width + memory, options.query_width)
        self.attention = Attention(
            options.query_width, memory, options.attention_width, pace if options.monotonic else None
        )
        self.join = nn.Linear(options.query_width + memory, width)
        self.layers = nn.ModuleList(recurrent(options.cell, width, width) for _ in range(2))
        self.frames = nn.Linear(width, block)
        self.stop = nn.Linear(width, 1) if options.stop_token else None
        self.pitch = nn.Linear(width, 2 * options.reduction) if options.predict_pitch else None

    def standardised(self, mel: Tensor) -> Tensor:
        return (mel - self.centre) / self.spread

    def start(self, memory: Memory) -> State:
        batch, symbols, channels = memory.values.shape
        first = torch.eye(1, symbols, device=memory.values.device).expand(batch, -1)
        return State(first.new_zeros(batch, self.query.hidden_size), first.new_zeros(batch, channels), first)

    def teach(self, mel: Tensor, memory: Memory) -> Decoded:
        """Each step reads the true frames of the step before."""
        return self(F.pad(mel, (0, 0, self.reduction, -self.reduction)), memory, self.start(memory))

    def forward(self, previous: Tensor, memory: Memory, state: State) -> Decoded:
        """Takes a step for every `reduction` frames of `previous`, and advances `state`."""
        batch = len(previous)
        inputs = self.prenet(self.standardised(previous).reshape(batch, -1, self.reduction * self.mels))
        # Only attention needs its own last result, so all other layers run on whole sequences.
        steps = []
        for heard in inputs.unbind(1):
            state.query = self.query(torch.cat([heard, state.context], 1), state.query)
            state.weights = self.attention(state.query, state.weights, memory)
            state.context = torch.bmm(state.weights[:, None], memory.values).squeeze(1)
            steps.append((state.query, state.context, state.weights))
        queries, contexts, weights = (torch.stack(each, 1) for each in zip(*steps, strict=True))
        x = self.join(torch.cat([queries, contexts], -1))
        for number, layer in enumerate(self.layers):
            change, state.layers[number] = layer(x, state.layers[number])
            x = x + change
        return Decoded(
            self.frames(x).float().reshape(batch, -1, self.mels) * self.spread + self.centre,
            weights,
            None if self.stop is None else self.stop(x).float().squeeze(-1),
            None if self.pitch is None else self.pitch(x).float().reshape(batch, -1, 2),
        )
