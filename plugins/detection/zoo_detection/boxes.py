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


def without_ignored(proposals: Tensor, objects: Tensor, regions: Tensor) -> Tensor:
    """The proposals that may be learnt from: those on an object, and those off every ignore region."""
    if not len(regions):
        return proposals
    on_object = (box_iou(proposals, objects) >= 0.5).any(1)
    return proposals[on_object | (coverage(proposals, regions) < 0.5)]
