"""Targets for the slots, and losses that do not care about the slots' order."""

import math
from collections.abc import Callable
from itertools import permutations

import torch
import torch.nn.functional as F
from torch import Tensor

from zoo_detection.crowddet.coding import encode
from zoo_detection.crowddet.head import DELTA_SCALE, Slots
from zoo_detection.sampling import OBJECT_IOU, mean_of_drawn, sample_proposals
from zoo_detection.scenes import View


def slot_targets(
    proposals: Tensor, solid: Tensor, view: View, slots: int, count: int, foreground_share: float
) -> tuple[Tensor, Tensor, Tensor, Tensor]:
    """Sampled proposals, labels (proposals, slots), deltas (proposals, slots, 4), and which were drawn.

    Slot k gets the object with the k-th highest overlap, or the background if that is under one half.
    """
    proposals, overlaps, drawn = sample_proposals(proposals, solid, view, count, foreground_share)
    # Stand-ins that overlap nothing fill the slots of an image with too few objects.
    overlap, matches = F.pad(overlaps, (0, slots)).topk(slots, 1)
    foreground = overlap >= OBJECT_IOU
    labels = F.pad(view.labels + 1, (0, slots))[matches] * foreground
    deltas = encode(F.pad(view.boxes, (0, 0, 0, slots))[matches], proposals[:, None])
    deltas = torch.stack([delta / unit for delta, unit in zip(deltas.unbind(2), DELTA_SCALE, strict=True)], 2)
    return proposals, labels, deltas.where(foreground[..., None], 0), drawn


def emd_loss(predicted: Slots, labels: Tensor, deltas: Tensor, drawn: Tensor) -> Tensor:
    """The mean over the drawn proposals of the cheapest pairing of slots with targets."""

    def cost(order: list[int]) -> Tensor:
        wanted = _reordered(labels, order)
        box = F.smooth_l1_loss(predicted.deltas_of(wanted), _reordered(deltas, order), reduction="none").sum(
            2
        )
        return F.cross_entropy(predicted.logits.transpose(1, 2), wanted, reduction="none") + box * (
            wanted > 0
        )

    return _mean_of_cheapest(cost, labels.shape[1], drawn)


def flip_consistency(predicted: Slots, mirrored: Slots, drawn: Tensor) -> Tensor:
    """How far the predictions for mirrored proposals in the mirrored image are from mirrored predictions.

    It is the Jensen-Shannon divergence of the classes plus, for objects, the squared error of the deltas
    (Jeong et al., NeurIPS 2019).
    """
    ours = predicted.logits.log_softmax(2)
    labels = ours.argmax(2)
    across, others = predicted.deltas_of(labels).split([1, 3], 2)
    expected = torch.cat([-across, others], 2)

    def cost(order: list[int]) -> Tensor:
        other = Slots(_reordered(mirrored.logits, order), _reordered(mirrored.deltas, order))
        theirs = other.logits.log_softmax(2)
        middle = torch.logaddexp(ours, theirs) - math.log(2)
        divergence = (ours.exp() * (ours - middle) + theirs.exp() * (theirs - middle)).sum(2) / 2
        return divergence + (other.deltas_of(labels) - expected).square().mean(2) * (labels > 0)

    return _mean_of_cheapest(cost, labels.shape[1], drawn)


def _reordered(slots: Tensor, order: list[int]) -> Tensor:
    # Indexing by the list would send it to the device, and wait for that.
    return torch.stack([slots[:, slot] for slot in order], 1)


def _mean_of_cheapest(cost: Callable[[list[int]], Tensor], slots: int, drawn: Tensor) -> Tensor:
    cheapest = torch.stack([cost(list(order)).sum(1) for order in permutations(range(slots))]).amin(0)
    return mean_of_drawn(cheapest, drawn)
