"""Non-maximum suppression that spares boxes of the same proposal."""

import numpy as np
import torch
from torch import Tensor

from zoo_detection.scenes import Detections


def set_nms(found: Detections, proposals: Tensor, max_iou: float, limit: int = 0) -> Tensor:
    """Indexes of the boxes to keep, by falling score. `proposals` says which proposal gave each box."""
    boxes, labels, sets = (values.cpu().numpy() for values in (found.boxes, found.labels, proposals))
    areas = (boxes[:, 2:] - boxes[:, :2]).prod(1)
    order = found.scores.argsort(descending=True, stable=True).cpu().numpy()
    of_class = {label: np.flatnonzero(labels == label) for label in np.unique(labels)}
    alive = np.ones(len(boxes), bool)
    kept: list[int] = []
    for index in order.tolist():
        if not alive[index]:
            continue
        kept.append(index)
        if len(kept) == limit:
            break
        rivals = of_class[labels[index]]
        rivals = rivals[alive[rivals] & (sets[rivals] != sets[index])]
        sides = np.minimum(boxes[rivals, 2:], boxes[index, 2:]) - np.maximum(
            boxes[rivals, :2], boxes[index, :2]
        )
        shared = sides.clip(min=0).prod(1)
        alive[rivals[shared > max_iou * (areas[rivals] + areas[index] - shared)]] = False
    return torch.tensor(kept, dtype=torch.int64, device=proposals.device)
