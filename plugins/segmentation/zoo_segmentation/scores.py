"""The scores of a split, all from one confusion matrix."""

from collections.abc import Sequence
from typing import Any, Self

import torch
from torch import Tensor

from zoo import Metric, ZooError
from zoo_segmentation.sample import IGNORED


class PixelScores(Metric):
    protocol = (
        "One confusion matrix over all labelled pixels. mIoU leaves out classes that are neither present nor "
        "predicted. miou_majority is the mIoU of always answering the scored pixels' most frequent class."
    )

    def __init__(self, classes: Sequence[str]) -> None:
        self.classes = list(classes)
        self.confusion = torch.zeros(len(classes), len(classes), dtype=torch.int64)  # (true, predicted)

    def update(self, output: Sequence[Tensor], batch: Any, names: Sequence[str]) -> None:
        count = len(self.classes)
        for predicted, true in zip(output, batch[1], strict=True):
            pairs = (true.long() * count + predicted)[true != IGNORED]
            self.confusion += pairs.cpu().bincount(minlength=count**2).view(count, count)

    def merge(self, other: Self) -> None:
        self.confusion += other.confusion

    def compute(self) -> dict[str, float]:
        if not self.confusion.any():
            raise ZooError("Every pixel to score is ignored or has no data. Check `ignore` and `nodata`.")
        shares = self.confusion.double() / self.confusion.sum()
        true, iou = shares.sum(1), self._iou()
        accuracy, by_chance = float(shares.trace()), float(true @ shares.sum(0))
        return {
            "miou": float(iou.nanmean()),
            "miou_majority": float(true.max() / true.count_nonzero()),
            "accuracy": accuracy,
            "balanced_accuracy": float((shares.diag() / true).nanmean()),
            "weighted_iou": float((true * iou).nansum()),
            # With one class on both sides, kappa is 0 / 0: nothing was done better than chance.
            "kappa": (accuracy - by_chance) / (1 - by_chance) if by_chance < 1 else 0.0,
        }

    def details(self) -> dict[str, Any]:
        scores = zip(self.classes, self._iou(), strict=True)
        return {
            "confusion": {"classes": self.classes, "matrix": self.confusion.tolist()},
            "iou_per_class": {name: float(iou) for name, iou in scores if not iou.isnan()},
        }

    def _iou(self) -> Tensor:
        confusion = self.confusion.double()
        return confusion.diag() / (confusion.sum(0) + confusion.sum(1) - confusion.diag())
