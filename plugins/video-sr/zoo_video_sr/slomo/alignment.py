"""Pyramid, cascading and deformable (PCD) alignment. Layers have the names of the authors' checkpoint."""

from collections.abc import Sequence

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from zoo_video_sr.layers import conv3x3
from zoo_video_sr.resample import enlarge_centred
from zoo_video_sr.slomo.deformable import DeformableConv

Pyramid = Sequence[Tensor]  # full, half and quarter size


def leaky(features: Tensor) -> Tensor:
    return F.leaky_relu(features, 0.1)


class Alignment(nn.Module):
    """Samples each of two pyramids in view of the other, with weights of its own, and joins the results."""

    def __init__(self, width: int, groups: int) -> None:
        super().__init__()
        for half in (1, 2):
            for level in (3, 2, 1):
                layers: dict[str, nn.Module] = {
                    "offset_conv1": conv3x3(2 * width, width),
                    "offset_conv2": conv3x3(width if level == 3 else 2 * width, width),
                    "dcnpack": DeformableConv(width, groups),
                }
                if level < 3:
                    layers |= {"offset_conv3": conv3x3(width, width), "fea_conv": conv3x3(2 * width, width)}
                for name, layer in layers.items():
                    self.add_module(f"L{level}_{name}_{half}", layer)

    def forward(self, first: Pyramid, second: Pyramid) -> Tensor:
        return torch.cat([self._half(1, first, second), self._half(2, second, first)], 1)

    def _half(self, half: int, own: Pyramid, other: Pyramid) -> Tensor:
        def layer(level: int, name: str) -> nn.Module:
            return self.get_submodule(f"L{level}_{name}_{half}")

        def joined(level: int, name: str, *inputs: Tensor) -> Tensor:
            return layer(level, name)(torch.cat(inputs, 1))

        guide = leaky(layer(3, "offset_conv2")(leaky(joined(3, "offset_conv1", own[2], other[2]))))
        aligned = layer(3, "dcnpack")(own[2], guide)
        for level in (2, 1):
            features = own[level - 1]
            seen = leaky(joined(level, "offset_conv1", features, other[level - 1]))
            guide = leaky(joined(level, "offset_conv2", seen, 2 * enlarge_centred(guide, 2, "bilinear")))
            guide = leaky(layer(level, "offset_conv3")(guide))
            coarse = enlarge_centred(leaky(aligned), 2, "bilinear")
            aligned = joined(level, "fea_conv", layer(level, "dcnpack")(features, guide), coarse)
        return aligned


class Blender(nn.Module):
    """Makes pyramids of feature maps, and one feature map out of two pyramids."""

    def __init__(self, width: int, groups: int) -> None:
        super().__init__()
        self.fea_L2_conv1 = conv3x3(width, width, stride=2)
        self.fea_L2_conv2 = conv3x3(width, width)
        self.fea_L3_conv1 = conv3x3(width, width, stride=2)
        self.fea_L3_conv2 = conv3x3(width, width)
        self.pcd_align = Alignment(width, groups)
        self.fusion = nn.Conv2d(2 * width, width, 1)

    def pyramid(self, full: Tensor) -> Pyramid:
        half = leaky(self.fea_L2_conv2(leaky(self.fea_L2_conv1(full))))
        return full, half, leaky(self.fea_L3_conv2(leaky(self.fea_L3_conv1(half))))

    def blend(self, first: Pyramid, second: Pyramid) -> Tensor:
        return self.fusion(self.pcd_align(first, second))
