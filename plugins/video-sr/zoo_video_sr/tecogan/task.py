"""The two stages: FRVSR on pixel losses, and TecoGAN, which continues from it."""

import math
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import replace
from itertools import chain, islice
from statistics import fmean
from types import MappingProxyType
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from zoo import Facts, Graph, Metric, Optim, Update, Weights, losses
from zoo_video_sr.base import Restorer
from zoo_video_sr.examples import Example
from zoo_video_sr.export import step_graph
from zoo_video_sr.options import FrvsrOptions, TecoganOptions
from zoo_video_sr.perceptual import perceptual_helper
from zoo_video_sr.published import with_design
from zoo_video_sr.scores import Fidelity
from zoo_video_sr.tecogan import checkpoints
from zoo_video_sr.tecogan.compact import CompactGenerator
from zoo_video_sr.tecogan.discriminator import Discriminator, flows_to_middle, ping_pong, triplets
from zoo_video_sr.tecogan.generator import Generator
from zoo_video_sr.tecogan.motion import warp

_WARM_UP = 5
_UNSCORED = 2
# The paper sums each block's L1 over its 64, 64, 128 and 256 channels, and divides by a typical value.
_FEATURE_WEIGHTS = (0.02 * 64 / 12, 0.02 * 64 / 14, 0.02 * 128 / 24, 0.02 * 256 / 100)


class Frvsr(Restorer):
    options: FrvsrOptions
    generator: Generator | CompactGenerator
    tries_net = False

    def build(self) -> Generator | CompactGenerator:
        o = self.options
        return (
            Generator(o)
            if o.design == "published"
            else CompactGenerator(o.width, o.blocks, o.scale, o.degradation)
        )

    def criteria(self) -> Mapping[str, Any]:
        return {"content": losses.MSE(), "warp": losses.MSE()}

    def optimizers(self) -> Mapping[str, Optim]:
        optimizers = {"generator": Optim(self.generator.detail)}
        if isinstance(self.generator, Generator):
            optimizers["flow"] = Optim(self.generator.flow, lr_scale=self.options.flow_lr_scale)
        return optimizers

    def loss(self, batch: Sequence[Example]) -> Mapping[str, Tensor]:
        low, high = self.stacked(batch)
        return self.pixel_terms(low, high, *self.generator(low))

    def pixel_terms(self, low: Tensor, high: Tensor, outputs: Tensor, flows: Tensor) -> dict[str, Tensor]:
        """Both are summed over the colours, and the content is measured in -1..1."""
        warped = warp(low[:, :-1].flatten(0, 1), flows.flatten(0, 1))
        return {
            "content": 3 * self.criterion["content"](2 * outputs - 1, 2 * high - 1),
            "warp": 3 * self.criterion["warp"](warped, low[:, 1:].flatten(0, 1)),
        }

    def restore(self, frames: Iterable[Tensor]) -> Iterator[Tensor]:
        frames = iter(frames)
        opening = list(islice(frames, _WARM_UP + 1))
        # Running back to the first frame gives it as much history as any other.
        warm_up = opening[:0:-1]
        outputs = self.generator.stream(chain(warm_up, opening, frames), self.options.tile)
        return islice(outputs, len(warm_up), None)

    def scored_times(self, example: Example) -> range:
        return range(_UNSCORED * example.opens, len(example.high) - _UNSCORED * example.closes)

    def scored_pixels(self, frame: Tensor) -> Tensor:
        for dim in (-2, -1):
            side = (frame.shape[dim] - 16) // 32 * 32
            if side > 0:
                frame = frame.narrow(dim, (frame.shape[dim] - side) // 2, side)
        return super().scored_pixels(frame)

    def metrics(self) -> Sequence[Metric]:
        protocol = (
            f"TecoGAN's protocol. Inputs: x{self.scale} by {self.degradation.description}; the bicubic "
            "baseline uses the same grid. PSNR and SSIM on BT.601 Y of 8-bit frames, cropped at the centre "
            "to the largest multiple of 32 that removes 16 pixels or more, and without the first and last "
            f"{_UNSCORED} frames of each scene. The recurrence starts anew in each segment "
            f"(`segment_frames`), after a warm-up on {_WARM_UP} frames."
        )
        return [Fidelity(protocol, "bicubic", by_sequence=False)]

    def graph(self) -> Graph:
        return step_graph(self.generator, _WARM_UP)

    @classmethod
    def interpret(cls, weights: Weights) -> Weights:
        return with_design(
            checkpoints.from_port(weights) if checkpoints.is_port(weights.tensors) else weights
        )

    def adapt_weights(self, tensors: dict[str, Tensor], part: str) -> dict[str, Tensor]:
        return checkpoints.grown(tensors, self.generator.detail.blocks)


class Tecogan(Frvsr):
    options: TecoganOptions
    adversarial = True
    training_only = ("discriminator",)
    shared_state = ("balance",)
    loss_weights = MappingProxyType(
        {"ping_pong": 0.5, "adversarial": 0.01, "perceptual": 0.2, "features": 1.0, "discriminator": 1.0}
    )

    def __init__(self, options: Any, facts: Facts | None = None) -> None:
        super().__init__(options, facts)
        self.discriminator = Discriminator(options.discriminator_width, options.discriminator_norm)
        if options.start == "baseline":
            self.discriminator.start_on_fine_detail()
        self.balance = 0.0  # how far the discriminator is ahead, as a running average
        self._leads: list[float] = []  # of the micro-batches of the step under way

    @classmethod
    def interpret(cls, weights: Weights) -> Weights:
        if weights.model != "frvsr":
            return super().interpret(weights)
        deeper = math.ceil(weights.options["blocks"] * 16 / 10)  # as the paper goes from 10 blocks to 16
        return with_design(replace(weights, options=weights.options | {"blocks": deeper}))

    def criteria(self) -> Mapping[str, Any]:
        added = {"ping_pong": losses.L1(), "adversarial": losses.Gan(), "features": losses.FeatureMatching()}
        return {**super().criteria(), **added}

    def helpers(self) -> Mapping[str, nn.Module]:
        return perceptual_helper(self)

    def optimizers(self) -> Mapping[str, Optim]:
        judge = Optim(self.discriminator, lr_scale=self.options.discriminator_lr_scale)
        return {**super().optimizers(), "discriminator": judge}

    def step(self, batch: Sequence[Example]) -> Iterator[Update]:
        low, high = map(ping_pong, self.stacked(batch))
        outputs, flows = self.generator(low)
        real, fake = self.triplets(low, flows.detach(), high, outputs)
        gan = self.criterion["adversarial"]
        gate_open = self.balance < self.options.gate
        if gate_open:
            yield Update(
                "discriminator", {"discriminator": gan.discriminator(self.discriminator, real, fake).loss}
            )

        judged = gan.generator(self.discriminator, real, fake, features=True)
        turn = low.shape[1] // 2
        terms = self.pixel_terms(low, high, outputs, flows) | {
            "ping_pong": self.criterion["ping_pong"](2 * outputs[:, :turn], 2 * outputs.flip(1)[:, :turn]),
            "adversarial": judged.loss,
            "features": self.criterion["features"](
                judged.fake_features, judged.real_features, _FEATURE_WEIGHTS
            ),
        }
        if "perceptual" in self.helper:
            terms["perceptual"] = self._perceptual(outputs, high[:, : turn + 1])
        trained = ("generator", "flow") if isinstance(self.generator, Generator) else "generator"
        real_score, fake_score = (F.logsigmoid(s[0]).mean() for s in (judged.real_scores, judged.fake_scores))
        # The next gate needs this number. Sent before the backward pass, it is read while a GPU does that.
        lead = _sent_to_host(real_score - fake_score)
        yield Update(trained, terms, log={"balance": self.balance, "gate_open": float(gate_open)})
        self._track_balance(lead())

    def triplets(self, low: Tensor, flows: Tensor, *clips: Tensor) -> list[Tensor]:
        """The discriminator's inputs for each of `clips`, all warped by the same flows."""
        flows = flows_to_middle(flows)
        flows = self.generator.enlarge_flow(flows.flatten(0, 1)).unflatten(0, (-1, 2))
        enlarged = self.degradation.enlarge(low.flatten(0, 1), self.scale, "bilinear")
        return [triplets(clip, flows, enlarged.unflatten(0, low.shape[:2])) for clip in clips]

    def _perceptual(self, outputs: Tensor, forward_targets: Tensor) -> Tensor:
        net: Any = self.helper["perceptual"]
        # The way back shows the same targets, so their features are computed once.
        with torch.no_grad():
            features = net.features(forward_targets.flatten(0, 1))
        references = [ping_pong(f.unflatten(0, forward_targets.shape[:2])).flatten(0, 1) for f in features]
        return net(outputs.flatten(0, 1), references)

    def _track_balance(self, lead: float) -> None:
        self._leads.append(lead)
        # The gate must not move between the micro-batches of an accumulated batch.
        if self.progress.closes_step:
            lead = self.mean_over_ranks(fmean(self._leads))
            self._leads.clear()
            if math.isfinite(lead):  # one overflow in float16 would shut the gate for good
                self.balance = 0.99 * self.balance + 0.01 * lead


def _sent_to_host(value: Tensor) -> Callable[[], float]:
    """Starts the copy. Reading the number then waits for no work that a GPU was given later."""
    copy = value.detach().to("cpu", non_blocking=value.is_cuda)
    arrival = torch.cuda.current_stream().record_event() if value.is_cuda else None

    def read() -> float:
        if arrival is not None:
            arrival.synchronize()
        return copy.item()

    return read
