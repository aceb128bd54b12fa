"""Where in an image a classifier finds a class.

The overlay is Grad-CAM. For a net that ends in average pooling and a linear layer, that is the classic class
activation map. A model that gives no score for each class, such as a detector or a generator, gets the
strength of all channels of its widest map instead, and the title says so.

A transformer's tokens are laid back over the image, without the class and register tokens. Where there is a
class token, plain Grad-CAM lights up a few background patches of huge norm. So each patch counts by its
direction, weighted by the size of its gradient. That finds objects in busy scenes, but can still mark the
background of a close-up.
"""

from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor, nn

from zoo.inspection.layers import hooked
from zoo.inspection.maps import Grid
from zoo.inspection.probe import Probe, Survey
from zoo_trainer.errors import ZooError, suggest

_LAST_LAYERS = 48  # among which the default is looked for


@dataclass
class Activation:
    layer: str
    heat: Tensor  # (height, width); negative where a place speaks against the class
    label: str
    score: float


def class_activation(probe: Probe, survey: Survey, layer: str | None, label: str | None) -> Activation | None:
    """Grad-CAM. None for a model that gives no score for each class."""
    classes = probe.task.facts.get("classes")
    scores = probe.task.predict(survey.batch) if classes and survey.batch is not None else None
    if not (classes and isinstance(scores, Tensor) and scores.shape == (1, len(classes))):
        return None
    if label is not None and label not in classes:
        raise ZooError(f"The model has no class '{label}'.{suggest(label, classes)}")
    index = int(scores.argmax()) if label is None else classes.index(label)
    names = [layer] if layer else [name for name in survey.grids if name in survey.single][-_LAST_LAYERS:]
    taps = _gradients(probe, survey, names, index)
    heeded = [name for name, (_, gradient) in taps.items() if survey.grids[name].as_map(gradient).any()]
    if not heeded:
        return None
    # Only the class token leaves a transformer's last block, so the patches count as they enter it.
    last = tuple(f"{n}." for n in taps if n not in heeded and not isinstance(probe.layers[n], nn.Sequential))
    name = ([name for name in heeded if not name.startswith(last)] or heeded)[-1]
    heat = _heat(survey.grids[name], *taps[name])
    return Activation(name, heat, classes[index], float(_as_probabilities(scores)[0, index]))


def _heat(grid: Grid, output: Tensor, gradient: Tensor) -> Tensor:
    values, slopes = grid.as_map(output), grid.as_map(gradient)
    if not grid.extra_tokens:
        return (values * slopes.mean((1, 2), keepdim=True)).sum(0)
    # Plain Grad-CAM would light up the few background patches of huge norm in which a transformer keeps
    # notes. So patches count by their direction, against the gradient of all tokens, and by how much
    # the class token heeds them.
    directions = nn.functional.normalize(values, dim=0)
    directions = directions - directions.mean((1, 2), keepdim=True)
    agreement = (directions * gradient[0].float().mean(0).cpu()[:, None, None]).sum(0)
    heed = slopes.norm(dim=0)
    return agreement * heed.clamp(max=heed.quantile(0.9))


def _gradients(
    probe: Probe, survey: Survey, names: list[str], index: int
) -> dict[str, tuple[Tensor, Tensor]]:
    """Each layer's output, and the gradient of the class's logit there."""
    taps: dict[str, tuple[Tensor, Tensor]] = {}

    def tap(name: str, output: Any) -> Any:
        if name in taps or not (isinstance(output, Tensor) and output.is_floating_point()):
            return None
        # An added zero gets the output's gradient, even if the next layer works in place.
        taps[name] = output.detach().clone(), torch.zeros_like(output, requires_grad=True)
        return output + taps[name][1]

    with torch.enable_grad(), hooked({name: probe.layers[name] for name in names}, after=tap):
        scores = probe.task.evaluate(survey.batch)
        if not isinstance(scores, Tensor) or scores.ndim != 2:
            taps.clear()
            scores = probe.task.predict(survey.batch)
        if not scores.requires_grad:
            return {}
        # A sure probability has next to no gradient, which its logarithm mends.
        logit = scores[0, index].log() if _are_probabilities(scores) else scores[0, index]
        gradients = torch.autograd.grad(logit, [zero for _, zero in taps.values()], materialize_grads=True)
    return {name: (taps[name][0], each.nan_to_num()) for name, each in zip(taps, gradients, strict=True)}


def _are_probabilities(scores: Tensor) -> bool:
    return bool(((scores >= 0) & (scores <= 1)).all())


def _as_probabilities(scores: Tensor) -> Tensor:
    return scores if _are_probabilities(scores) else scores.softmax(1)
