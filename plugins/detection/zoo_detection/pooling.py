"""Each proposal's features, from the level of the pyramid that suits its size."""

from collections.abc import Mapping, Sequence
from typing import Any

import torch
from torch import Tensor
from torch.nn import functional as F
from torchvision.ops import MultiScaleRoIAlign, box_area, roi_align

from zoo_detection.cell_table import CellTable

POOLED = 7
_NOWHERE = -1e4  # a corner so far off the image that nothing is read


class Pool(MultiScaleRoIAlign):
    """torchvision's results. Its own class guesses the strides, wrongly if a batch is mostly padding."""

    def __init__(self, names: list[str], first_level: int) -> None:
        super().__init__(names, POOLED, sampling_ratio=2)
        self._first = first_level

    def forward(self, maps: Mapping[str, Tensor], proposals: list[Tensor], sizes: Any = None) -> Tensor:
        levels, regions = [maps[name] for name in self.featmap_names], as_regions(proposals)
        wanted = level_of(regions[:, 1:], self._first, margin=1e-6)
        if not regions.is_cpu:
            return from_levels(levels, regions, wanted, sampling_ratio=self.sampling_ratio)
        boxes = regions[:, 1:] / 2 ** (wanted[:, None] + self._first)
        return CellTable(levels).pooled(regions[:, 0].long(), wanted, boxes, POOLED)


def as_regions(proposals: Sequence[Tensor]) -> Tensor:
    """The boxes of all images, each after its image's index."""
    return torch.cat([F.pad(boxes, (1, 0), value=image) for image, boxes in enumerate(proposals)])


def level_of(boxes: Tensor, first: int, margin: float = 0) -> Tensor:
    """Counted from the level `first`. The last has stride 32."""
    exact = 4 + (box_area(boxes).sqrt() / 224).log2() + margin
    return exact.nan_to_num().floor().clamp(first, 5).long() - first


def from_levels(levels: Sequence[Tensor], regions: Tensor, wanted: Tensor, **how: Any) -> Tensor:
    """Each level gets all regions, the others' moved away: picking out its own would make the host wait."""
    away = F.pad(regions[:, :1], (0, 4), value=_NOWHERE)
    parts = (
        roi_align(
            level.float(),
            regions.where(wanted[:, None] == index, away),
            POOLED,
            2.0 ** (len(levels) - index - 6),
            **how,
        )
        for index, level in enumerate(levels)
    )
    return sum(parts, next(parts))
