"""A feature pyramid with bilinear upsampling, and pooling from it."""

import torch.nn.functional as F
from torch import Tensor, nn

from zoo_detection.pooling import as_regions, from_levels, level_of


class Pyramid(nn.Module):
    def __init__(self, feature_widths: list[int], width: int) -> None:
        super().__init__()
        self.lateral_convs = nn.ModuleList(nn.Conv2d(given, width, 1) for given in reversed(feature_widths))
        self.output_convs = nn.ModuleList(nn.Conv2d(width, width, 3, padding=1) for _ in feature_widths)
        for name, parameter in self.named_parameters():
            if name.endswith("weight"):
                nn.init.kaiming_normal_(parameter, mode="fan_out")
            else:
                nn.init.zeros_(parameter)

    def forward(self, features: list[Tensor]) -> list[Tensor]:
        """Levels from the finest to P6."""
        levels: list[Tensor] = []
        merged = None
        for feature, lateral, output in zip(
            features[::-1], self.lateral_convs, self.output_convs, strict=True
        ):
            above = 0 if merged is None else F.interpolate(merged, scale_factor=2, mode="bilinear")
            merged = lateral(feature) + above
            levels.insert(0, output(merged))
        return [*levels, levels[-1][..., ::2, ::2]]


def pool(levels: list[Tensor], proposals: list[Tensor]) -> Tensor:
    """Features (proposals of all images, width * 49), each from the level that suits its size."""
    regions = as_regions(proposals)
    wanted = level_of(regions[:, 1:], 7 - len(levels))
    return from_levels(levels[:-1], regions, wanted, aligned=True).flatten(1)
