"""A light U-Net decoder on any encoder of timm."""

from collections.abc import Callable
from itertools import pairwise
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from zoo.backbones import feature_maps
from zoo_segmentation.nets.base import Net, on_grid, standardised

_HEAD_STRIDE = 8
_DETAIL_STRIDES = (2, 4, 8)


def _conv(inputs: int, width: int, size: int = 3, stride: int = 1) -> nn.Sequential:
    convolution = nn.Conv2d(inputs, width, size, stride, size // 2, bias=False)
    return nn.Sequential(convolution, nn.BatchNorm2d(width), nn.ReLU(inplace=True))


def _sized_as(maps: Tensor, other: Tensor) -> Tensor:
    return F.interpolate(maps, other.shape[2:], mode="bilinear")


class EncoderUNet(Net):
    """The logits are those of a linear `head` on the encoder's deep maps, plus the decoder's corrections.

    Those start at nothing, so a fitted head is a whole model. Where the encoder has no fine maps, as a ViT
    has none, a few convolutions make them from the image.
    """

    def __init__(
        self, bands: int, dates: int, width: int, classes: int, backbone: Any, levels: list[tuple[int, int]]
    ) -> None:
        """`levels` has the stride and the channels of each of the encoder's maps."""
        self._first_deep = min(sum(stride < _HEAD_STRIDE for stride, _ in levels), len(levels) - 1)
        super().__init__(bands, dates, sum(channels for _, channels in levels[self._first_deep :]), classes)
        self.backbone, self.grid = backbone, levels[-1][0]
        details = [(stride, width * stride // 2) for stride in _DETAIL_STRIDES if stride < levels[0][0]]
        inputs = [bands * dates, *(channels for _, channels in details)]
        self.details = nn.ModuleList(
            _conv(a, b, stride=2) for a, (_, b) in zip(inputs, details, strict=False)
        )
        widths = [width * min(max(stride // 2, 1), 4) for stride, _ in details + levels]
        self.laterals = nn.ModuleList(
            [nn.Identity() for _ in details]
            + [
                _conv(channels, own, 1)
                for (_, channels), own in zip(levels, widths[len(details) :], strict=True)
            ]
        )
        self.decoder = nn.ModuleList(_conv(a + b, a) for a, b in pairwise(widths))
        self.correction = nn.Conv2d(widths[0], classes, 1)
        for parameter in self.correction.parameters():
            nn.init.zeros_(parameter)
        convolutions = (name for name, each in backbone.named_modules() if isinstance(each, nn.Conv2d))
        self.first_conv = f"backbone.{next(convolutions)}"

    def encode(self, images: Tensor) -> list[Tensor]:
        return feature_maps(self.backbone, images)

    def deep_features(self, maps: list[Tensor]) -> Tensor:
        """What `head` takes."""
        first, *deeper = maps[self._first_deep :]
        return torch.cat([first, *(_sized_as(each, first) for each in deeper)], 1) if deeper else first

    def forward(self, images: Tensor) -> Tensor:
        return self.logits(images, self.encode)

    def logits(self, images: Tensor, encode: Callable[[Tensor], list[Tensor]]) -> Tensor:
        standard = standardised(images, self.mean, self.std)
        return on_grid(lambda padded: self._decode(padded, encode(padded)), standard, self.grid)

    def _decode(self, images: Tensor, maps: list[Tensor]) -> Tensor:
        skips = [images]
        for layer in self.details:
            skips.append(layer(skips[-1]))
        *skips, x = (lateral(each) for lateral, each in zip(self.laterals, skips[1:] + maps, strict=True))
        for layer, skip in zip(reversed(self.decoder), reversed(skips), strict=True):
            x = layer(torch.cat([_sized_as(x, skip), skip], 1))
        return _sized_as(self.correction(x) + _sized_as(self.head(self.deep_features(maps)), x), images)
