"""Faster R-CNN with a feature pyramid (Ren et al. 2015, Lin et al. 2017), from torchvision's parts."""

import sys
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from typing import Any

import torch
from torch import Tensor, nn
from torchvision.models.detection.faster_rcnn import FastRCNNConvFCHead, FastRCNNPredictor, TwoMLPHead
from torchvision.models.detection.image_list import ImageList
from torchvision.models.detection.roi_heads import RoIHeads
from torchvision.models.detection.rpn import RegionProposalNetwork, RPNHead
from torchvision.ops import FeaturePyramidNetwork, MultiScaleRoIAlign
from torchvision.ops.feature_pyramid_network import LastLevelMaxPool
from torchvision.ops.poolers import LevelMapper

from zoo import Facts, Head
from zoo_detection import export
from zoo_detection.anchors import Anchors
from zoo_detection.boxes import coverage, without_ignored
from zoo_detection.detector import PyramidDetector, keep_float32
from zoo_detection.options import FasterRCNNOptions
from zoo_detection.partial_labels import for_rows, unlabelled_classes, without_unlabelled
from zoo_detection.scenes import View

_POOLED = 7


class _Proposer(RegionProposalNetwork):
    """Learns nothing from background anchors inside an ignore region."""

    def assign_targets_to_anchors(self, anchors: list[Tensor], targets: list[dict[str, Tensor]]) -> Any:
        labels, boxes = super().assign_targets_to_anchors(anchors, targets)
        for label, grid, target in zip(labels, anchors, targets, strict=True):
            label.masked_fill_((label == 0) & (coverage(grid, target["ignored"]) >= 0.5), -1)
        return labels, boxes


class FasterRCNN(PyramidDetector):
    def __init__(self, options: FasterRCNNOptions, facts: Facts) -> None:
        super().__init__(options, facts)
        self.heads = {
            "roi_heads.box_predictor.cls_score": Head("classes", reserved=1),
            "roi_heads.box_predictor.bbox_pred": Head("classes", width=4, reserved=1),
        }
        width, second = options.pyramid_width, options.version == 2
        self.levels = [str(level) for level in range(len(self.feature_widths))]
        self.fpn = FeaturePyramidNetwork(
            self.feature_widths, width, LastLevelMaxPool(), nn.BatchNorm2d if second else None
        )

        anchors = Anchors(options, len(self.levels) + 1)
        counts = {"training": options.proposals, "testing": options.test_proposals}
        self.rpn = _Proposer(
            anchors,
            RPNHead(width, anchors.per_cell, conv_depth=options.version),
            fg_iou_thresh=0.7,
            bg_iou_thresh=0.3,
            batch_size_per_image=256,
            positive_fraction=0.5,
            pre_nms_top_n={mode: max(count, 1000) for mode, count in counts.items()},
            post_nms_top_n=counts,
            nms_thresh=0.7,
        )

        if second:
            head = FastRCNNConvFCHead(
                (width, _POOLED, _POOLED), [width] * 4, [options.head_width], nn.BatchNorm2d
            )
        else:
            head = TwoMLPHead(width * _POOLED**2, options.head_width)
        predictor = FastRCNNPredictor(options.head_width, len(self.classes) + 1)
        pool = MultiScaleRoIAlign(self.levels, _POOLED, sampling_ratio=2)
        # Left alone, it guesses the strides from its first batch, wrongly if that is mostly padding.
        first_level = int(options.first_level)
        pool.scales = [2.0**-level for level in range(first_level, 6)]
        pool.map_levels = LevelMapper(first_level, 5)
        self.roi_heads = RoIHeads(
            pool,
            head,
            predictor,
            fg_iou_thresh=0.5,
            bg_iou_thresh=0.5,
            batch_size_per_image=options.sampled_proposals,
            positive_fraction=options.foreground_share,
            bbox_reg_weights=None,
            score_thresh=options.score_floor,
            nms_thresh=options.nms_iou,
            detections_per_img=options.max_detections or sys.maxsize,
        )
        keep_float32(self.rpn.head.cls_logits, self.rpn.head.bbox_pred, *predictor.children())

    def loss(self, batch: list[View]) -> Mapping[str, Tensor]:
        images = self._stack(batch)
        maps = self._pyramid(images.tensors)
        # Label 0 is the background, here alone.
        targets = [{"boxes": v.boxes, "labels": v.labels + 1, "ignored": v.ignored} for v in batch]
        proposals, first = self.rpn(images, maps, targets)
        proposals = [without_ignored(p, v.boxes, v.ignored) for p, v in zip(proposals, batch, strict=True)]
        with self._sparing(unlabelled_classes(batch, len(self.classes))):
            _, second = self.roi_heads(maps, proposals, images.image_sizes, targets)
        # Where ignore regions cover the whole batch, nothing is sampled and the means are of nothing.
        counted = any(len(p) + len(v.boxes) for p, v in zip(proposals, batch, strict=True))
        return {
            "objectness": first["loss_objectness"],
            "proposal_box": first["loss_rpn_box_reg"],
            "class": second["loss_classifier"] if counted else first["loss_objectness"] * 0,
            "box": second["loss_box_reg"] if counted else first["loss_objectness"] * 0,
        }

    @contextmanager
    def _sparing(self, unlabelled: Tensor | None) -> Iterator[None]:
        """torchvision samples the proposals and takes their loss in one call, so hooks go between."""
        if unlabelled is None:
            yield
            return
        heads, sampled = self.roi_heads, list[Tensor]()
        with (
            heads.box_roi_pool.register_forward_pre_hook(lambda _, inputs: sampled.extend(inputs[1])),
            heads.box_predictor.cls_score.register_forward_hook(
                lambda _, __, logits: without_unlabelled(logits, for_rows(unlabelled, sampled))
            ),
        ):
            yield

    def _find_each(self, images: ImageList, min_score: float) -> list[tuple[Tensor, ...]]:
        maps = self._pyramid(images.tensors)
        proposals, _ = self.rpn(images, maps)
        self.roi_heads.score_thresh = min_score
        found, _ = self.roi_heads(maps, proposals, images.image_sizes)
        return [(each["boxes"], each["labels"] - 1, each["scores"]) for each in found]

    def _find_at_once(self, images: Tensor, sizes: Tensor, min_score: Tensor) -> export.Rows:
        heads, maps = self.roi_heads, list(self._pyramid(images).values())
        image, proposals, *_ = self._propose_at_once(images, sizes, maps)
        first = int(self.options.first_level)
        features = export.pooled(maps[:-1], first, image, proposals, _POOLED, sampling_ratio=2)
        logits, deltas = heads.box_predictor(heads.box_head(features))
        scores = logits.softmax(1)[:, 1:]
        row, labels = (scores > min_score).nonzero().unbind(1)
        boxes = export.decoded(heads.box_coder, deltas.unflatten(1, (-1, 4))[row, labels + 1], proposals[row])
        boxes = export.clipped(boxes, sizes[image[row]])
        rows = export.where(export.sides_from(boxes, 1e-2), image[row], boxes, labels, scores[row, labels])
        rows = export.likeliest(rows, self.options.max_detections, images.shape[0])
        return export.suppressed(rows, self.options.nms_iou)

    def _propose_at_once(self, images: Tensor, sizes: Tensor, maps: list[Tensor]) -> export.Rows:
        """As in torchvision, each level is suppressed apart, so the level takes the label's place."""
        rpn, (logits, deltas) = self.rpn, self.rpn.head(maps)
        logits = [export.per_anchor(level, 1)[..., 0] for level in logits]
        deltas = torch.cat([export.per_anchor(level, 4) for level in deltas], 1)
        anchors = export.anchor_grids(rpn.anchor_generator.cell_anchors, images, maps)
        image, level, place = export.best(logits, rpn.pre_nms_top_n())
        boxes = export.decoded(rpn.box_coder, deltas[image, place], anchors[place])
        boxes, scores = export.clipped(boxes, sizes[image]), torch.cat(logits, 1)[image, place].sigmoid()
        rows = export.where(export.sides_from(boxes, rpn.min_size), image, boxes, level, scores)
        rows = export.suppressed(rows, rpn.nms_thresh)
        return export.leading(rows, rpn.post_nms_top_n(), images.shape[0])

    def _pyramid(self, images: Tensor) -> dict[str, Tensor]:
        return self.fpn(dict(zip(self.levels, self.features(images), strict=True)))
