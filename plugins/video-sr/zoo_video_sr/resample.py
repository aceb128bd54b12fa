"""Changes of size by whole factors, over the last two dimensions, on two pixel grids.

On the corner grid, small pixel i lies on large pixel `scale * i`. On the centred grid it lies in the
middle of its block. At x4 the two are 1.5 pixels apart, which costs several dB if they are mixed.
Filters are sums of shifted copies, so autocast and TF32 never lower their precision.
"""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass

import torch
from torch import Tensor
from torch.nn import functional as F


def mirror(images: Tensor, dim: int, before: int, after: int) -> Tensor:
    """Extend one dimension by any amount with its mirror image, the edge pixel included."""
    if not before and not after:
        return images
    size = images.shape[dim]
    places = torch.arange(-before, size + after, device=images.device) % (2 * size)
    places = torch.minimum(places, 2 * size - 1 - places)
    head, tail = places[:before], places[before + size :]
    return torch.cat([images.index_select(dim, head), images, images.index_select(dim, tail)], dim)


def trim(images: Tensor, margin: int) -> Tensor:
    return images[..., margin:-margin, margin:-margin] if margin else images


def gaussian(sigma: float, radius: int) -> list[float]:
    return _normalised([math.exp(-0.5 * (x / sigma) ** 2) for x in range(-radius, radius + 1)])


def smooth(images: Tensor, taps: Sequence[float], stride: int = 1) -> Tensor:
    """Filter down and across, without padding."""
    for dim in (-2, -1):
        shifted = images.unfold(dim, len(taps), stride).unbind(-1)
        images = shifted[0] * taps[0]
        for copy, tap in zip(shifted[1:], taps[1:], strict=True):
            images.add_(copy, alpha=tap)
    return images


def reduce_gaussian(images: Tensor, scale: int) -> Tensor:
    """Blur, with a sigma of 1.5 over 9x9 at x4, and keep pixels 0, scale, 2 * scale, ... Corner grid."""
    return _reduce(images, gaussian(1.5 * scale / 4, scale), scale, scale)


def reduce_bicubic(images: Tensor, scale: int) -> Tensor:
    """The antialiased bicubic of MATLAB's `imresize`, for 1 and even factors. Centred grid."""
    if scale == 1:
        return images
    taps = [_cubic((x + 0.5) / scale, -0.5) for x in range(-2 * scale, 2 * scale)]
    return _reduce(images, _normalised(taps), scale, 3 * scale // 2)


def enlarge_corner(images: Tensor, scale: int, mode: str = "bicubic") -> Tensor:
    """Bicubic (a = -0.75) or bilinear on the corner grid, which no setting of `F.interpolate` gives."""
    cubic = mode == "bicubic"
    reach = range(-1, 3) if cubic else range(2)
    distances = [[tap - phase / scale for phase in range(scale)] for tap in reach]
    table = [[_cubic(x, -0.75) if cubic else 1 - abs(x) for x in row] for row in distances]
    # Made on the device, these few numbers would have the host wait for all the work before them.
    weights = torch.tensor(table, dtype=images.dtype).to(images.device, non_blocking=True)
    for dim, taps in ((-1, weights), (-2, weights[..., None])):
        size = images.shape[dim]
        first, last = images.narrow(dim, 0, 1), images.narrow(dim, size - 1, 1)
        padded = torch.cat([first] * -reach[0] + [images] + [last] * reach[-1], dim).unsqueeze(dim)
        phases = padded.narrow(dim - 1, 0, size) * taps[0]
        for shift in range(1, len(reach)):
            phases = phases.addcmul(padded.narrow(dim - 1, shift, size), taps[shift])
        images = phases.flatten(dim - 1, dim)
    return images


def enlarge_centred(images: Tensor, scale: int, mode: str = "bicubic") -> Tensor:
    """Bicubic (a = -0.75) or bilinear on the centred grid, for (N, C, H, W)."""
    return F.interpolate(images, scale_factor=scale, mode=mode) if scale > 1 else images


def subpixel_kernels(scale: int) -> Tensor:
    """(scale², 3, 3): parabolic interpolation on the centred grid, in the order of a pixel shuffle."""
    x = (torch.arange(scale) + 0.5) / scale - 0.5
    taps = torch.stack([x * (x - 1) / 2, 1 - x * x, x * (x + 1) / 2], 1)
    return (taps[:, None, :, None] * taps[None, :, None, :]).flatten(0, 1)


@dataclass(frozen=True)
class Degradation:
    """A way to make small frames, and the enlargement on the same grid."""

    description: str
    reduce: Callable[[Tensor, int], Tensor]
    enlarge: Callable[..., Tensor]
    margin: int  # how far the filter reaches, in small pixels


GAUSSIAN = Degradation("Gaussian blur and subsampling, corner grid", reduce_gaussian, enlarge_corner, 1)
BICUBIC = Degradation("antialiased bicubic, centred grid", reduce_bicubic, enlarge_centred, 2)
DEGRADATIONS = {"gaussian": GAUSSIAN, "bicubic": BICUBIC}


def _reduce(images: Tensor, taps: Sequence[float], scale: int, before: int) -> Tensor:
    after = len(taps) - scale - before
    return smooth(mirror(mirror(images, -2, before, after), -1, before, after), taps, scale)


def _cubic(x: float, a: float) -> float:
    x = abs(x)
    return ((a + 2) * x - (a + 3)) * x * x + 1 if x <= 1 else a * (((x - 5) * x + 8) * x - 4)


def _normalised(taps: Sequence[float]) -> list[float]:
    return [tap / sum(taps) for tap in taps]
