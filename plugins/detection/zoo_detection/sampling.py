"""Choosing the anchors and proposals that a step learns from."""

import torch
from torch import Tensor
from torch.nn import functional as F
from torchvision.ops import box_iou

from zoo_detection.boxes import coverage
from zoo_detection.scenes import View

OBJECT_IOU = 0.5  # from which a proposal is on an object


def sample(
    foreground: Tensor, background: Tensor, count: int, foreground_share: float
) -> tuple[Tensor, Tensor]:
    """`count` random indexes along the last dimension, and which of them were really drawn.

    The foreground gets up to its share, and the background the rest. Where those are too few, other indexes
    fill up, since a result of varying length would make the host wait for a GPU.
    """
    count, most = min(count, foreground.shape[-1]), int(count * foreground_share)
    lots = torch.rand(foreground.shape, device=foreground.device)
    luckiest = lots.where(foreground, -1).topk(min(most, count)).indices
    is_drawn = torch.zeros_like(foreground).scatter_(-1, luckiest, True) & foreground
    ranks, chosen = lots.where(background, -1).masked_fill_(is_drawn, 2).topk(count)
    return chosen, ranks >= 0


def mean_of_drawn(losses: Tensor, drawn: Tensor) -> Tensor:
    """It is 0 where ignore regions cover the whole batch."""
    return losses.where(drawn, 0).sum() / drawn.sum().clamp(min=1)


def sample_proposals(
    proposals: Tensor, solid: Tensor, view: View, count: int, foreground_share: float
) -> tuple[Tensor, Tensor, Tensor]:
    """Boxes from among the proposals and the objects, their overlaps with the objects, and which were drawn.

    A box inside an ignore region is no background.
    """
    boxes, solid = torch.cat([proposals, view.boxes]), F.pad(solid, (0, len(view.boxes)), value=True)
    overlaps = box_iou(boxes, view.boxes)
    on_object = (overlaps >= OBJECT_IOU).any(1)
    background = ~on_object & (coverage(boxes, view.ignored) < 0.5)
    chosen, drawn = sample(solid & on_object, solid & background, count, foreground_share)
    return boxes[chosen], overlaps[chosen], drawn
