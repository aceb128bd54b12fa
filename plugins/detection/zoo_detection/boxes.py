"""Box geometry that torchvision lacks."""

import torch
from torch import Tensor
from torchvision.ops import box_area, box_iou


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


def without_ignored(proposals: Tensor, objects: Tensor, regions: Tensor) -> Tensor:
    """The proposals that may be learnt from: those on an object, and those off every ignore region."""
    if not len(regions):
        return proposals
    on_object = (box_iou(proposals, objects) >= 0.5).any(1)
    return proposals[on_object | (coverage(proposals, regions) < 0.5)]
