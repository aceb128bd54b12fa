"""Which queries of a trained detector found the labelled objects, and what it took those for."""

import torch
from scipy.optimize import linear_sum_assignment
from torch import Tensor
from torchvision.ops import box_iou

_LEAST_IOU = 0.4
_CONFIDENCE_WEIGHT = 0.5  # beside the IoU, where several queries find one object


def query_labels(boxes: Tensor, confidence: Tensor, objects: Tensor, labels: Tensor, none: int) -> Tensor:
    """Each query's label, or `none`. An object gets one query, so that the others learn to keep quiet."""
    overlaps = box_iou(objects, boxes)
    merit = (overlaps + _CONFIDENCE_WEIGHT * confidence) * (overlaps >= _LEAST_IOU)
    pairs = linear_sum_assignment(merit.cpu().numpy(), maximize=True)
    rows, queries = (torch.from_numpy(each).to(boxes.device) for each in pairs)
    found = labels.new_full((len(boxes),), none)
    found[queries] = labels[rows].where(merit[rows, queries] > 0, none)
    return found


def nearest_rows(old: Tensor, features: Tensor, targets: Tensor, classes: int) -> Tensor:
    """For each class, the mix of the `old` rows that fit its queries. A row ends with its bias."""
    shares = (features @ old[:, :-1].T + old[:, -1]).softmax(1)
    mixes = shares.new_zeros(classes, len(old)).index_add_(0, targets, shares)
    mixes = (mixes + 1e-6) / (mixes + 1e-6).sum(1, keepdim=True)
    rows = mixes @ old
    rows[:, -1] += torch.special.entr(mixes).sum(1)  # a mean of logits is below that of their chances by it
    return rows
