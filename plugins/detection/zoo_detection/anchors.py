"""torchvision's anchors, sized by the options, and the objects that they answer for."""

import torch
from torch import Tensor
from torchvision.models.detection.anchor_utils import AnchorGenerator
from torchvision.models.detection.image_list import ImageList
from torchvision.ops import box_iou

from zoo_detection.boxes import coverage
from zoo_detection.options import DetectorOptions
from zoo_detection.scenes import View
from zoo_detection.sizing import anchor_sides


class Anchors(AnchorGenerator):
    def __init__(self, options: DetectorOptions, levels: int) -> None:
        super().__init__(anchor_sides(options, levels), (tuple(options.anchor_ratios),) * levels)
        self.per_cell: int = self.num_anchors_per_location()[0]

    def forward(self, images: ImageList, maps: list[Tensor]) -> list[Tensor]:
        # The generator takes its precision from the maps, of which it needs only the shape.
        return super().forward(images, [level[:0].float() for level in maps])


def match_anchors(
    anchors: Tensor, view: View, object_iou: float, background_iou: float
) -> tuple[Tensor, Tensor, Tensor, Tensor]:
    """For each anchor: whether it has an object, whether it counts, and the object's box and label.

    An object also claims the anchors that overlap it most. An anchor without an object is its own box.
    """
    ignored = coverage(anchors, view.ignored) >= 0.5
    if not len(view.boxes):
        return torch.zeros_like(ignored), ~ignored, anchors, view.labels.new_zeros(len(anchors))
    overlaps = box_iou(view.boxes, anchors)
    overlap, matches = overlaps.max(0)
    positive = (overlap >= object_iou) | (overlaps == overlaps.amax(1, keepdim=True)).any(0)
    counted = positive | ((overlap < background_iou) & ~ignored)
    return positive, counted, view.boxes[matches].where(positive[:, None], anchors), view.labels[matches]
