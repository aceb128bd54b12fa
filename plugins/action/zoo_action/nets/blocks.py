"""Residual blocks, and the convolutions that tell one net from another."""

from collections.abc import Callable
from dataclasses import dataclass

import torch
from torch import Tensor, nn
from torch.nn import functional as F

Sizes = tuple[int, ...]  # (time, height, width), or without time in a 2D net


def conv(inputs: int, outputs: int, kernel: Sizes, stride: Sizes | int = 1, groups: int = 1) -> nn.Module:
    kind: Callable[..., nn.Conv2d | nn.Conv3d] = nn.Conv3d if len(kernel) == 3 else nn.Conv2d
    layer = kind(inputs, outputs, kernel, stride, [size // 2 for size in kernel], groups=groups, bias=False)
    nn.init.kaiming_normal_(layer.weight, nonlinearity="relu")
    return layer


def middle_width(inputs: int, outputs: int) -> int:
    """With it, an R(2+1)D unit has as many weights as a 3x3x3 convolution."""
    return 27 * inputs * outputs // (9 * inputs + 3 * outputs)


@dataclass(frozen=True)
class Layers:
    """Makes the layers of one kind of net: an option's `net`, or "audio"."""

    net: str

    @property
    def dimensions(self) -> int:
        return 2 if self.net in ("tsm", "audio") else 3

    @property
    def eps(self) -> float:
        return 1e-5 if self.net == "tsm" else 1e-3

    def norm(self, channels: int) -> nn.BatchNorm2d | nn.BatchNorm3d:
        kind = nn.BatchNorm3d if self.dimensions == 3 else nn.BatchNorm2d
        return kind(channels, eps=self.eps)

    def pointwise(self, inputs: int, outputs: int, stride: Sizes | int = 1) -> nn.Module:
        return conv(inputs, outputs, (1,) * self.dimensions, stride)

    def unit(self, inputs: int, outputs: int, stride: Sizes) -> nn.Module:
        """What stands for a ResNet's 3x3 convolution."""
        if self.net == "r2plus1d":
            return Factorised(inputs, middle_width(inputs, outputs), outputs, (3, 3, 3), stride)
        if self.net == "ip-csn":
            return Separated(inputs, outputs, stride)
        return conv(inputs, outputs, (3,) * self.dimensions, stride, outputs if self.net == "ir-csn" else 1)


class Factorised(nn.Module):
    """R(2+1)D's convolution: over space, then over time."""

    def __init__(self, inputs: int, middle: int, outputs: int, kernel: Sizes, stride: Sizes) -> None:
        super().__init__()
        self.spatial = conv(inputs, middle, (1, *kernel[1:]), (1, *stride[1:]))
        self.bn = Layers("r2plus1d").norm(middle)
        self.temporal = conv(middle, outputs, (kernel[0], 1, 1), (stride[0], 1, 1))

    def forward(self, features: Tensor) -> Tensor:
        return self.temporal(self.bn(self.spatial(features)).relu_())


class Separated(nn.Module):
    """ip-CSN's convolution: over channels, then over each channel's space and time."""

    def __init__(self, inputs: int, outputs: int, stride: Sizes) -> None:
        super().__init__()
        self.pointwise = conv(inputs, outputs, (1, 1, 1))
        self.bn = Layers("ip-csn").norm(outputs)
        self.depthwise = conv(outputs, outputs, (3, 3, 3), stride, groups=outputs)

    def forward(self, features: Tensor) -> Tensor:
        return self.depthwise(self.bn(self.pointwise(features)))


def shift(features: Tensor, frames: int) -> Tensor:
    """For (clips x frames, C, H, W): an eighth of C comes from the next frame, an eighth from the last."""
    channels, height, width = features.shape[1:]
    eighth = channels // 8
    # With the channels last, as the convolutions want them, the one copy is the `cat`.
    clips = features.permute(0, 2, 3, 1).reshape(-1, frames, height, width, channels)
    ahead, behind, rest = clips.split([eighth, eighth, channels - 2 * eighth], -1)
    ahead = F.pad(ahead[:, 1:], (0, 0, 0, 0, 0, 0, 0, 1))
    behind = F.pad(behind[:, :-1], (0, 0, 0, 0, 0, 0, 1, 0))
    return torch.cat([ahead, behind, rest], -1).flatten(0, 1).permute(0, 3, 1, 2)


class Block(nn.Module):
    """A bottleneck of `inner` channels, or with 0 a basic block. `shifted` is the clip length of a TSM."""

    def __init__(
        self, layers: Layers, inputs: int, outputs: int, stride: Sizes, inner: int = 0, shifted: int = 0
    ) -> None:
        super().__init__()
        self.shifted = shifted
        self.conv1 = layers.pointwise(inputs, inner) if inner else layers.unit(inputs, outputs, stride)
        self.bn1 = layers.norm(inner or outputs)
        self.conv2 = layers.unit(inner or outputs, inner or outputs, stride if inner else (1,) * len(stride))
        self.bn2 = layers.norm(inner or outputs)
        self.conv3 = layers.pointwise(inner, outputs) if inner else None
        self.bn3 = layers.norm(outputs) if inner else None
        self.downsample = None
        # A strided 2D 1x1 convolution of a few channels-last channels crashes oneDNN's backward pass.
        self.skip = stride[0] if layers.dimensions == 2 else 1
        if inputs != outputs or max(stride) > 1:
            shortcut = layers.pointwise(inputs, outputs, stride if self.skip == 1 else 1)
            self.downsample = nn.Sequential(shortcut, layers.norm(outputs))

    def start_as_shortcut(self) -> None:
        nn.init.zeros_((self.bn2 if self.bn3 is None else self.bn3).weight)

    def forward(self, features: Tensor) -> Tensor:
        branch = shift(features, self.shifted) if self.shifted else features
        branch = self.bn2(self.conv2(self.bn1(self.conv1(branch)).relu_()))
        if self.conv3 is not None and self.bn3 is not None:
            branch = self.bn3(self.conv3(branch.relu_()))
        if self.skip > 1:
            features = features[:, :, :: self.skip, :: self.skip]
        return branch.add_(features if self.downsample is None else self.downsample(features)).relu_()
