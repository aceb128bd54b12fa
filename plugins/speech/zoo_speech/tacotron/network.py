"""The whole net: encoder, decoder and post-net."""

import math
from dataclasses import dataclass

import torch
from torch import Tensor, nn

from zoo_speech.features import Features
from zoo_speech.options import TacotronOptions
from zoo_speech.tacotron.attention import Memory
from zoo_speech.tacotron.blocks import Cbhg, Prenet
from zoo_speech.tacotron.decoder import Decoded, Decoder
from zoo_speech.text import RESERVED

REFERENCE_PITCH = 160.0

SILENCE = 0.2  # the level of -60 dB
SLOWEST = 2.5  # times the usual duration, after which a sentence is given up
NEAR_THE_END = 0.75  # of the text: a stop before attention is there would cut the sentence


@dataclass
class Speech:
    """One text, spoken without a teacher."""

    mel: Tensor  # (frames, mels)
    attention: Tensor  # (steps, symbols)
    pitch: Tensor | None  # (frames,) in Hz, and 0 where it is unvoiced
    stopped: bool  # by the net's own decision


class Network(nn.Module):
    def __init__(self, options: TacotronOptions, symbols: int) -> None:
        super().__init__()
        self.options, self.features, width = options, Features.of(options), options.width
        self.register_buffer("feature_settings", self.features.as_tensor())
        self.embedding = nn.Embedding(RESERVED + symbols, 2 * width)
        nn.init.normal_(self.embedding.weight, std=0.3)
        self.prenet = Prenet(2 * width, width, options.encoder_dropout)
        self.encoder = Cbhg(width, options.encoder_kernels, width, options)
        self.decoder = Decoder(options)
        self.postnet = Cbhg(options.mels, options.postnet_kernels, 2 * width, options)
        self.spectrum = nn.Linear(2 * width, self.features.bins)

    def encode(self, symbols: Tensor, lengths: Tensor) -> Memory:
        lengths = self._seen(lengths, symbols)
        encoded = self.encoder(self.prenet(self.embedding(symbols)), lengths)
        return self.decoder.attention.remember(encoded, lengths)

    def linear(self, mel: Tensor, lengths: Tensor) -> Tensor:
        """The levels of the linear spectrogram, (batch, frames, bins)."""
        hidden = self.postnet(self.decoder.standardised(mel), self._seen(lengths, mel))
        base = (
            self.features.invert_mel(mel.detach()) if self.options.residual_postnet else self.decoder.centre
        )
        return base + self.spectrum(hidden).float() * self.decoder.spread

    def speak(self, symbols: Tensor, lengths: Tensor) -> list[Speech]:
        """Each step reads the frames that the last one made."""
        options, memory = self.options, self.encode(symbols, lengths)
        second = options.sample_rate / (options.hop * options.reduction)  # in steps
        limits = second * (1 + SLOWEST * lengths / float(options.symbols_per_second))
        state, steps = self.decoder.start(memory), []
        frames = torch.zeros(len(symbols), options.reduction, options.mels, device=symbols.device)
        counts, resting, reached = (torch.zeros_like(lengths) for _ in range(3))
        running = torch.ones_like(lengths, dtype=torch.bool)
        stopped = ~running
        while running.any():
            steps.append(step := self.decoder(frames, memory, state))
            frames, place = step.mel.clamp(0, 1), state.weights.argmax(1)
            reached = torch.maximum(reached, place)
            counts += running
            resting += place >= lengths - 2
            if step.stop is None:
                stops = (frames.amax((1, 2)) <= SILENCE) & (counts > 1)
            else:
                stops = (step.stop[:, 0] > 0) & (reached + 3 >= NEAR_THE_END * lengths)
            stopped = stopped | (running & stops)
            running = running & ~stops & (counts < limits) & (resting < math.ceil(second))
        return [
            self._gather(steps[:count], row, length, bool(stopped[row]))
            for row, (count, length) in enumerate(zip(counts.tolist(), lengths.tolist(), strict=True))
        ]

    @staticmethod
    def _gather(steps: list[Decoded], row: int, symbols: int, stopped: bool) -> Speech:
        mel = torch.cat([step.mel[row] for step in steps]).clamp(0, 1)
        attention = torch.cat([step.attention[row, :, :symbols] for step in steps])
        if not (pitches := [step.pitch[row] for step in steps if step.pitch is not None]):
            return Speech(mel, attention, None, stopped)
        octaves, voicing = torch.cat(pitches).unbind(1)
        return Speech(mel, attention, REFERENCE_PITCH * 2 ** octaves.clamp(-2, 3) * (voicing > 0), stopped)

    def _seen(self, lengths: Tensor, padded: Tensor) -> Tensor:
        return lengths if self.options.masked else torch.full_like(lengths, padded.shape[1])
