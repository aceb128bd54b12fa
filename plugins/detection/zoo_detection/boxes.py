"""Box geometry that torchvision lacks."""

from typing import Any

import torch
from torch import Tensor
from torch.nn import functional as F
from torchvision.ops import box_area


def coverage(boxes: Tensor, regions: Tensor) -> Tensor:
    """For each box, the largest share of its area that lies inside one of the regions."""
    if not len(regions):
        return boxes.new_zeros(len(boxes))
    low = torch.maximum(boxes[:, None, :2], regions[:, :2])
    high = torch.minimum(boxes[:, None, 2:], regions[:, 2:])
    return (high - low).clamp(min=0).prod(2).amax(1) / box_area(boxes).clamp(min=1e-9)


def giou_loss(boxes: Tensor, targets: Tensor) -> Tensor:
    """1 - generalised IoU, row by row. torchvision's indexes by a mask, which makes the host wait."""
    (low, high), (target_low, target_high) = boxes.split(2, 1), targets.split(2, 1)
    shared = _area((torch.minimum(high, target_high) - torch.maximum(low, target_low)).clamp(min=0))
    hull = _area(torch.maximum(high, target_high) - torch.minimum(low, target_low))
    union = _area(high - low) + _area(target_high - target_low) - shared
    return 1 - shared / (union + 1e-7) + (hull - union) / (hull + 1e-7)


def _area(sides: Tensor) -> Tensor:
    return sides[:, 0] * sides[:, 1]  # the gradient of `prod` asks the host about zeros


def encoded(coder: Any, boxes: Tensor, references: Tensor) -> Tensor:
    """What torchvision's `BoxCoder` gives, which makes the host wait while it sends its weights over."""
    size, sides = references[..., 2:] - references[..., :2], boxes[..., 2:] - boxes[..., :2]
    shift = boxes[..., :2] + sides / 2 - (references[..., :2] + size / 2)
    weights = torch.tensor(coder.weights).to(boxes.device, non_blocking=True)
    return torch.cat([shift / size, (sides / size).log()], -1) * weights


def box_errors(coder: Any, deltas: Tensor, references: Tensor, objects: Tensor, positive: Tensor) -> Tensor:
    """Faster R-CNN's loss for each box's deltas, or 0 where its reference is on no object."""
    wanted = encoded(coder, objects, references).where(positive[..., None], 0)
    return F.smooth_l1_loss(deltas, wanted, beta=1 / 9, reduction="none").sum(-1) * positive
