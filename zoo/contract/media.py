"""Kinds of input and output that no plain type stands for."""

import io
import wave
from dataclasses import dataclass
from typing import Any


class Text(str):
    """An input of `predict` that is text itself, not the name of a file."""

    __slots__ = ()


@dataclass(frozen=True)
class Audio:
    """Mono sound in -1..1, as a tensor or an array."""

    waveform: Any
    rate: int

    def as_wav(self) -> bytes:
        import torch

        levels = torch.as_tensor(self.waveform).detach().cpu().float().flatten().nan_to_num().clamp(-1, 1)
        buffer = io.BytesIO()
        with wave.open(buffer, "wb") as file:
            file.setparams((1, 2, self.rate, 0, "NONE", ""))
            file.writeframes((levels * 32767).round().short().numpy().tobytes())
        return buffer.getvalue()
