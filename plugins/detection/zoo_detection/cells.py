"""Boxes and losses for a net that predicts from each cell of one map, without anchors.

The map is (N, classes + 4, H, W): a logit for each class, then the logarithms of the distances from the
cell's centre to the box's left, top, right and bottom.
"""

import torch
from torch import Tensor
from torch.nn import functional as F
from torchvision.ops import box_area

from zoo_detection.boxes import coverage, giou_loss
from zoo_detection.partial_labels import without_unlabelled

_PRIOR = 4.0  # taken off the logits, so that an untrained net sees next to no objects
_UNIT = 2  # cells, that a distance's logarithm of 0 means
_RADIUS = 1.5  # cells around an object's centre that learn it
_FEWEST_POSITIVES = 8  # an image, in the divisor of the losses


def cell_boxes(outputs: Tensor, stride: int) -> tuple[Tensor, Tensor]:
    """Boxes (N, H x W, 4) and scores (N, H x W, classes), for cells of `stride` pixels."""
    _, boxes, logits = _read(outputs, stride)
    return boxes, logits.sigmoid()


def cell_losses(outputs: Tensor, targets: list[dict[str, Tensor]], stride: int) -> dict[str, Tensor]:
    """GIoU, and the quality focal loss (Li et al., 2020), by which a score learns how well its box fits."""
    centres, boxes, logits = _read(outputs, stride)
    if "unlabelled" in targets[0]:
        logits = without_unlabelled(
            logits, torch.stack([target["unlabelled"] for target in targets])[:, None]
        )
    matched = (_match(centres, target, stride) for target in targets)
    positive, counted, wanted, labels = map(torch.cat, zip(*matched, strict=True))
    logits, errors = logits.flatten(0, 1), giou_loss(boxes.flatten(0, 1), wanted)
    is_label = labels[:, None] == torch.arange(logits.shape[1], device=labels.device)
    quality = is_label * (positive * (1 - errors.detach()).clamp(min=0.1))[:, None]
    focal = F.binary_cross_entropy_with_logits(logits, quality, reduction="none")
    focal = (focal * (logits.sigmoid() - quality).square()).sum(1)
    count = positive.sum().clamp(min=_FEWEST_POSITIVES * len(targets))
    return {"class": (focal * counted).sum() / count, "box": (errors * positive).sum() / count}


def _read(outputs: Tensor, stride: int) -> tuple[Tensor, Tensor, Tensor]:
    ys, xs = ((torch.arange(side, device=outputs.device) + 0.5) * stride for side in outputs.shape[2:])
    centres = torch.stack(torch.meshgrid(xs, ys, indexing="xy"), -1).flatten(0, 1)
    rows = outputs.float().flatten(2).transpose(1, 2)
    distances = _UNIT * stride * rows[..., -4:].clamp(max=8).exp()
    boxes = torch.cat([centres - distances[..., :2], centres + distances[..., 2:]], -1)
    return centres, boxes, rows[..., :-4] - _PRIOR


def _match(centres: Tensor, target: dict[str, Tensor], stride: int) -> tuple[Tensor, Tensor, Tensor, Tensor]:
    """For each cell: whether it has an object, whether it counts, and the object's box and label."""
    cells, objects = torch.cat([centres - stride / 2, centres + stride / 2], 1), target["boxes"]
    ignored = coverage(cells, target["ignored"]) >= 0.5
    if not len(objects):
        return torch.zeros_like(ignored), ~ignored, cells, target["labels"].new_zeros(len(cells))
    offsets = (centres[:, None] - (objects[:, :2] + objects[:, 2:]) / 2).abs()
    # An object smaller than a cell still gets the one that holds its centre.
    reach = ((objects[:, 2:] - objects[:, :2]) / 2).clamp(stride / 2, _RADIUS * stride)
    area, chosen = box_area(objects).where((offsets <= reach).all(2), torch.inf).min(1)
    positive = area.isfinite()
    return positive, positive | ~ignored, objects[chosen], target["labels"][chosen]
