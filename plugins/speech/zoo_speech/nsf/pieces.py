"""A clip's features with its sound, whole or as a random piece."""

from dataclasses import dataclass
from pathlib import Path

import torch
from torch import Tensor
from torch.nn import functional as F

from zoo import SampleError
from zoo_speech.analysis import Analyser
from zoo_speech.audio import Clip
from zoo_speech.features import Features
from zoo_speech.options import BaseOptions

_SPARE_FRAMES = 10  # by which extractors' counts differ, as they treat the ends in their own ways


@dataclass
class Recording:
    name: str
    mel: Tensor  # (frames, mels)
    pitch: Tensor  # (frames,)
    sound: Tensor  # (samples,)


class Whole:
    def __init__(self, options: BaseOptions) -> None:
        self._analyser, self._hop = Analyser(options), options.hop

    def __call__(self, clip: Clip) -> Recording:
        mel, pitch = self._analyser.mel(clip), self._analyser.pitch(clip)
        sound = self._analyser.sound(clip) if clip.path else torch.zeros(len(pitch) * self._hop)
        counts = len(mel), len(pitch), len(sound) // self._hop + 1
        if max(counts) - min(counts) > _SPARE_FRAMES:
            raise SampleError(
                f"{clip.mel_file} has {counts[0]} frames of {mel.shape[1]} mels, but its F0 has "
                f"{counts[1]} and its sound {counts[2]} at a hop of {self._hop}. Extract its features again."
            )
        frames = min(counts)
        return Recording(
            Path(clip.path or clip.mel_file).stem, mel[:frames], pitch[:frames], sound[: frames * self._hop]
        )


class RandomPiece:
    """(mel, pitch, sound) of `crop` samples. A shorter clip repeats, so that all of the piece is speech."""

    def __init__(self, options: BaseOptions) -> None:
        self._whole, self._hop, self._lead = Whole(options), options.hop, Features.of(options).lead
        self._frames = max(options.crop // options.hop, 1)

    def __call__(self, clip: Clip) -> tuple[Tensor, Tensor, Tensor]:
        whole, lead = self._whole(clip), self._lead
        count = len(whole.mel)
        sound = F.pad(whole.sound, (lead, count * self._hop - len(whole.sound) - lead)).view(count, self._hop)
        frames = (torch.randint(max(count - self._frames, 0) + 1, ()) + torch.arange(self._frames)) % count
        return whole.mel[frames], whole.pitch[frames], sound[frames].flatten()
