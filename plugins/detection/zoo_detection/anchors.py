"""torchvision's anchors, sized by the options."""

from torch import Tensor
from torchvision.models.detection.anchor_utils import AnchorGenerator
from torchvision.models.detection.image_list import ImageList

from zoo_detection.options import DetectorOptions
from zoo_detection.sizing import anchor_sides


class Anchors(AnchorGenerator):
    def __init__(self, options: DetectorOptions, levels: int) -> None:
        super().__init__(anchor_sides(options, levels), (tuple(options.anchor_ratios),) * levels)
        self.per_cell: int = self.num_anchors_per_location()[0]

    def forward(self, images: ImageList, maps: list[Tensor]) -> list[Tensor]:
        # The generator takes its precision from the maps, of which it needs only the shape.
        return super().forward(images, [level[:0].float() for level in maps])
