"""MACU-Net (Li et al., 2021)."""

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from zoo_segmentation.nets.base import Net, halving_up

_BLOCKS = (2, 2, 3, 3, 3)
_REDUCTION = 16


def _one_kernel(square: Tensor, row: Tensor, column: Tensor) -> Tensor:
    return square + F.pad(row, (0, 0, 1, 1)) + F.pad(column, (1, 1))


class AsymmetricBlock(nn.Module):
    """The sum of a 3x3, a 1x3 and a 3x1 convolution. Summing their kernels gives the same in one pass."""

    def __init__(self, inputs: int, width: int) -> None:
        super().__init__()
        self.square = nn.Conv2d(inputs, width, 3, padding=1)
        self.row = nn.Conv2d(inputs, width, (1, 3), padding=(0, 1))
        self.column = nn.Conv2d(inputs, width, (3, 1), padding=(1, 0))
        self.norm = nn.BatchNorm2d(width)

    def forward(self, x: Tensor) -> Tensor:
        convs = (self.square, self.row, self.column)
        kernel = _one_kernel(*(conv.weight for conv in convs))
        bias = torch.stack([conv.get_parameter("bias") for conv in convs]).sum(0)
        return self.norm(F.conv2d(x, kernel, bias, padding=1)).relu_()


def _blocks(inputs: int, width: int, count: int) -> nn.Sequential:
    return nn.Sequential(*(AsymmetricBlock(width if at else inputs, width) for at in range(count)))


class ChannelAttention(nn.Module):
    def __init__(self, inputs: int, width: int) -> None:
        super().__init__()
        hidden = max(width // _REDUCTION, 1)
        self.mix = nn.Conv2d(inputs, width, 1, bias=False)
        self.of_mean, self.of_max = (
            nn.Sequential(
                nn.Conv2d(width, hidden, 1, bias=False), nn.ReLU(), nn.Conv2d(hidden, width, 1, bias=False)
            )
            for _ in range(2)
        )

    def forward(self, x: Tensor) -> Tensor:
        x = self.mix(x)
        mean, peak = x.mean((2, 3), keepdim=True), x.amax((2, 3), keepdim=True)
        return x * (self.of_mean(mean) + self.of_max(peak)).sigmoid()


def _each(links: nn.Module, maps: list[Tensor]) -> list[Tensor]:
    return [link(x) for link, x in zip(links.children(), maps, strict=True)]


class MACUNet(Net):
    """Each level has one chain down to the coarser levels and one up to the finer, tapped at every link."""

    grid = 16
    first_conv = "encoder.0.0.square"

    def __init__(self, bands: int, dates: int, width: int, classes: int) -> None:
        super().__init__(bands, dates, width, classes)
        widths = [width << level for level in range(len(_BLOCKS))]
        levels = zip([bands * dates, *widths], widths, _BLOCKS, strict=False)
        self.encoder = nn.ModuleList(_blocks(*level) for level in levels)
        # By the level that they lead to: the next link of every chain that passes there.
        self.downs = nn.ModuleList(
            nn.ModuleList(AsymmetricBlock(w // 2, w) for _ in widths[:at]) for at, w in enumerate(widths[:-1])
        )
        self.ups = nn.ModuleList(
            nn.ModuleList(halving_up(2 * w) for _ in widths[at + 1 :]) for at, w in enumerate(widths[:-1])
        )
        self.decoder = nn.ModuleList(
            nn.Sequential(ChannelAttention(len(widths) * w, 2 * w), *_blocks(2 * w, w, 2))
            for w in widths[:-1]
        )

    def features(self, images: Tensor) -> Tensor:
        encoded = [[self.encoder[0](images)]]  # by level: the finer levels' maps brought there, and its own
        for at in range(1, len(self.decoder)):
            pooled = [F.max_pool2d(x, 2) for x in encoded[-1]]
            encoded.append([*_each(self.downs[at], pooled), self.encoder[at](pooled[-1])])
        decoded = [self.encoder[-1](F.max_pool2d(encoded[-1][-1], 2))]
        for at in reversed(range(len(self.decoder))):
            coarser = _each(self.ups[at], decoded)
            decoded = [self.decoder[at](torch.cat([*encoded[at], *coarser], 1)), *coarser]
        return decoded[0]

    def fit_input(self, tensors: dict[str, Tensor]) -> dict[str, Tensor]:
        """The first block's three kernels go into the square one, which loading then adapts."""
        square, *thin = names = [f"encoder.0.0.{conv}.weight" for conv in ("square", "row", "column")]
        if not tensors.keys() >= set(names) or tensors[square].shape[1] == self.bands * self.dates:
            return tensors
        emptied = {name: torch.zeros_like(self.get_parameter(name)) for name in thin}
        return tensors | emptied | {square: _one_kernel(*(tensors[name] for name in names))}
