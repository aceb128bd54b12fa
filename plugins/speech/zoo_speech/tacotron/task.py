"""Training Tacotron, and speaking with it."""

import os
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional as F

import zoo
from zoo import Audio, Facts, Graph, Head, Metric, Task, ZooError
from zoo_speech.analysis import Analyser
from zoo_speech.audio import unclipped
from zoo_speech.base import Vocoder
from zoo_speech.clip_scores import ClipScores
from zoo_speech.features import Features
from zoo_speech.griffin_lim import griffin_lim
from zoo_speech.options import SpeechOptions, TacotronOptions
from zoo_speech.pictures import heat_maps
from zoo_speech.tacotron import scores
from zoo_speech.tacotron.attention import off_diagonal
from zoo_speech.tacotron.batches import SILENT_STEPS, Batch, Prepare, Script, join, pad_texts
from zoo_speech.tacotron.blocks import within
from zoo_speech.tacotron.decoder import Decoded
from zoo_speech.tacotron.export import speech_graph
from zoo_speech.tacotron.network import REFERENCE_PITCH, Network, Speech
from zoo_speech.text import RESERVED

_LOW_BAND = 3000  # Hz; what lies below counts twice in the linear loss
_PAUSE = 0.25  # seconds between sentences
_USUAL_PACE = 15.0
_SAMPLES = 3


@dataclass
class Spoken:
    audio: Audio
    sentences: int
    stopped: bool  # every sentence, by the net's own decision
    unknown: list[str]


class Tacotron(Task):
    """From noise it keeps its latest weights, as the validation loss may rise before the speech is clear."""

    options: TacotronOptions
    network = "net"
    heads: Mapping[str, str | Head] = {"net.embedding": Head("symbols", reserved=RESERVED, keeps_names=True)}
    loss_weights: Mapping[str, float] = {
        "linear": 0.5,
        "linear_low": 0.5,
        "guided_attention": 0.1,
        "stop": 0.1,
        "pitch": 0.02,
        "voicing": 0.01,
    }

    def __init__(self, options: TacotronOptions, facts: Facts) -> None:
        super().__init__(options, facts)
        if options.mel_style != "librosa":
            raise ZooError("Tacotron needs levels in 0..1. Use mel_style=librosa, for its vocoder too.")
        self.net = Network(options, len(facts["symbols"]))
        if options.keep_best:
            self.main_metric, self.higher_is_better = "loss", False

    @classmethod
    def settle(cls, options: TacotronOptions, facts: Facts) -> Mapping[str, Any]:
        if options.symbols_per_second != "auto":
            return {}
        return {"symbols_per_second": facts.get("symbols_per_second", _USUAL_PACE)}

    def transform(self, training: bool) -> Callable[[Any], Any]:
        return Prepare(self.options, self.facts, training)

    @staticmethod
    def collate(samples: list[Any]) -> Any:
        return samples if isinstance(samples[0], Script) else join(samples)

    def criteria(self) -> Mapping[str, Any]:
        return {"mel": zoo.losses.L1(), "linear": zoo.losses.L1()}

    def helpers(self) -> Mapping[str, nn.Module]:
        """Samples are spoken through the vocoder, so one that does not fit is refused before training."""
        return {} if self._vocoder is None else {"vocoder": self._vocoder}

    def adapt_weights(self, tensors: dict[str, Tensor], part: str) -> dict[str, Tensor]:
        return self.net.features.check_weights(tensors, self.options.load_strict)

    def loss(self, batch: Batch) -> Mapping[str, Tensor]:
        return self._terms(batch, *self._teach(batch), slice(None))

    def _teach(self, batch: Batch) -> tuple[Decoded, Tensor]:
        decoded = self.net.decoder.teach(batch.mel, self.net.encode(batch.symbols, batch.symbol_counts))
        mel = decoded.mel
        if (count := batch.linear.shape[1]) < mel.shape[1]:
            frames = batch.linear_starts[:, None] + torch.arange(count, device=mel.device)
            # Detached, or these few frames would outweigh all others in the decoder's gradient.
            mel = mel.detach().take_along_dim(frames[..., None], 1)
        return decoded, self.net.linear(mel, batch.linear_counts)

    def _terms(self, batch: Batch, decoded: Decoded, linear: Tensor, rows: slice) -> dict[str, Tensor]:
        """The means over these rows of the batch."""
        options, steps = self.options, batch.steps[rows]
        sizes, longest = batch.sizes[rows], decoded.attention.shape[1]
        live_count = sum(count + SILENT_STEPS for count, _ in sizes)
        live_steps = self._unpadded(steps + SILENT_STEPS, longest, live_count)
        live = self._unpadded(
            (steps + SILENT_STEPS) * options.reduction,
            longest * options.reduction,
            live_count * options.reduction,
        )
        shown = self._unpadded(batch.linear_counts[rows], linear.shape[1], sum(count for _, count in sizes))
        linear, true_linear = shown(linear[rows]), shown(batch.linear[rows])
        low = int(linear.shape[1] * _LOW_BAND / (options.sample_rate / 2))
        terms = {
            "mel": self.criterion["mel"](live(decoded.mel[rows]), live(batch.mel[rows])),
            "linear": self.criterion["linear"](linear, true_linear),
            "linear_low": self.criterion["linear"](linear[:, :low], true_linear[:, :low]),
        }
        if self.weight_of("guided_attention"):
            terms["guided_attention"] = off_diagonal(
                decoded.attention[rows], steps, batch.symbol_counts[rows]
            ).mean()
        if decoded.stop is not None:
            over = ~within(steps, longest)
            terms["stop"] = F.binary_cross_entropy_with_logits(
                live_steps(decoded.stop[rows]), live_steps(over).float()
            )
        if decoded.pitch is not None:
            (octaves, voicing), pitch = live(decoded.pitch[rows]).unbind(1), live(batch.pitch[rows])
            voiced = (pitch > 0).float()
            errors = (octaves - (pitch.clamp_min(1) / REFERENCE_PITCH).log2()).abs()
            terms["pitch"] = (errors * voiced).sum() / voiced.sum().clamp_min(1)
            terms["voicing"] = F.binary_cross_entropy_with_logits(voicing, voiced)
        return terms

    def _unpadded(self, lengths: Tensor, size: int, total: int) -> Callable[[Tensor], Tensor]:
        """Joins the rows of (batch, size, ...) without their padding. `total` is the sum of `lengths`."""
        if not self.options.masked:
            return lambda padded: padded.flatten(0, 1)
        # Indexing by the mask itself would make the host wait for the count.
        places = within(lengths, size).flatten().byte().argsort(descending=True, stable=True)[:total]
        return lambda padded: padded.flatten(0, 1).index_select(0, places)

    def evaluate(self, batch: Batch) -> list[dict[str, float]]:
        taught, results = self._teach(batch), []
        for row, speech in enumerate(self.net.speak(batch.symbols, batch.symbol_counts)):
            terms = self._terms(batch, *taught, slice(row, row + 1))
            results.append(
                {
                    "loss": sum(self.weight_of(name) * float(term) for name, term in terms.items()),
                    "mel": float(terms["mel"]),
                    "alignment": scores.alignment(speech.attention),
                    "stopped": float(speech.stopped),
                    "length_error": abs((len(speech.attention) - 1) / int(batch.steps[row]) - 1),
                }
            )
        return results

    def metrics(self) -> Sequence[Metric]:
        return [ClipScores("loss", scores.PROTOCOL)]

    def samples(self, batch: Batch) -> Mapping[str, Any]:
        """Free-running. A spectrogram shows the recording above the synthesis."""
        made: dict[str, Any] = {}
        speeches = self.net.speak(batch.symbols[:_SAMPLES], batch.symbol_counts[:_SAMPLES])
        for row, speech in enumerate(speeches):
            name, frames = (
                f"{row + 1}-{batch.names[row][:40]}",
                int(batch.steps[row]) * self.options.reduction,
            )
            made[f"{name}-text"] = batch.texts[row]
            made[f"{name}-attention"] = heat_maps([speech.attention], zoom=4)
            made[f"{name}-spectrogram"] = heat_maps([batch.mel[row, :frames], speech.mel])
            made[name] = unclipped(Audio(self._sound(speech), self.options.sample_rate))
        return made

    def predict(self, batch: Sequence[Script]) -> list[Spoken]:
        return [self._say(script) for script in batch]

    def graph(self) -> Graph:
        return speech_graph(self.net, self.facts["symbols"])

    def _say(self, script: Script) -> Spoken:
        rate, pieces, stopped = self.options.sample_rate, [], True
        for sentence in script.sentences:
            # Seeded anew, so that a sentence sounds the same whatever is said before it.
            with torch.random.fork_rng([self.device] if self.device.type == "cuda" else []):
                torch.manual_seed(self.options.seed)
                (speech,) = self.net.speak(*pad_texts([sentence]))
                pieces += [self._sound(speech).cpu(), torch.zeros(int(_PAUSE * rate))]
            stopped &= speech.stopped
        return Spoken(Audio(torch.cat(pieces[:-1]), rate), len(script.sentences), stopped, script.unknown)

    def _sound(self, speech: Speech) -> Tensor:
        if self._vocoder is None:
            return self._by_griffin_lim(speech.mel)
        pitch = speech.pitch
        if pitch is None:
            pitch = Analyser(self.options).track(self._by_griffin_lim(speech.mel))[: len(speech.mel)]
        return self._vocoder.vocode(speech.mel, pitch.to(self.device), len(pitch) * self.options.hop)

    def _by_griffin_lim(self, mel: Tensor) -> Tensor:
        options = self.options
        linear = self.net.linear(mel[None], torch.tensor([len(mel)], device=mel.device))[0]
        return griffin_lim(
            linear, self.net.features, options.griffin_lim_iterations, options.griffin_lim_power
        )

    @cached_property
    def _vocoder(self) -> Vocoder | None:
        """Not a sub-module, so that it is never trained or saved with this model."""
        if (source := self.options.vocoder) == "auto":
            fits = self.options.predict_pitch and self.net.features == Features.of(SpeechOptions())
            source = "nsf-starter" if fits else ""
        if not source:
            return None
        try:
            with torch.random.fork_rng([]):
                loaded = zoo.load(source, device=str(self.device))
        except ZooError as error:
            is_lost = not (os.path.exists(source) or ":" in source)
            cause = "There is no such run or file." if is_lost else error
            raise ZooError(
                f"Cannot load the vocoder {source}. {cause} Give a run of nsf or nsf-gan, or use Griffin-Lim "
                "with --set vocoder=''."
            ) from error
        if not isinstance(vocoder := loaded.task, Vocoder):
            raise ZooError(f"vocoder: {source} is a {loaded.model} model. Give a run of nsf or nsf-gan.")
        if differing := self.net.features.differences(vocoder.features, "here", "in the vocoder"):
            raise ZooError(
                f"The vocoder {source} was trained on other features: {differing}. Train one with these "
                "settings, or leave `vocoder` out."
            )
        return vocoder
