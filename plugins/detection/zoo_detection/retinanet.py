"""RetinaNet (Lin et al. 2017), from torchvision's parts."""

import math
from collections.abc import Mapping
from functools import partial

import torch
import torch.nn.functional as F
from torch import Tensor, nn
from torchvision.models.detection._utils import Matcher
from torchvision.models.detection.image_list import ImageList
from torchvision.models.detection.retinanet import RetinaNetHead
from torchvision.ops import (
    FeaturePyramidNetwork,
    batched_nms,
    box_iou,
    clip_boxes_to_image,
    generalized_box_iou_loss,
    sigmoid_focal_loss,
)
from torchvision.ops.feature_pyramid_network import LastLevelP6P7

from zoo import Facts, Head
from zoo_detection.anchors import Anchors
from zoo_detection.boxes import coverage
from zoo_detection.detector import Detector, keep_float32
from zoo_detection.options import RetinaNetOptions
from zoo_detection.scenes import Detections, View

_CANDIDATES_PER_LEVEL = 1000
_FEWEST_POSITIVES = 8  # an image, in the divisor of the losses


class RetinaNet(Detector):
    last_level = 7

    def __init__(self, options: RetinaNetOptions, facts: Facts) -> None:
        super().__init__(options, facts)
        width, second = options.pyramid_width, options.version == 2
        coarse = LastLevelP6P7(self.feature_widths[-1] if second else width, width)
        self.fpn = FeaturePyramidNetwork(self.feature_widths, width, coarse)
        self.anchors = Anchors(options, len(self.feature_widths) + 2)
        norm = partial(nn.GroupNorm, math.gcd(32, width // 8)) if second else None
        self.head = RetinaNetHead(width, self.anchors.per_cell, len(self.classes), norm)
        self.heads = {"head.classification_head.cls_logits": Head("classes", repeats=self.anchors.per_cell)}
        self.matcher = Matcher(0.5, 0.4, allow_low_quality_matches=True)
        self.coder = self.head.regression_head.box_coder
        keep_float32(self.head.classification_head.cls_logits, self.head.regression_head.bbox_reg)

    def loss(self, batch: list[View]) -> Mapping[str, Tensor]:
        images = self.stack(batch)
        maps = self._pyramid(images)
        outputs, anchors = self.head(maps), self.anchors(images, maps)
        matches = torch.stack([self._match(grid, view) for grid, view in zip(anchors, batch, strict=True)])
        positive, counted = matches >= 0, matches != Matcher.BETWEEN_THRESHOLDS
        boxes = torch.cat([view.boxes[own[own >= 0]] for view, own in zip(batch, matches, strict=True)])
        labels = torch.cat([view.labels[own[own >= 0]] for view, own in zip(batch, matches, strict=True)])

        wanted = torch.zeros_like(outputs["cls_logits"])
        wanted[(*positive.nonzero().unbind(1), labels)] = 1
        focal = sigmoid_focal_loss(outputs["cls_logits"][counted], wanted[counted], reduction="sum")
        deltas, references = outputs["bbox_regression"][positive], torch.stack(anchors)[positive]
        if self.options.version == 2:
            box = generalized_box_iou_loss(
                self.coder.decode_single(deltas, references), boxes, reduction="sum"
            )
        else:
            box = F.l1_loss(deltas, self.coder.encode_single(boxes, references), reduction="sum")
        # Not per image, as torchvision has it: there an image without objects outweighs dozens of others.
        positives = max(len(boxes), _FEWEST_POSITIVES * len(batch))
        return {"class": focal / positives, "box": box / positives}

    def detect(self, images: ImageList) -> list[Detections]:
        maps = self._pyramid(images)
        outputs, anchors = self.head(maps), self.anchors(images, maps)
        counts = [level[0, 0].numel() * self.anchors.per_cell for level in maps]
        per_image = zip(
            outputs["cls_logits"], outputs["bbox_regression"], anchors, images.image_sizes, strict=True
        )
        return [self._select(*image, counts) for image in per_image]

    def _pyramid(self, images: ImageList) -> list[Tensor]:
        return list(
            self.fpn({str(i): level for i, level in enumerate(self.features(images.tensors))}).values()
        )

    def _match(self, anchors: Tensor, view: View) -> Tensor:
        """For each anchor, the index of its object or one of `Matcher`'s negative codes."""
        matches = torch.full_like(anchors[:, 0], Matcher.BELOW_LOW_THRESHOLD, dtype=torch.int64)
        if len(view.boxes):
            matches = self.matcher(box_iou(view.boxes, anchors))
        matches[(matches < 0) & (coverage(anchors, view.ignored) >= 0.5)] = Matcher.BETWEEN_THRESHOLDS
        return matches

    def _select(
        self, logits: Tensor, deltas: Tensor, anchors: Tensor, shape: tuple[int, int], counts: list[int]
    ) -> Detections:
        classes, best, start = len(self.classes), [], 0
        for level in logits.split(counts):
            best.append(start + level.flatten().topk(min(_CANDIDATES_PER_LEVEL, level.numel())).indices)
            start += level.numel()
        chosen = torch.cat(best)
        rows = chosen // classes
        boxes = self.coder.decode_single(deltas[rows], anchors[rows])
        found = Detections(
            clip_boxes_to_image(boxes, shape), chosen % classes, logits.flatten()[chosen].sigmoid()
        )
        found = found[found.scores > self.options.score_floor]
        return found[batched_nms(found.boxes, found.scores, found.labels, self.options.nms_iou)]
