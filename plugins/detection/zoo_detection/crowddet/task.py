"""The detector as a task."""

from collections.abc import Mapping

import torch
from torch import Tensor
from torchvision.models.detection.image_list import ImageList
from torchvision.ops import clip_boxes_to_image

from zoo import Facts
from zoo_detection.crowddet.coding import decode
from zoo_detection.crowddet.head import DELTA_SCALE, BoxHead, Slots
from zoo_detection.crowddet.losses import emd_loss, flip_consistency, slot_targets
from zoo_detection.crowddet.proposals import Proposer
from zoo_detection.crowddet.pyramid import Pyramid, pool
from zoo_detection.crowddet.set_nms import set_nms
from zoo_detection.detector import Detector
from zoo_detection.options import CrowdDetOptions
from zoo_detection.scenes import Detections, View


class CrowdDet(Detector):
    pad_to = 64

    def __init__(self, options: CrowdDetOptions, facts: Facts) -> None:
        super().__init__(options, facts)
        self.FPN = Pyramid(self.feature_widths, options.pyramid_width)
        self.RPN = Proposer(options)
        self.RCNN = BoxHead(options, len(self.classes))
        self.heads = {f"RCNN.{name}": head for name, head in self.RCNN.heads.items()}
        self.loss_weights = {"flip_consistency": 0.0}

    def loss(self, batch: list[View]) -> Mapping[str, Tensor]:
        options, images = self.options, self.stack(batch).tensors
        levels = self.FPN(self.features(images))
        outputs = self.RPN(levels)
        terms = self.RPN.loss(outputs, [view.boxes for view in batch])

        targets = [
            slot_targets(boxes, view, self.RCNN.slots, options.sampled_proposals, options.foreground_share)
            for boxes, view in zip(self.RPN.propose(outputs), batch, strict=True)
        ]
        proposals, labels, deltas = map(list, zip(*targets, strict=True))
        stages = self.RCNN(pool(levels, proposals))
        for name, stage in zip(("emd", "refined_emd"), stages, strict=False):
            terms[name] = emd_loss(stage, torch.cat(labels), torch.cat(deltas))

        if self.weight_of("flip_consistency"):
            width = images.shape[3]
            mirrored = [
                torch.stack([width - p[:, 2], p[:, 1], width - p[:, 0], p[:, 3]], 1) for p in proposals
            ]
            again = self.RCNN(pool(self.FPN(self.features(images.flip(3))), mirrored))
            terms["flip_consistency"] = flip_consistency(stages[-1], again[-1])
        return terms

    def detect(self, images: ImageList) -> list[Detections]:
        levels = self.FPN(self.features(images.tensors))
        proposals = self.RPN.propose(self.RPN(levels))
        final, counts = self.RCNN(pool(levels, proposals))[-1], [len(boxes) for boxes in proposals]
        slots = map(Slots, final.logits.split(counts), final.deltas.split(counts))
        return [self._select(*image) for image in zip(slots, proposals, images.image_sizes, strict=True)]

    def _select(self, slots: Slots, proposals: Tensor, shape: tuple[int, int]) -> Detections:
        options = self.options
        scores = slots.logits.softmax(2)[..., 1:]
        rows, slot, labels = (scores > options.score_floor).nonzero().unbind(1)
        boxes = decode(slots.deltas[rows, slot, labels + 1] * scores.new_tensor(DELTA_SCALE), proposals[rows])
        if options.clip_boxes:
            boxes = clip_boxes_to_image(boxes, shape)
        found = Detections(boxes, labels, scores[rows, slot, labels])
        sets = rows if options.set_nms else torch.arange(len(rows), device=rows.device)
        return found[set_nms(found, sets, options.nms_iou, options.max_detections)]
