"""Losses that a model names in `Task.criteria` and a user swaps with `--set losses.NAME=...`.

Losses of one kind are called alike, so any of them can stand in for another:

    classification  loss(logits, targets)
    regression      loss(prediction, target)
    features        loss(fake_features, real_features, weights=None)
    adversarial     loss.discriminator(net, real, fake) and loss.generator(net, real, fake)

All compute in float32, or in float64 if that is what they are given, whatever autocast does to the nets.
"""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from zoo_trainer.errors import ZooError, suggest

__all__ = [
    "L1",
    "MSE",
    "Adversarial",
    "BinaryCrossEntropy",
    "Charbonnier",
    "CrossEntropy",
    "FeatureMatching",
    "Gan",
    "HingeGan",
    "Judgement",
    "LeastSquaresGan",
    "RelativisticGan",
    "Verdict",
    "Wgan",
    "WganGp",
    "kind_of",
]


def kind_of(loss: object) -> str:
    """The name of a loss's calling convention, or "" if it declares none."""
    return getattr(loss, "kind", "")


def _wide(tensor: Tensor) -> Tensor:
    return tensor if tensor.dtype == torch.float64 else tensor.float()


def _number(name: str, value: Any, most: float = math.inf, zero: bool = True) -> float:
    """Arguments come from users' config files, so they may be anything."""
    numeric = isinstance(value, int | float) and not isinstance(value, bool) and math.isfinite(value)
    if not numeric or not 0 <= value <= most or (value == 0 and not zero):
        span = f"from 0 to {most:g}" if most < math.inf else "of 0 or more" if zero else "above 0"
        raise ZooError(f"The loss argument `{name}` must be a number {span}, not {value!r}.")
    return float(value)


def _choice(name: str, value: Any, choices: dict[str, Any]) -> Any:
    if not isinstance(value, str) or value not in choices:
        raise ZooError(f"The loss argument `{name}` cannot be {value!r}.{suggest(str(value), choices)}")
    return choices[value]


# Classification: logits (N, classes, ...), and class indexes (N, ...) or soft targets shaped as the logits.


class CrossEntropy:
    """The mean over samples, for class indexes or for targets shaped as the logits."""

    kind = "classification"

    def __init__(self, label_smoothing: float = 0.0) -> None:
        self.label_smoothing = _number("label_smoothing", label_smoothing, most=1)

    def __call__(self, logits: Tensor, targets: Tensor) -> Tensor:
        logits = _wide(logits)
        targets = targets.to(logits.dtype) if targets.shape == logits.shape else targets.long()
        return F.cross_entropy(logits, targets, label_smoothing=self.label_smoothing)


class BinaryCrossEntropy:
    """Each class is its own yes-or-no question. The mean is over samples and classes."""

    kind = "classification"

    def __init__(self, label_smoothing: float = 0.0) -> None:
        self.label_smoothing = _number("label_smoothing", label_smoothing, most=1)

    def __call__(self, logits: Tensor, targets: Tensor) -> Tensor:
        logits, classes = _wide(logits), logits.shape[1]
        if targets.shape != logits.shape:
            targets = F.one_hot(targets.long(), classes).movedim(-1, 1)
        spread = self.label_smoothing / max(classes, 2)
        targets = targets.to(logits.dtype) * (1 - self.label_smoothing) + spread
        return F.binary_cross_entropy_with_logits(logits, targets)


# Regression: means over all elements.


def _difference(prediction: Tensor, target: Tensor) -> Tensor:
    if prediction.shape != target.shape:  # broadcasting would give a plausible, wrong number
        raise ValueError(f"The prediction is {tuple(prediction.shape)} but its target {tuple(target.shape)}")
    return _wide(prediction) - _wide(target)


class L1:
    """The mean absolute difference."""

    kind = "regression"

    def __call__(self, prediction: Tensor, target: Tensor) -> Tensor:
        return _difference(prediction, target).abs().mean()


class MSE:
    """The mean squared difference."""

    kind = "regression"

    def __call__(self, prediction: Tensor, target: Tensor) -> Tensor:
        return _difference(prediction, target).square().mean()


class Charbonnier:
    """The mean of sqrt(difference² + eps²): L1 with a smooth bottom."""

    kind = "regression"

    def __init__(self, eps: float = 1e-3) -> None:
        self.eps = _number("eps", eps, zero=False)

    def __call__(self, prediction: Tensor, target: Tensor) -> Tensor:
        return (_difference(prediction, target).square() + self.eps**2).sqrt().mean()


class FeatureMatching:
    """The weighted sum over layers of a mean distance. No gradient reaches the real features."""

    kind = "features"

    def __init__(self, distance: str = "l1") -> None:
        self.distance = _choice("distance", distance, {"l1": L1, "mse": MSE, "charbonnier": Charbonnier})()

    def __call__(
        self, fake: Sequence[Tensor], real: Sequence[Tensor], weights: Sequence[float] | None = None
    ) -> Tensor:
        if not fake or not real:
            raise ValueError(
                "No features to match: the net must return Verdict(scores, features), "
                "and `generator` must be called with features=True"
            )
        layers = zip(fake, real, [1.0] * len(fake) if weights is None else weights, strict=True)
        return torch.stack([weight * self.distance(f, r.detach()) for f, r, weight in layers]).sum()


# Adversarial


class Verdict(NamedTuple):
    """What a discriminator with feature taps returns. Scores are raw: no sigmoid."""

    scores: Tensor
    features: Sequence[Tensor] = ()


@dataclass(frozen=True)
class Judgement:
    """A loss, and what the net said on the way: one score tensor per output, and all taps in order."""

    loss: Tensor
    real_scores: list[Tensor]
    fake_scores: list[Tensor]
    real_features: list[Tensor]
    fake_features: list[Tensor]


def _ask(net: nn.Module, inputs: Tensor, conditions: Sequence[Any]) -> tuple[list[Tensor], list[Tensor]]:
    answer = net(inputs, *conditions)
    outputs = [answer] if isinstance(answer, Tensor | Verdict) else answer
    verdicts = [Verdict(output) if isinstance(output, Tensor) else output for output in outputs]
    if not verdicts or not all(isinstance(verdict, Verdict) for verdict in verdicts):
        raise TypeError(f"{type(net).__name__} must return scores, a zoo.losses.Verdict, or a list of those")
    return [_wide(v.scores) for v in verdicts], [feature for v in verdicts for feature in v.features]


class Adversarial:
    """A GAN objective. It runs the discriminator itself, so that it can penalise or clip it.

        gan = self.criterion["adversarial"]
        yield Update("discriminator", {"critic": gan.discriminator(self.critic, real, fake).loss})
        yield Update("generator", {"adversarial": gan.generator(self.critic, real, fake).loss})

    `net(inputs, *conditions)` returns raw scores of any shape, a `Verdict`, or a list of those where it has
    several outputs. Each output's loss is a mean over its elements, and the outputs' losses are summed.
    A new objective needs only `cost`.
    """

    kind = "adversarial"
    compares = False  # whether the generator's loss depends on the real scores

    def cost(self, scores: Tensor, real: bool) -> Tensor:
        """The discriminator's mean cost for giving these scores to real, or to fake, inputs."""
        raise NotImplementedError

    def discriminator_loss(self, real_scores: Tensor, fake_scores: Tensor) -> Tensor:
        return self.cost(real_scores, True) + self.cost(fake_scores, False)

    def generator_loss(self, real_scores: Tensor | None, fake_scores: Tensor) -> Tensor:
        return self.cost(fake_scores, True)

    def discriminator(self, net: nn.Module, real: Tensor, fake: Tensor, *conditions: Any) -> Judgement:
        """The loss on real inputs plus that on fakes, and any penalty. Both inputs are detached here."""
        real_scores, real_features = _ask(net, real.detach(), conditions)
        fake_scores, fake_features = _ask(net, fake.detach(), conditions)
        loss = torch.stack(list(map(self.discriminator_loss, real_scores, fake_scores))).sum()
        return Judgement(loss, real_scores, fake_scores, real_features, fake_features)

    def generator(
        self, net: nn.Module, real: Tensor, fake: Tensor, *conditions: Any, features: bool = False
    ) -> Judgement:
        """The generator's loss. The net sees `real` only if the objective or `features` needs it."""
        # Fakes go first: weights that autocast caches under no_grad would stay without a gradient.
        fake_scores, fake_features = _ask(net, fake, conditions)
        with torch.no_grad():
            real_scores, real_features = (
                _ask(net, real, conditions) if features or self.compares else ([], [])
            )
        references: Sequence[Tensor | None] = real_scores or [None] * len(fake_scores)
        loss = torch.stack(list(map(self.generator_loss, references, fake_scores))).sum()
        return Judgement(loss, real_scores, fake_scores, real_features, fake_features)

    def after_update(self) -> None:
        """The trainer calls this after every optimizer step."""


class Gan(Adversarial):
    """The logistic loss, with the generator minimising -log D(fake) (Goodfellow et al., 2014)."""

    def cost(self, scores: Tensor, real: bool) -> Tensor:
        return F.softplus(-scores if real else scores).mean()


class LeastSquaresGan(Adversarial):
    """Squared distance from 1 for real and from 0 for fake (Mao et al., 2017)."""

    def cost(self, scores: Tensor, real: bool) -> Tensor:
        return (scores - float(real)).square().mean()


class HingeGan(Adversarial):
    """A margin of 1 for the discriminator; the generator raises its mean score (Lim and Ye, 2017)."""

    def cost(self, scores: Tensor, real: bool) -> Tensor:
        return F.relu(1 - scores if real else 1 + scores).mean()

    def generator_loss(self, real_scores: Tensor | None, fake_scores: Tensor) -> Tensor:
        return -fake_scores.mean()


_MARGIN_COSTS: dict[str, Callable[[Tensor], Tensor]] = {
    "hinge": lambda margin: F.relu(1 - margin),
    "gan": lambda margin: F.softplus(-margin),
    "least-squares": lambda margin: (1 - margin).square(),
}


class RelativisticGan(Adversarial):
    """Judges each score against the mean score of the other side (Jolicoeur-Martineau, 2018)."""

    compares = True

    def __init__(self, base: str = "hinge") -> None:
        _choice("base", base, _MARGIN_COSTS)
        self.base = base

    def cost(self, scores: Tensor, real: bool) -> Tensor:
        return _MARGIN_COSTS[self.base](scores if real else -scores).mean()

    def discriminator_loss(self, real_scores: Tensor, fake_scores: Tensor) -> Tensor:
        return super().discriminator_loss(real_scores - fake_scores.mean(), fake_scores - real_scores.mean())

    def generator_loss(self, real_scores: Tensor | None, fake_scores: Tensor) -> Tensor:
        assert real_scores is not None
        return self.discriminator_loss(fake_scores, real_scores)


class _Wasserstein(Adversarial):
    def cost(self, scores: Tensor, real: bool) -> Tensor:
        return -scores.mean() if real else scores.mean()


class Wgan(_Wasserstein):
    """Keeps the trainable weights of every critic that it is given within ±clip (Arjovsky et al., 2017)."""

    def __init__(self, clip: float = 0.01) -> None:
        self.clip = _number("clip", clip, zero=False)
        self._critics: set[nn.Module] = set()

    def discriminator(self, net: nn.Module, real: Tensor, fake: Tensor, *conditions: Any) -> Judgement:
        self._adopt(net)
        return super().discriminator(net, real, fake, *conditions)

    def generator(
        self, net: nn.Module, real: Tensor, fake: Tensor, *conditions: Any, features: bool = False
    ) -> Judgement:
        self._adopt(net)
        return super().generator(net, real, fake, *conditions, features=features)

    def after_update(self) -> None:
        for critic in self._critics:
            self._clamp(critic)

    def _adopt(self, net: nn.Module) -> None:
        if net not in self._critics:
            self._critics.add(net)
            self._clamp(net)

    def _clamp(self, net: nn.Module) -> None:
        for parameter in net.parameters():
            if parameter.requires_grad:
                # Through `data`, so that a graph which holds weights that were in range stays valid.
                parameter.data.clamp_(-self.clip, self.clip)


class WganGp(_Wasserstein):
    """Adds penalty * (|gradient| - 1)² at random blends of real and fake (Gulrajani et al., 2017).

    The gradient is that of a sample's mean score, summed over the net's outputs.
    """

    def __init__(self, penalty: float = 10.0) -> None:
        self.penalty = _number("penalty", penalty)

    def discriminator(self, net: nn.Module, real: Tensor, fake: Tensor, *conditions: Any) -> Judgement:
        judged = super().discriminator(net, real, fake, *conditions)
        if real.shape != fake.shape:
            raise ZooError(
                f"wgan-gp blends real inputs with fakes, but this model's are {tuple(real.shape)} and "
                f"{tuple(fake.shape)}. Choose another adversarial loss."
            )
        real, fake = _wide(real.detach()), _wide(fake.detach())
        share = torch.rand(len(real), *[1] * (real.ndim - 1), dtype=real.dtype, device=real.device)
        blend = torch.lerp(real, fake.to(real.dtype), share).requires_grad_()
        conditions = tuple(
            _wide(c) if torch.is_tensor(c) and c.is_floating_point() else c for c in conditions
        )
        differentiable = torch.is_grad_enabled()
        # No scaler guards this inner gradient, which would underflow in half precision.
        with torch.enable_grad(), torch.autocast(blend.device.type, enabled=False):
            total = torch.stack([scores.mean() for scores in _ask(net, blend, conditions)[0]]).sum()
            (slope,) = torch.autograd.grad(total * len(blend), blend, create_graph=differentiable)
        excess = torch.linalg.vector_norm(slope.reshape(len(slope), -1), dim=1) - 1
        return replace(judged, loss=judged.loss + self.penalty * excess.square().mean())
