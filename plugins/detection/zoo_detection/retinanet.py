"""RetinaNet (Lin et al. 2017), from torchvision's parts."""

import math
from collections.abc import Mapping
from functools import partial

import torch
from torch import Tensor, nn
from torchvision.models.detection.image_list import ImageList
from torchvision.models.detection.retinanet import RetinaNetHead
from torchvision.ops import (
    FeaturePyramidNetwork,
    batched_nms,
    clip_boxes_to_image,
    sigmoid_focal_loss,
)
from torchvision.ops.feature_pyramid_network import LastLevelP6P7

from zoo import Facts, Head
from zoo_detection import export
from zoo_detection.anchors import Anchors, match_anchors
from zoo_detection.boxes import encoded, giou_loss
from zoo_detection.detector import PyramidDetector, keep_float32
from zoo_detection.options import RetinaNetOptions
from zoo_detection.partial_labels import unlabelled_classes, without_unlabelled
from zoo_detection.scenes import Detections, View

_CANDIDATES_PER_LEVEL = 1000
_OBJECT_IOU, _BACKGROUND_IOU = 0.5, 0.4
_FEWEST_POSITIVES = 8  # an image, in the divisor of the losses


class RetinaNet(PyramidDetector):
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
        self.coder = self.head.regression_head.box_coder
        keep_float32(self.head.classification_head.cls_logits, self.head.regression_head.bbox_reg)

    def loss(self, batch: list[View]) -> Mapping[str, Tensor]:
        images = self._stack(batch)
        maps = self._pyramid(images.tensors)
        outputs, anchors = self.head(maps), self.anchors(images, maps)
        # Every anchor is scored and then masked: picking some out would make the host wait for their number.
        matched = (match_anchors(anchors[0], view, _OBJECT_IOU, _BACKGROUND_IOU) for view in batch)
        positive, counted, boxes, labels = map(torch.cat, zip(*matched, strict=True))
        unlabelled = unlabelled_classes(batch, len(self.classes))
        logits = without_unlabelled(outputs["cls_logits"].transpose(0, 1), unlabelled).transpose(0, 1)
        logits = logits.flatten(0, 1)
        wanted = positive[:, None] & (labels[:, None] == torch.arange(logits.shape[1], device=logits.device))
        focal = (sigmoid_focal_loss(logits, wanted.to(logits.dtype)).sum(1) * counted).sum()
        deltas = outputs["bbox_regression"].flatten(0, 1).where(positive[:, None], 0)
        box = (self._box_errors(deltas, torch.cat(anchors), boxes) * positive).sum()
        # Not per image, as torchvision has it: there an image without objects outweighs dozens of others.
        positives = positive.sum().clamp(min=_FEWEST_POSITIVES * len(batch))
        return {"class": focal / positives, "box": box / positives}

    def _find_each(self, images: ImageList, min_score: float) -> list[tuple[Tensor, ...]]:
        maps = self._pyramid(images.tensors)
        outputs, anchors = self.head(maps), self.anchors(images, maps)
        counts = [level[0, 0].numel() * self.anchors.per_cell for level in maps]
        per_image = zip(
            outputs["cls_logits"], outputs["bbox_regression"], anchors, images.image_sizes, strict=True
        )
        found = [self._select(*image, counts, min_score) for image in per_image]
        return [(each.boxes, each.labels, each.scores) for each in found]

    def _find_at_once(self, images: Tensor, sizes: Tensor, min_score: Tensor) -> export.Rows:
        maps, classes = self._pyramid(images), len(self.classes)
        scorer, mover = self.head.classification_head, self.head.regression_head
        logits = [export.per_anchor(scorer.cls_logits(scorer.conv(level)), 1)[..., 0] for level in maps]
        deltas = torch.cat([export.per_anchor(mover.bbox_reg(mover.conv(level)), 4) for level in maps], 1)
        anchors = export.anchor_grids(self.anchors.cell_anchors, images, maps)
        image, _, place = export.best(logits, _CANDIDATES_PER_LEVEL)
        boxes = export.decoded(self.coder, deltas[image, place // classes], anchors[place // classes])
        boxes, scores = export.clipped(boxes, sizes[image]), torch.cat(logits, 1)[image, place].sigmoid()
        rows = export.where(scores > min_score, image, boxes, place % classes, scores)
        return export.suppressed(rows, self.options.nms_iou)

    def _pyramid(self, images: Tensor) -> list[Tensor]:
        return list(self.fpn({str(i): level for i, level in enumerate(self.features(images))}).values())

    def _box_errors(self, deltas: Tensor, anchors: Tensor, boxes: Tensor) -> Tensor:
        if self.options.version == 1:
            return (deltas - encoded(self.coder, boxes, anchors)).abs().sum(1)
        size = anchors[:, 2:] - anchors[:, :2]
        centre = anchors[:, :2] + size / 2 + deltas[:, :2] * size
        half = deltas[:, 2:].clamp(max=self.coder.bbox_xform_clip).exp() * size / 2
        return giou_loss(torch.cat([centre - half, centre + half], 1), boxes)

    def _select(
        self,
        logits: Tensor,
        deltas: Tensor,
        anchors: Tensor,
        shape: tuple[int, int],
        counts: list[int],
        min_score: float,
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
        found = found[found.scores > min_score]
        return found[batched_nms(found.boxes, found.scores, found.labels, self.options.nms_iou)]
