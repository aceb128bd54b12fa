"""What the nets share: standardised bands, any image size, and the head."""

from collections.abc import Callable, Sequence

import torch
import torch.nn.functional as F
from torch import Tensor, nn


class Net(nn.Module):
    """(batch, dates x bands, height, width) in the files' own units to (batch, classes, height, width).

    Channels hold the first date's bands, then the second's. NaN marks a value that is missing.
    """

    grid: int  # pixels to a cell of the coarsest level
    first_conv: str
    mean: Tensor
    std: Tensor

    def __init__(self, bands: int, dates: int, width: int, classes: int) -> None:
        super().__init__()
        self.bands, self.dates = bands, dates
        self.register_buffer("mean", torch.zeros(bands))
        self.register_buffer("std", torch.ones(bands))
        self.head = nn.Conv2d(width, classes, 1)

    def set_statistics(self, mean: Sequence[float], std: Sequence[float]) -> None:
        self.mean.copy_(torch.tensor(mean))
        self.std.copy_(torch.tensor(std))

    def features(self, images: Tensor) -> Tensor:
        """For standardised images whose sides are multiples of `grid`."""
        raise NotImplementedError

    def forward(self, images: Tensor) -> Tensor:
        standard = standardised(images, self.mean, self.std)
        return on_grid(lambda padded: self.head(self.features(padded)), standard, self.grid)

    def fit_input(self, tensors: dict[str, Tensor]) -> dict[str, Tensor]:
        """Weights made for other bands or dates, with all but `first_conv` reshaped for this net."""
        return tensors


def standardised(images: Tensor, mean: Tensor, std: Tensor) -> Tensor:
    """All dates share a band's statistics, so that change over time stays visible."""
    mean, std = (values.repeat(images.shape[-3] // len(values))[:, None, None] for values in (mean, std))
    return torch.where(images.isnan(), 0.0, (images - mean) / std)


def on_grid(function: Callable[[Tensor], Tensor], images: Tensor, grid: int) -> Tensor:
    """`function(images)` for a function that needs sides which are multiples of `grid`."""
    # Written as whole cells, so that an exporter can tell that every halving is exact.
    below, right = ((side + grid - 1) // grid * grid - side for side in images.shape[-2:])
    return F.pad(function(F.pad(images, (0, right, 0, below))), (0, -right, 0, -below))


def halving_up(width: int) -> nn.ConvTranspose2d:
    return nn.ConvTranspose2d(width, width // 2, 2, stride=2)
