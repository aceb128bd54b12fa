"""The region proposal network: softmax objectness, and boxes that may leave the image."""

import math
from typing import NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor, nn
from torchvision.ops import box_iou, nms

from zoo_detection import export
from zoo_detection.crowddet.coding import decode, encode
from zoo_detection.options import CrowdDetOptions
from zoo_detection.sampling import mean_of_drawn, sample
from zoo_detection.sizing import anchor_sides

_CENTRE = 7.5  # of the first anchor, on every level
_SAMPLED_ANCHORS = 256
_CANDIDATES_PER_PROPOSAL = 6


class AnchorOutputs(NamedTuple):
    logits: Tensor  # (images, anchors, 2)
    deltas: Tensor  # (images, anchors, 4)
    anchors: list[Tensor]  # by level


class Proposer(nn.Module):
    shapes: Tensor  # (anchors, 2) on the finest level

    def __init__(self, options: CrowdDetOptions) -> None:
        super().__init__()
        self.options = options
        shapes = []
        for side in anchor_sides(options, 1)[0]:
            for ratio in map(float, options.anchor_ratios):
                narrow = max(round(side / math.sqrt(ratio)), 2)
                shapes.append((narrow, max(round(narrow * ratio), 2)))
        self.register_buffer("shapes", torch.tensor(shapes), persistent=False)
        width = options.pyramid_width
        self.rpn_conv = nn.Conv2d(width, width, 3, padding=1)
        self.rpn_cls_score = nn.Conv2d(width, len(self.shapes) * 2, 1)
        self.rpn_bbox_offsets = nn.Conv2d(width, len(self.shapes) * 4, 1)
        for layer in (self.rpn_conv, self.rpn_cls_score, self.rpn_bbox_offsets):
            nn.init.normal_(layer.weight, std=0.01)
        for name, parameter in self.named_parameters():
            if name.endswith("bias"):
                nn.init.zeros_(parameter)

    def forward(self, levels: list[Tensor]) -> AnchorOutputs:
        hidden = [self.rpn_conv(level).relu() for level in levels]

        def per_anchor(layer: nn.Module, values: int) -> Tensor:
            return torch.cat([export.per_anchor(layer(x), values) for x in hidden], 1).float()

        logits, deltas = per_anchor(self.rpn_cls_score, 2), per_anchor(self.rpn_bbox_offsets, 4)
        return AnchorOutputs(logits, deltas, self._anchors(levels))

    def _anchors(self, levels: list[Tensor]) -> list[Tensor]:
        device, grids = levels[0].device, []
        for index, level in enumerate(levels):
            stride = 2 ** (int(self.options.first_level) + index)
            half = (self.shapes * float(self.options.anchor_growth) ** index - 1) / 2
            ys, xs = (torch.arange(cells, device=device) * stride + _CENTRE for cells in level.shape[2:])
            centres = torch.stack(torch.meshgrid(xs, ys, indexing="xy"), -1).flatten(0, 1)[:, None]
            grids.append(torch.cat([centres - half, centres + half], 2).flatten(0, 1))
        return grids

    @torch.no_grad()
    def propose(self, outputs: AnchorOutputs) -> list[tuple[Tensor, Tensor]]:
        """Each image's boxes, and which of them have an area."""
        logits, deltas, anchors = outputs
        count = self.options.proposals if self.training else self.options.test_proposals
        proposals = []
        for boxes, scores in zip(
            decode(deltas, torch.cat(anchors)), logits[..., 1] - logits[..., 0], strict=True
        ):
            solid = (boxes[:, 2:] - boxes[:, :2] + 1 >= 2).all(1)
            candidates = min(count * _CANDIDATES_PER_PROPOSAL, len(scores))
            scores, best = scores.where(solid, -torch.inf).topk(candidates)
            # A step's only wait for a GPU: `nms` gives a result of varying length.
            kept = best[nms(boxes[best], scores, 0.7)[:count]]
            proposals.append((boxes[kept], solid[kept]))
        return proposals

    def propose_at_once(self, outputs: AnchorOutputs) -> export.Rows:
        """The proposals of all images, each with its image's index, as an export needs them."""
        logits, deltas, anchors = outputs
        count, boxes = self.options.test_proposals, decode(deltas, torch.cat(anchors))
        solid = (boxes[..., 2:] - boxes[..., :2] + 1 >= 2).all(2)
        scores = torch.where(solid, logits[..., 1] - logits[..., 0], -torch.inf)
        image, level, place = export.best([scores], count * _CANDIDATES_PER_PROPOSAL)
        rows: export.Rows = image, boxes[image, place], level, scores[image, place]
        rows = export.suppressed(export.where(solid[image, place], *rows), 0.7)
        return export.leading(rows, count, logits.shape[0])[:2]

    def loss(self, outputs: AnchorOutputs, objects: list[Tensor]) -> dict[str, Tensor]:
        logits, deltas, anchors = outputs
        grid, rows = torch.cat(anchors), []
        for image_logits, image_deltas, boxes in zip(logits, deltas, objects, strict=True):
            overlap, matches = self._match(grid, [len(level) for level in anchors], boxes)
            chosen, drawn = sample(overlap >= 0.7, overlap < 0.3, _SAMPLED_ANCHORS, 0.5)
            on_object = overlap[chosen] >= 0.7
            # A stand-in, for an image with no objects.
            targets = encode(F.pad(boxes, (0, 0, 0, 1))[matches[chosen]], grid[chosen])
            targets = targets.where(on_object[:, None], 0)
            mistakes = F.cross_entropy(image_logits[chosen], on_object.long(), reduction="none")
            errors = F.smooth_l1_loss(image_deltas[chosen], targets, reduction="none").sum(1)
            rows.append((mistakes, errors * on_object, drawn))
        mistakes, errors, drawn = map(torch.cat, zip(*rows, strict=True))
        return {"objectness": mean_of_drawn(mistakes, drawn), "proposal_box": mean_of_drawn(errors, drawn)}

    def _match(self, grid: Tensor, counts: list[int], boxes: Tensor) -> tuple[Tensor, Tensor]:
        """Each anchor's overlap with its object, which is 1 where the object claims it, and that object."""
        if not len(boxes):
            return grid.new_zeros(len(grid)), grid.new_zeros(len(grid), dtype=torch.int64)
        overlaps = box_iou(boxes, grid)
        overlap, matches = overlaps.max(0)
        needed, start = overlaps.amax(1).clamp(max=self.options.claim_iou), 0
        objects, claimants = torch.arange(len(boxes), device=grid.device), torch.full_like(matches, -1)
        for level in overlaps.split(counts, 1):
            order = torch.randperm(level.shape[1], device=grid.device)  # breaks ties
            best, where = level[:, order].max(1)
            claimants.scatter_reduce_(0, start + order[where], objects.where(best >= needed, -1), "amax")
            start += level.shape[1]
        return overlap.where(claimants < 0, 1), matches.where(claimants < 0, claimants)
