"""The audio-visual classifier, trained on a blend of its joint loss and each tower's own.

To estimate the blend, a stage trains three probes in place of the model: copies of the audio tower, of the
visual tower and of the whole, each on its own loss. A fifth of the videos is held out from them. The model
stands still meanwhile, so on the same batches it shows where the probes started from.
"""

import copy
import logging
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import torch
from torch import Tensor, nn

from zoo import Facts, Optim, Stage, Update
from zoo.nets import statistics_kept
from zoo_action.base import Batch
from zoo_action.blending import HEADS, blend_weights, in_words
from zoo_action.nets.towers import AudioTower, VisualTower, head
from zoo_action.options import ActionOptions, BlendOptions
from zoo_action.task import ActionTask

log = logging.getLogger("zoo")


class Fusion(nn.Module):
    """Gives the logits of each of `HEADS`."""

    def __init__(self, visual: VisualTower, audio: AudioTower, dropout: float, multi_label: bool) -> None:
        super().__init__()
        width = visual.fc.in_features
        self.visual, self.audio = visual, audio
        self.fusion = nn.Sequential(
            nn.Linear(2 * width, width), nn.ReLU(), nn.Linear(width, width), nn.ReLU(), nn.Dropout(dropout)
        )
        self.fc = head(width, visual.fc.out_features, multi_label)

    def forward(self, clips: Tensor, sounds: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        seen, heard = self.visual.features(clips), self.audio.features(sounds)
        joint = self.fc(self.fusion(torch.cat([heard, seen], 1)))
        return self.audio.classify(heard), self.visual.classify(seen), joint


class Probes(nn.Module):
    def __init__(self, net: Fusion) -> None:
        super().__init__()
        self.audio, self.visual, self.joint = map(copy.deepcopy, (net.audio, net.visual, net))
        for unused in ("audio.fc", "visual.fc"):
            self.joint.get_submodule(unused).requires_grad_(False)

    def start_from(self, net: Fusion) -> None:
        for probe, original in (self.audio, net.audio), (self.visual, net.visual), (self.joint, net):
            probe.load_state_dict(original.state_dict())

    def forward(self, clips: Tensor, sounds: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        return self.audio(sounds), self.visual(clips), self.joint(clips, sounds)[2]


class GBlend(ActionTask):
    heads = dict.fromkeys(("net.fc", "net.audio.fc", "net.visual.fc"), "classes")
    takes = ("clips", "sounds")
    gives = ("logits", "audio_logits", "visual_logits")
    loss_weights = {"audio": 0.25, "visual": 0.25, "joint": 0.5} | {f"{name}_alone": 1.0 for name in HEADS}
    shared_state = ("estimate", "falls", "probe_steps")

    def __init__(self, options: BlendOptions, facts: Facts) -> None:
        super().__init__(options, facts)
        self.probes = None if options.blend == "fixed" else Probes(self.net)
        self.training_only = () if self.probes is None else ("probes",)
        self.estimate: dict[str, float] = {}
        # For trained and for held-out videos: the weighted sum of each head's falls, then the sum of weights.
        self.falls = [[0.0] * 4, [0.0] * 4]
        self.probe_steps = 0
        self._optimizer_names: tuple[str, ...] = ()
        self.name_blocks()  # the probes' too

    def build(self, num_classes: int) -> nn.Module:
        audio = AudioTower(self.options, num_classes, self.multi_label)
        return Fusion(self.visual_tower("net.visual"), audio, self.options.dropout, self.multi_label)

    def loss(self, batch: Batch) -> Mapping[str, Tensor]:
        return dict(zip(HEADS, self._losses(self.net(*self.view(batch)), batch[1], None), strict=True))

    @classmethod
    def settle(cls, options: ActionOptions, facts: Facts) -> Mapping[str, Any]:
        checked, silent = facts.get("videos_checked", 0), facts.get("videos_without_sound", 0)
        if silent and options.backbone_lr_scale == "auto":  # which it is only once, when a run is set up
            advice = " A model without an audio tower, such as r3d-18, suits them better." * (
                silent == checked
            )
            log.warning(f"{silent} of {checked} videos checked have no sound, and count as silent.{advice}")
        return super().settle(options, facts)

    def logits(self, *inputs: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        audio, visual, joint = self.net(*inputs)
        return joint, audio, visual

    def stages(self) -> Sequence[Stage]:
        options = self.options
        if options.blend == "fixed":
            return [Stage("blend")]
        if options.blend == "offline":
            return [Stage("estimate"), Stage("blend", f"{100 * options.blend_share:f}%")]
        # The first stretch has the fixed weights, so that the warm-up is the model's own.
        rounds, stages = options.blend_rounds, [Stage("blend")]
        training, probing = 100 * (1 - options.blend_share) / (rounds + 1), 100 * options.blend_share / rounds
        for number in range(1, rounds + 1):
            end = number * (training + probing)
            stages += [
                Stage(f"estimate-{number}", f"{end - probing:f}%"),
                Stage(f"blend-{number}", f"{end:f}%"),
            ]
        return stages

    def optimizers(self) -> Mapping[str, Optim]:
        optimizers = self.optimizers_of(self.net, stage="blend" if self.options.blend == "offline" else "")
        if self.probes is not None:
            stage = "estimate" if self.options.blend == "offline" else ""
            optimizers |= self.optimizers_of(self.probes, "probes", stage=stage)
        self._optimizer_names = tuple(optimizers)
        return optimizers

    def enter_stage(self, name: str) -> None:
        if self.probes is not None and name.startswith("estimate"):
            self.probes.start_from(self.net)

    def step(self, batch: Batch) -> Iterator[Update]:
        probing = self.progress.stage.startswith("estimate")
        names = tuple(name for name in self._optimizer_names if name.startswith("probes") == probing)
        if probing:
            yield Update(names, self._probe(batch))
            return
        if self.probe_steps:
            self._conclude()
        logits = self.net(*self.view(batch))
        # Online, the held-out videos must stay unseen until the last estimate is made.
        waits = self.options.blend == "online" and self.progress.stage != self.stages()[-1].name
        losses = self._losses(logits, batch[1], ~batch[0]["held_out"] if waits else None)
        terms = dict(zip(HEADS, losses, strict=True))
        for name, weight in self.estimate.items():  # the trainer applies the fixed weight, so take that out
            terms[name] = terms[name] * (weight / self.weight_of(name))
        yield Update(names, terms, {f"{name}_weight": weight for name, weight in self.estimate.items()})

    def _losses(self, logits: Sequence[Tensor], targets: Tensor, chosen: Tensor | None) -> list[Tensor]:
        criterion = self.criterion["classification"]
        if chosen is None:
            return [criterion(each, targets) for each in logits]
        if not chosen.any():
            return [each.sum() * 0 for each in logits]
        return [criterion(each[chosen], targets[chosen]) for each in logits]

    def _probe(self, batch: Batch) -> dict[str, Tensor]:
        assert self.probes is not None
        inputs, held, targets = self.view(batch), batch[0]["held_out"], batch[1]
        logits = self.probes(*inputs)
        # Late steps count most: they show where the probes end, and the stage's length need not be known.
        emphasis = (self.probe_steps + 1) ** 3
        scale = len(self.classes) if self.multi_label else 1  # a loss per video, whatever the labels
        with torch.no_grad(), statistics_kept(self.net):
            start = self.net(*inputs)
            for sums, chosen in zip(self.falls, (~held, held), strict=True):
                pairs = zip(*(self._losses(each, targets, chosen) for each in (start, logits)), strict=True)
                for at, value in enumerate([*(scale * (before - now) for before, now in pairs), 1.0]):
                    sums[at] += emphasis * self.mean_over_ranks(value * chosen.sum())
        self.probe_steps += self.progress.closes_step
        losses = self._losses(logits, targets, ~held)
        return {f"{name}_alone": loss for name, loss in zip(HEADS, losses, strict=True)}

    def _conclude(self) -> None:
        measured = all(sums[3] for sums in self.falls)
        found = (
            blend_weights(*([fall / sums[3] for fall in sums[:3]] for sums in self.falls)) if measured else {}
        )
        if found:
            log.info(f"The estimated blend is {in_words(found)}.")
        else:
            cause = (
                "No tower gained on the held-out videos" if measured else "Too few videos to hold some out"
            )
            log.warning(f"{cause}, so the blend stays as it was.")
        self.estimate = found or self.estimate
        self.falls, self.probe_steps = [[0.0] * 4, [0.0] * 4], 0

    def adapt_weights(self, tensors: dict[str, Tensor], part: str) -> dict[str, Tensor]:
        return super().adapt_weights({n: t for n, t in tensors.items() if not n.startswith("probes.")}, part)
