"""The U-Net that the MSFCN and MACU-Net papers compare with."""

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from zoo_segmentation.nets.base import Net, halving_up

_CONVS = (2, 2, 3, 3, 3)


def _convs(inputs: int, width: int, count: int, batch_norm: bool) -> nn.Sequential:
    layers: list[nn.Module] = []
    for channels in [inputs] + [width] * (count - 1):
        layers += [
            nn.Conv2d(channels, width, 3, padding=1, bias=not batch_norm),
            nn.BatchNorm2d(width) if batch_norm else nn.Identity(),
            nn.ReLU(inplace=True),
        ]
    return nn.Sequential(*layers)


class UNet(Net):
    grid = 16
    first_conv = "encoder.0.0"

    def __init__(self, bands: int, dates: int, width: int, classes: int, batch_norm: bool) -> None:
        super().__init__(bands, dates, width, classes)
        widths = [width << level for level in range(len(_CONVS))]
        levels = zip([bands * dates, *widths], widths, _CONVS, strict=False)
        self.encoder = nn.ModuleList(_convs(*level, batch_norm) for level in levels)
        self.ups = nn.ModuleList(halving_up(2 * w) for w in reversed(widths[:-1]))
        self.decoder = nn.ModuleList(_convs(2 * w, w, 2, batch_norm) for w in reversed(widths[:-1]))

    def features(self, images: Tensor) -> Tensor:
        skips: list[Tensor] = []
        for level in self.encoder:
            skips.append(level(F.max_pool2d(skips[-1], 2) if skips else images))
        x = skips.pop()
        for up, level in zip(self.ups, self.decoder, strict=True):
            x = level(torch.cat([up(x), skips.pop()], 1))
        return x
