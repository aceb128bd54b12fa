"""The base class of vocoders: training on a spectral loss, and resynthesis."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any

import msgspec
import torch
from torch import Tensor, nn

from zoo import Audio, Axis, Facts, Graph, Metric, Split, Task
from zoo.nets import NetTask
from zoo_speech.analysis import Analyser
from zoo_speech.audio import unclipped
from zoo_speech.clip_scores import ClipScores
from zoo_speech.features import Features
from zoo_speech.nsf.pieces import RandomPiece, Recording, Whole
from zoo_speech.nsf.spectral_loss import SpectralLoss
from zoo_speech.nsf.statistics import feature_statistics
from zoo_speech.options import BaseOptions
from zoo_speech.pictures import heat_maps

__all__ = ["Vocoder"]

_PITCH_TOLERANCE = 0.05
_SAMPLES = 3
_EXAMPLE_FRAMES = 16
_PROTOCOL = (
    "Means over whole clips. spectral_loss is the squared one. pitch_accuracy is the share of voiced frames "
    "in which the output is voiced too, and within 5% of the input's pitch."
)


class Vocoder(NetTask):
    """`build(mels, hop)` gives a net from mels (N, frames, mels) and pitch (N, frames) to (N, frames x hop).

    The pitch is in Hz, and 0 where unvoiced.
    """

    network = "generator"
    main_metric = "spectral_loss"
    higher_is_better = False
    generator: nn.Module

    def __init__(self, options: BaseOptions, facts: Facts) -> None:
        super().__init__(options, facts)
        self.features = Features.of(options)
        self.add_net(mels=options.mels, hop=options.hop)

    def try_net(self) -> None:
        self(*self.graph().inputs.values())

    def forward(self, mel: Tensor, pitch: Tensor) -> Tensor:
        shape = mel.shape[0], mel.shape[1] * self.options.hop
        return self.expect(self.call_net(mel, pitch=pitch), mel, shape, f"{self.options.hop} samples a frame")

    def call_net(self, inputs: Tensor, **more: Any) -> Any:
        return self.generator(inputs, more["pitch"])

    @classmethod
    def measure(cls, options: BaseOptions, facts: Facts, train: Split) -> Facts:
        settled = msgspec.structs.replace(options, **cls.settle(options, facts))
        return feature_statistics(train.samples, Analyser(settled))

    @classmethod
    def settle(cls, options: BaseOptions, facts: Facts) -> Mapping[str, Any]:
        """Feature files leave no choice of settings."""
        given = facts.get("feature_files", {})
        return {key: value for key, value in given.items() if getattr(options, key) != value}

    def transform(self, training: bool) -> Callable[[Any], Any]:
        return RandomPiece(self.options) if training else Whole(self.options)

    @staticmethod
    def collate(samples: list[Any]) -> Any:
        return samples if isinstance(samples[0], Recording) else Task.collate(samples)

    def criteria(self) -> Mapping[str, Any]:
        return {"spectral": SpectralLoss()}

    def loss(self, batch: Sequence[Tensor]) -> Mapping[str, Tensor]:
        mel, pitch, sound = batch
        return {"spectral": self.criterion["spectral"](self(mel, pitch), sound)}

    def vocode(self, mel: Tensor, pitch: Tensor, samples: int) -> Tensor:
        """One clip's sound, from (frames, mels) and (frames,) in Hz."""
        # The last frame goes in twice, as the output starts before the first one's centre.
        mel, pitch = (torch.cat([frames, frames[-1:]])[None] for frames in (mel, pitch))
        with torch.autocast(mel.device.type, enabled=False):
            made = self(mel, pitch)
        return made[0, self.features.lead :][:samples]

    def _resynthesise(self, clip: Recording, semitones: float = 0) -> Tensor:
        return self.vocode(clip.mel, clip.pitch * 2 ** (semitones / 12), len(clip.sound))

    def predict(self, batch: Sequence[Recording]) -> list[Audio]:
        return [
            Audio(self._resynthesise(clip, self.options.pitch_shift), self.options.sample_rate)
            for clip in batch
        ]

    def evaluate(self, batch: Sequence[Recording]) -> list[dict[str, float]]:
        return list(map(self._score, batch))

    def _score(self, clip: Recording) -> dict[str, float]:
        made, wanted = self._resynthesise(clip), clip.pitch.cpu()
        scores = {"spectral_loss": float(SpectralLoss()(made, clip.sound))}
        if (voiced := wanted > 0).any():
            found = Analyser(self.options).track(made)[: len(wanted)]
            errors = (found[voiced] / wanted[voiced] - 1).abs()
            scores["pitch_accuracy"] = float((errors <= _PITCH_TOLERANCE).float().mean())
        return scores

    def metrics(self) -> Sequence[Metric]:
        return [ClipScores("spectral_loss", _PROTOCOL)]

    def graph(self) -> Graph:
        options, frames, shape = self.options, {1: Axis("frames")}, (2, _EXAMPLE_FRAMES)
        return Graph(
            self.forward,
            {"mel": torch.rand(*shape, options.mels), "pitch": 100 + 150 * torch.rand(shape)},
            ["sound"],
            axes={"mel": frames, "pitch": frames},
            preprocessing=vars(self.features).copy(),
            usage=f"Gives {options.hop} samples a frame at {options.sample_rate} Hz, in -1..1; the first "
            f"{self.features.lead} lie before the clip. `pitch` is in Hz, and 0 where unvoiced.",
        )

    def samples(self, batch: Sequence[Recording]) -> Mapping[str, Any]:
        """A spectrogram shows the recording above its resynthesis."""
        shown: dict[str, Any] = {}
        for number, clip in enumerate(batch[:_SAMPLES], 1):
            name, made = f"{number}-{clip.name[:40]}", self._resynthesise(clip)
            shown[name] = unclipped(Audio(made, self.options.sample_rate))
            shown[f"{name}-spectrogram"] = heat_maps([self.features.mel(clip.sound), self.features.mel(made)])
        return shown
