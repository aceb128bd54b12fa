"""CrowdHuman's average precision, log-average miss rate and Jaccard index."""

from dataclasses import dataclass
from typing import Self

import numpy as np
import torch
from scipy.optimize import linear_sum_assignment
from torchvision.ops import box_iou

from zoo_detection.boxes import coverage
from zoo_detection.metrics.evidence import BoxMetric, Result
from zoo_detection.scenes import ANY_CLASS

_FALSE_PER_IMAGE = (0.01, 0.0178, 0.0316, 0.0562, 0.1, 0.1778, 0.3162, 0.5623, 1.0)
_JACCARD_THRESHOLDS = [step / 10 for step in range(10)]


@dataclass
class _Overlaps:
    """One class in one image. Detections are by falling score."""

    scores: np.ndarray
    ious: np.ndarray  # (detections, objects); 0 where it is not above one half
    ignorable: np.ndarray  # detections that lie in an ignore region
    excused: np.ndarray  # objects that do

    @classmethod
    def of(cls, result: Result, label: int) -> Self:
        truth, mine = result.truth, result.labels == label
        width, height = truth.size

        def clipped(boxes: np.ndarray) -> torch.Tensor:
            return torch.from_numpy(boxes.clip(0, [width - 1, height - 1, width, height]))

        found = clipped(result.boxes[mine])
        objects = clipped(truth.boxes[(truth.labels == label) & ~truth.ignored])
        regions = clipped(truth.boxes[np.isin(truth.labels, (label, ANY_CLASS)) & truth.ignored])
        ious = box_iou(found, objects).numpy()
        ignorable, excused = (coverage(boxes, regions).numpy() > 0.5 for boxes in (found, objects))
        return cls(result.scores[mine], np.where(ious > 0.5, ious, 0), ignorable, excused)

    def hits(self) -> np.ndarray:
        """Which detections take an object that is still free."""
        hit, free = np.zeros(len(self.scores), bool), np.ones(self.ious.shape[1], bool)
        for row in np.flatnonzero(self.ious.any(1)):
            available = self.ious[row] * free
            if available.any():
                hit[row], free[available.argmax()] = True, False
        return hit

    def jaccard(self, threshold: float) -> float | None:
        kept = int((self.scores > threshold).sum())
        rows, columns = linear_sum_assignment(self.ious[:kept], maximize=True)
        real = self.ious[rows, columns] > 0
        stray = np.delete(~self.ignorable[:kept], rows[real]).sum()
        missed = np.delete(~self.excused, columns[real]).sum()
        union = real.sum() + stray + missed
        return float(real.sum() / union) if union else None


class CrowdHumanMetric(BoxMetric):
    protocol = (
        "CrowdHuman AP, MR-2 and JI: IoU above 0.5 on boxes clipped to the image, averaged over classes"
    )

    def compute(self) -> dict[str, float]:
        results = self.results
        present = {label for r in results for label in r.truth.labels[~r.truth.ignored].tolist()}
        per_class = []
        for label in sorted(present):
            images = [_Overlaps.of(r, label) for r in results if label in r.labels or label in r.truth.labels]
            per_class.append(_score(images, len(results)))
        ap, miss_rate, jaccard = np.mean(per_class or [(0, 1, 0)], axis=0).tolist()
        return {"crowd_ap": ap, "mr2": miss_rate, "ji": jaccard}


def _score(images: list[_Overlaps], image_count: int) -> tuple[float, float, float]:
    """AP, MR-2 and JI. `image_count` includes the images in which the class does not come up."""
    jaccard = 0.0
    for threshold in _JACCARD_THRESHOLDS:
        values = [value for image in images if (value := image.jaccard(threshold)) is not None]
        jaccard = max(jaccard, sum(values) / max(len(values), 1))

    hits = np.concatenate([image.hits() for image in images])
    counted = hits | ~np.concatenate([image.ignorable for image in images])
    scores = np.concatenate([image.scores for image in images])[counted]
    hits = hits[counted][np.argsort(-scores, kind="stable")]
    if not len(hits):
        return 0.0, 1.0, jaccard
    recall = hits.cumsum() / sum(image.ious.shape[1] for image in images)
    precision = hits.cumsum() / np.arange(1, len(hits) + 1)
    ap = (np.diff(recall) * (precision[1:] + precision[:-1]) / 2).sum()
    points = np.searchsorted((~hits).cumsum() / image_count, _FALSE_PER_IMAGE).clip(max=len(hits) - 1)
    return ap, (1 - recall[points]).prod() ** (1 / len(points)), jaccard
