"""MSFCN (Li et al., 2022). In 3D, maps are (batch, channels, dates, height, width)."""

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from zoo_segmentation.nets.base import Net, halving_up

Conv = type[nn.Conv2d] | type[nn.Conv3d]

_LEVELS = 4


def _unit(conv: Conv, inputs: int, width: int, kernel: int) -> nn.Sequential:
    norm = nn.BatchNorm2d if conv is nn.Conv2d else nn.BatchNorm3d
    return nn.Sequential(conv(inputs, width, kernel, padding=kernel // 2), norm(width), nn.ReLU(inplace=True))


def _global_mean(x: Tensor) -> Tensor:
    return x.mean(tuple(range(2, x.ndim)), keepdim=True)


class MultiScaleBlock(nn.Module):
    """Two branches that see 3 and 5 pixels far. One layer of twice the width is the 1x1 start of both."""

    def __init__(self, conv: Conv, inputs: int, width: int) -> None:
        super().__init__()
        self.start = _unit(conv, inputs, 2 * width, 1)
        self.near = _unit(conv, width, width, 3)
        self.far = nn.Sequential(_unit(conv, width, width, 3), _unit(conv, width, width, 3))
        self.mix = _unit(conv, width, width, 1)

    def forward(self, x: Tensor) -> Tensor:
        near, far = self.start(x).chunk(2, 1)
        return self.mix(self.near(near) + self.far(far))


class GlobalPooling(nn.Module):
    def __init__(self, conv: Conv, width: int) -> None:
        super().__init__()
        self.start, self.gate, self.mix = (conv(width, width, 1) for _ in range(3))

    def forward(self, x: Tensor) -> Tensor:
        y = self.start(x)
        return self.mix(y * (1 + self.gate(_global_mean(y)).sigmoid()))


class DecoderLevel(nn.Module):
    """Channel attention over the coarser level and the skip. With `dates`, it removes the time axis."""

    def __init__(self, conv: Conv, width: int, dates: int = 0) -> None:
        super().__init__()
        joined, step = 2 * width, (1, 2, 2)
        self.up = halving_up(joined) if conv is nn.Conv2d else nn.ConvTranspose3d(joined, width, step, step)
        self.gate = nn.Sequential(conv(joined, joined, 1), nn.ReLU(), conv(joined, joined, 1), nn.Sigmoid())
        self.mix = conv(joined, joined, 1)
        self.narrow = (
            nn.Conv3d(joined, width, (dates, 3, 3), padding=(0, 1, 1))
            if dates
            else conv(joined, width, 3, padding=1)
        )

    def forward(self, coarse: Tensor, skip: Tensor) -> Tensor:
        x = torch.cat([self.up(coarse), skip], 1)
        return self.narrow(self.mix(x * (1 + self.gate(_global_mean(x))))).relu_()


class MSFCN(Net):
    grid = 8
    first_conv = "encoder.0.start.0"

    def __init__(self, bands: int, dates: int, width: int, classes: int, over_time: bool) -> None:
        super().__init__(bands, dates, width, classes)
        self.over_time = over_time
        conv: Conv = nn.Conv3d if over_time else nn.Conv2d
        widths = [width << level for level in range(_LEVELS)]
        levels = zip([bands if over_time else bands * dates, *widths], widths, strict=False)
        self.encoder = nn.ModuleList(MultiScaleBlock(conv, *level) for level in levels)
        self.bottom = GlobalPooling(conv, widths[-1])
        self.decoder = nn.ModuleList(
            DecoderLevel(conv, w, dates if over_time and w == width else 0) for w in reversed(widths[:-1])
        )

    def features(self, images: Tensor) -> Tensor:
        if self.over_time:
            images = images.unflatten(1, (self.dates, self.bands)).transpose(1, 2)
        skips: list[Tensor] = []
        for level in self.encoder:
            skips.append(level(self._down(skips[-1]) if skips else images))
        x = self.bottom(skips.pop())
        for level in self.decoder:
            x = level(x, skips.pop())
        return x.squeeze(2) if self.over_time else x

    def _down(self, x: Tensor) -> Tensor:
        return F.max_pool3d(x, (1, 2, 2)) if self.over_time else F.max_pool2d(x, 2)

    def fit_input(self, tensors: dict[str, Tensor]) -> dict[str, Tensor]:
        name = f"decoder.{_LEVELS - 2}.narrow.weight"
        old = tensors.get(name)
        if not self.over_time or old is None or old.ndim != 5 or old.shape[2] == self.dates:
            return tensors
        stretched = F.adaptive_avg_pool3d(old.float(), (self.dates, 3, 3))
        return tensors | {name: stretched * old.shape[2] / self.dates}
