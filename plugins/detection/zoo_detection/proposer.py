"""Faster R-CNN's first stage. It predicts as torchvision's does, and learns the same with less work."""

from collections.abc import Sequence

import torch
from torch import Tensor, nn
from torch.nn import functional as F
from torchvision.models.detection.image_list import ImageList
from torchvision.models.detection.rpn import RegionProposalNetwork
from torchvision.ops import batched_nms, clip_boxes_to_image, nms

from zoo_detection import export
from zoo_detection.anchors import match_anchors
from zoo_detection.boxes import box_errors
from zoo_detection.cell_table import CellTable
from zoo_detection.sampling import mean_of_drawn, sample
from zoo_detection.scenes import View

Proposals = tuple[Tensor, Tensor]  # an image's boxes, and which of them have an area


class Proposer(RegionProposalNetwork):
    def learn(
        self, images: ImageList, maps: list[Tensor], views: Sequence[View]
    ) -> tuple[list[Proposals], dict[str, Tensor]]:
        """Each image's proposals, and the losses."""
        anchors = self.anchor_generator(images, maps)[0]
        matcher, sampler = self.proposal_matcher, self.fg_bg_sampler
        matched = (match_anchors(anchors, v, matcher.high_threshold, matcher.low_threshold) for v in views)
        positive, counted, objects, _ = map(torch.stack, zip(*matched, strict=True))
        chosen, drawn = sample(
            positive, counted & ~positive, sampler.batch_size_per_image, sampler.positive_fraction
        )
        positive, objects = positive.gather(1, chosen), objects.take_along_dim(chosen[..., None], 1)

        outputs = self._everywhere(maps)
        if self._is_plain:
            # Not under `no_grad`, after which autocast's cache would serve weights that have no gradient.
            outputs, learnt = [level.detach() for level in outputs], self._only_at(chosen, maps)
        else:
            learnt = torch.cat(outputs, 1).take_along_dim(chosen[..., None], 1)
        objectness = F.binary_cross_entropy_with_logits(learnt[..., 0], positive.float(), reduction="none")
        box = box_errors(self.box_coder, learnt[..., 1:], anchors[chosen], objects, positive)
        terms = {"objectness": mean_of_drawn(objectness, drawn), "proposal_box": mean_of_drawn(box, drawn)}
        return self._propose(outputs, anchors, images.image_sizes), terms

    @property
    def _is_plain(self) -> bool:
        """Whether the hidden part is one convolution, with no adapter around it."""
        return len(self.head.conv) == 1 and type(self.head.conv[0][0]) is nn.Conv2d

    def _everywhere(self, maps: list[Tensor]) -> list[Tensor]:
        """For each level (images, anchors, 5): the logit, and then the deltas."""
        pairs = zip(*self.head(maps), strict=True)
        return [
            torch.cat([export.per_anchor(logits, 1), export.per_anchor(deltas, 4)], 2)
            for logits, deltas in pairs
        ]

    def _only_at(self, chosen: Tensor, maps: list[Tensor]) -> Tensor:
        """The same for a few anchors. The loss sees no others, so the backward pass need not either."""
        head, per_cell = self.head, self.anchor_generator.per_cell
        conv, patches = head.conv[0][0], CellTable(maps).patches(chosen // per_cell)
        hidden = F.linear(patches.flatten(2), conv.weight.permute(0, 2, 3, 1).flatten(1), conv.bias).relu()
        hidden = hidden[:, :, None].permute(0, 3, 1, 2)  # as a map that is one cell wide
        outputs = [
            export.per_anchor(head.cls_logits(hidden), 1),
            export.per_anchor(head.bbox_pred(hidden), 4),
        ]
        places = torch.arange(chosen.shape[1], device=chosen.device) * per_cell + chosen % per_cell
        return torch.cat(outputs, 2).take_along_dim(places[..., None], 1)

    @torch.no_grad()
    def _propose(
        self, outputs: list[Tensor], anchors: Tensor, sizes: list[tuple[int, int]]
    ) -> list[Proposals]:
        parts = []
        grids = anchors.split([level.shape[1] for level in outputs])
        for index, (level, grid) in enumerate(zip(outputs, grids, strict=True)):
            logits, best = level[..., 0].topk(min(self.pre_nms_top_n(), len(grid)))
            deltas = level[..., 1:].take_along_dim(best[..., None], 1).flatten(0, 1)
            boxes = export.decoded(self.box_coder, deltas, grid[best.flatten()]).view(*best.shape, 4)
            parts.append((boxes, logits, torch.full_like(best, index)))
        columns = (torch.cat(column, 1) for column in zip(*parts, strict=True))
        return [self._suppress(*image) for image in zip(*columns, sizes, strict=True)]

    def _suppress(self, boxes: Tensor, logits: Tensor, levels: Tensor, size: tuple[int, int]) -> Proposals:
        """Each level apart. This is a step's only wait for a GPU: `nms` gives a result of varying length."""
        boxes = clip_boxes_to_image(boxes, size)
        solid = export.sides_from(boxes, self.min_size)
        logits = logits.where(solid, -torch.inf)
        if boxes.is_cpu:
            kept = batched_nms(boxes, logits, levels, self.nms_thresh)
        else:
            kept = nms(boxes + levels[:, None] * (max(size) + 1), logits, self.nms_thresh)
        kept = kept[: self.post_nms_top_n()]
        return boxes[kept], solid[kept]
