"""The generator and the discriminator. Their layers are numbered as in the published weights."""

from torch import Tensor, nn
from torch.nn import functional as F

SIDE_MULTIPLE, SMALLEST_SIDE = 4, 8  # what two halvings and the blocks' reflection need


def _initialise(net: nn.Module) -> None:
    for layer in net.modules():
        if isinstance(layer, nn.Conv2d | nn.ConvTranspose2d) and layer.bias is not None:
            nn.init.normal_(layer.weight, std=0.02)
            nn.init.zeros_(layer.bias)


class Block(nn.Module):
    def __init__(self, channels: int) -> None:
        super().__init__()
        first, second = (
            [nn.ReflectionPad2d(1), nn.Conv2d(channels, channels, 3), nn.InstanceNorm2d(channels)]
            for _ in range(2)
        )
        self.conv_block = nn.Sequential(*first, nn.ReLU(inplace=True), *second)

    def forward(self, features: Tensor) -> Tensor:
        return features + self.conv_block(features)


def _upsampling(kind: str, inputs: int, outputs: int) -> nn.Module:
    if kind == "transposed":
        return nn.ConvTranspose2d(inputs, outputs, 3, stride=2, padding=1, output_padding=1)
    return nn.Sequential(nn.Upsample(scale_factor=2), nn.ReflectionPad2d(1), nn.Conv2d(inputs, outputs, 3))


class Generator(nn.Module):
    """Images (N, inputs, H, W) to images (N, outputs, H, W), both in -1..1, for any H and W."""

    def __init__(
        self,
        inputs: int = 3,
        outputs: int = 3,
        width: int = 64,
        blocks: int = 9,
        upsampling: str = "transposed",
    ) -> None:
        super().__init__()
        layers = [
            nn.ReflectionPad2d(3),
            nn.Conv2d(inputs, width, 7),
            nn.InstanceNorm2d(width),
            nn.ReLU(inplace=True),
        ]
        for wide in (2 * width, 4 * width):
            layers += [
                nn.Conv2d(wide // 2, wide, 3, stride=2, padding=1),
                nn.InstanceNorm2d(wide),
                nn.ReLU(inplace=True),
            ]
        layers += [Block(4 * width) for _ in range(blocks)]
        for narrow in (2 * width, width):
            layers += [
                _upsampling(upsampling, 2 * narrow, narrow),
                nn.InstanceNorm2d(narrow),
                nn.ReLU(inplace=True),
            ]
        self.model = nn.Sequential(*layers, nn.ReflectionPad2d(3), nn.Conv2d(width, outputs, 7), nn.Tanh())
        _initialise(self)

    def forward(self, images: Tensor) -> Tensor:
        height, width = images.shape[-2:]
        below, right = (max(-side % SIDE_MULTIPLE, SMALLEST_SIDE - side) for side in (height, width))
        if not below and not right:
            return self.model(images)
        return self.model(F.pad(images, (0, right, 0, below), "replicate"))[..., :height, :width]


class Discriminator(nn.Module):
    """A raw score for each of an image's overlapping patches."""

    def __init__(self, inputs: int = 3, width: int = 64, strided: int = 3) -> None:
        super().__init__()
        widths = [width * min(2**level, 8) for level in range(strided + 1)]
        layers = [nn.Conv2d(inputs, width, 4, stride=2, padding=1), nn.LeakyReLU(0.2, inplace=True)]
        for level in range(1, strided + 1):
            convolution = nn.Conv2d(
                widths[level - 1], widths[level], 4, 2 if level < strided else 1, padding=1
            )
            layers += [convolution, nn.InstanceNorm2d(widths[level]), nn.LeakyReLU(0.2, inplace=True)]
        self.model = nn.Sequential(*layers, nn.Conv2d(widths[-1], 1, 4, padding=1))
        self.smallest_side = 3 * 2**strided
        _initialise(self)

    def forward(self, images: Tensor) -> Tensor:
        return self.model(images)
