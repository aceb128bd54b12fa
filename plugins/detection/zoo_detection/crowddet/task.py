"""The detector as a task."""

from collections.abc import Mapping

import torch
from torch import Tensor
from torchvision.models.detection.image_list import ImageList
from torchvision.ops import clip_boxes_to_image

from zoo import Facts, Graph, PictureGraph
from zoo_detection import export
from zoo_detection.crowddet.coding import decode
from zoo_detection.crowddet.head import DELTA_SCALE, BoxHead, Slots
from zoo_detection.crowddet.losses import emd_loss, flip_consistency, slot_targets
from zoo_detection.crowddet.proposals import Proposer
from zoo_detection.crowddet.pyramid import Pyramid, pool
from zoo_detection.crowddet.set_nms import set_nms
from zoo_detection.detector import PyramidDetector
from zoo_detection.options import CrowdDetOptions
from zoo_detection.partial_labels import for_rows, unlabelled_classes, without_unlabelled
from zoo_detection.pooling import POOLED
from zoo_detection.scenes import Detections, View


class CrowdDet(PyramidDetector):
    _pad_to = 64

    def __init__(self, options: CrowdDetOptions, facts: Facts) -> None:
        super().__init__(options, facts)
        self.FPN = Pyramid(self.feature_widths, options.pyramid_width)
        self.RPN = Proposer(options)
        self.RCNN = BoxHead(options, len(self.classes))
        self.heads = {f"RCNN.{name}": head for name, head in self.RCNN.heads.items()}
        self.loss_weights = {"flip_consistency": 0.0}

    def loss(self, batch: list[View]) -> Mapping[str, Tensor]:
        options, images = self.options, self._stack(batch).tensors
        levels = self.FPN(self.features(images))
        outputs = self.RPN(levels)
        terms = self.RPN.loss(outputs, [view.boxes for view in batch])

        targets = [
            slot_targets(*each, view, self.RCNN.slots, options.sampled_proposals, options.foreground_share)
            for each, view in zip(self.RPN.propose(outputs), batch, strict=True)
        ]
        proposals, *columns = map(list, zip(*targets, strict=True))
        labels, deltas, drawn = map(torch.cat, columns)
        stages = self.RCNN(pool(levels, proposals))
        if (unlabelled := unlabelled_classes(batch, len(self.classes))) is not None:
            unlabelled = for_rows(unlabelled, proposals)[:, None]
        for name, stage in zip(("emd", "refined_emd"), stages, strict=False):
            spared = Slots(without_unlabelled(stage.logits, unlabelled), stage.deltas)
            terms[name] = emd_loss(spared, labels, deltas, drawn)

        if self.weight_of("flip_consistency"):
            width = images.shape[3]
            mirrored = [
                torch.stack([width - p[:, 2], p[:, 1], width - p[:, 0], p[:, 3]], 1) for p in proposals
            ]
            again = self.RCNN(pool(self.FPN(self.features(images.flip(3))), mirrored))
            terms["flip_consistency"] = flip_consistency(stages[-1], again[-1], drawn)
        return terms

    def _find_each(self, images: ImageList, min_score: float) -> list[tuple[Tensor, ...]]:
        levels = self.FPN(self.features(images.tensors))
        proposals = [boxes[solid] for boxes, solid in self.RPN.propose(self.RPN(levels))]
        final, counts = self.RCNN(pool(levels, proposals))[-1], [len(boxes) for boxes in proposals]
        found: list[tuple[Tensor, ...]] = []
        slots = map(Slots, final.logits.split(counts), final.deltas.split(counts))
        for own, references, shape in zip(slots, proposals, images.image_sizes, strict=True):
            row, boxes, labels, scores = _candidates(own, references, min_score)
            boxes = clip_boxes_to_image(boxes, shape) if self.options.clip_boxes else boxes
            found.append((boxes, labels, scores, references[row]))
        return found

    def _find_at_once(self, images: Tensor, sizes: Tensor, min_score: Tensor) -> export.Rows:
        levels = self.FPN(self.features(images))
        image, proposals = self.RPN.propose_at_once(self.RPN(levels))
        features = export.pooled(levels[:-1], 7 - len(levels), image, proposals, POOLED, aligned=True)
        row, boxes, labels, scores = _candidates(self.RCNN(features.flatten(1))[-1], proposals, min_score)
        boxes = export.clipped(boxes, sizes[image[row]]) if self.options.clip_boxes else boxes
        return image[row], boxes, labels, scores, proposals[row]

    def _limit(self, rows: export.Rows, images: int) -> export.Rows:
        return rows  # they are still to be suppressed

    def _finish(self, *columns: Tensor) -> Detections:
        options, found, proposals = self.options, Detections(*columns[:3]), columns[3]
        sets = torch.arange(len(proposals), device=proposals.device)
        if options.set_nms and len(proposals):
            sets = proposals.unique(dim=0, return_inverse=True)[1]
        return found[set_nms(found, sets, options.nms_iou, options.max_detections)]

    def graph(self) -> Graph:
        usage = (
            "No format has an operator for set suppression, so it is left to do: by falling score, each box "
            f"removes those of its image and label that it overlaps by an IoU above {self.options.nms_iou}"
            + (", unless their `proposals` are equal." if self.options.set_nms else ".")
        )
        return export.detector_graph(self.find, self.options, self.bands, self._pad_to, ["proposals"], usage)

    def graph_with_preprocessing(self, graph: Graph) -> PictureGraph:
        from zoo_detection.picture_graph import picture_graph, set_suppressing_finder

        return picture_graph(self, graph, set_suppressing_finder)


def _candidates(slots: Slots, proposals: Tensor, min_score: Tensor | float) -> export.Rows:
    """The proposal's index, box, label and score of each guess above `min_score`."""
    scores = slots.logits.softmax(2)[..., 1:]
    row, slot, labels = (scores > min_score).nonzero().unbind(1)
    boxes = decode(slots.deltas[row, slot, labels + 1] * scores.new_tensor(DELTA_SCALE), proposals[row])
    return row, boxes, labels, scores[row, slot, labels]
