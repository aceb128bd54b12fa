"""Faster R-CNN with a feature pyramid (Ren et al. 2015, Lin et al. 2017), from torchvision's parts."""

import sys
from collections.abc import Mapping

import torch
from torch import Tensor, nn
from torch.nn import functional as F
from torchvision.models.detection.faster_rcnn import FastRCNNConvFCHead, FastRCNNPredictor, TwoMLPHead
from torchvision.models.detection.image_list import ImageList
from torchvision.models.detection.roi_heads import RoIHeads
from torchvision.models.detection.rpn import RPNHead
from torchvision.ops import FeaturePyramidNetwork
from torchvision.ops.feature_pyramid_network import LastLevelMaxPool

from zoo import Facts, Head
from zoo_detection import export
from zoo_detection.anchors import Anchors
from zoo_detection.boxes import box_errors
from zoo_detection.detector import PyramidDetector, keep_float32
from zoo_detection.options import FasterRCNNOptions
from zoo_detection.partial_labels import for_rows, unlabelled_classes, without_unlabelled
from zoo_detection.pooling import POOLED, Pool
from zoo_detection.proposer import Proposer
from zoo_detection.sampling import OBJECT_IOU, mean_of_drawn, sample_proposals
from zoo_detection.scenes import View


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
        self.rpn = Proposer(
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
                (width, POOLED, POOLED), [width] * 4, [options.head_width], nn.BatchNorm2d
            )
        else:
            head = TwoMLPHead(width * POOLED**2, options.head_width)
        predictor = FastRCNNPredictor(options.head_width, len(self.classes) + 1)
        self.roi_heads = RoIHeads(
            Pool(self.levels, int(options.first_level)),
            head,
            predictor,
            fg_iou_thresh=OBJECT_IOU,
            bg_iou_thresh=OBJECT_IOU,
            batch_size_per_image=options.sampled_proposals,
            positive_fraction=options.foreground_share,
            bbox_reg_weights=None,
            score_thresh=options.score_floor,
            nms_thresh=options.nms_iou,
            detections_per_img=options.max_detections or sys.maxsize,
        )
        keep_float32(self.rpn.head.cls_logits, self.rpn.head.bbox_pred, *predictor.children())

    def loss(self, batch: list[View]) -> Mapping[str, Tensor]:
        """torchvision's losses. Its own code picks rows by masks, and so waits for a GPU dozens of times."""
        images, heads = self._stack(batch), self.roi_heads
        maps = self._pyramid(images.tensors)
        proposals, terms = self.rpn.learn(images, list(maps.values()), batch)
        targets = (self._targets(*each, view) for each, view in zip(proposals, batch, strict=True))
        boxes, *columns = map(list, zip(*targets, strict=True))
        labels, objects, drawn = map(torch.cat, columns)
        logits, deltas = heads.box_predictor(heads.box_head(heads.box_roi_pool(maps, boxes)))
        if (unlabelled := unlabelled_classes(batch, len(self.classes))) is not None:
            logits = without_unlabelled(logits, for_rows(unlabelled, boxes))
        deltas = deltas.unflatten(1, (-1, 4)).take_along_dim(labels[:, None, None], 1)[:, 0]
        errors = box_errors(heads.box_coder, deltas, torch.cat(boxes), objects, labels > 0)
        mistakes = F.cross_entropy(logits, labels, reduction="none")
        return terms | {"class": mean_of_drawn(mistakes, drawn), "box": mean_of_drawn(errors, drawn)}

    def _targets(self, proposals: Tensor, solid: Tensor, view: View) -> tuple[Tensor, ...]:
        """Sampled boxes, their labels and objects, and which were drawn. Label 0 is the background."""
        count, share = self.options.sampled_proposals, self.options.foreground_share
        boxes, overlaps, drawn = sample_proposals(proposals, solid, view, count, share)
        overlap, matches = F.pad(overlaps, (0, 1)).max(1)  # a stand-in, for an image with no objects
        labels = F.pad(view.labels + 1, (0, 1))[matches] * (overlap >= OBJECT_IOU)
        return boxes, labels, F.pad(view.boxes, (0, 0, 0, 1))[matches], drawn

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
        features = export.pooled(maps[:-1], first, image, proposals, POOLED, sampling_ratio=2)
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
