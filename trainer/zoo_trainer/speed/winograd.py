"""3 x 3 convolutions on a CPU with a quarter of the multiplications.

It is F(4 x 4, 3 x 3) of Lavin and Gray, "Fast Algorithms for Convolutional Neural Networks" (2016): tiles of
6 x 6 pixels and the kernels are each transformed into 36 numbers, which are multiplied in pairs. Results
differ from the direct sum's by about 1e-5 of the largest value.
"""

from functools import cache
from typing import Any

import torch
from torch import Tensor
from torch.nn import functional as F

Matrix = tuple[tuple[float, ...], ...]

# With fewer channels or pixels, the transforms cost as much as is saved.
_FEWEST_CHANNELS, _FEWEST_PIXELS = 64, 14 * 14
# In training, a smaller map gains too if it is wide, fills most of its tiles, and comes in a large batch.
_SMALL_CHANNELS, _SMALL_FILL, _SMALL_BATCH_PIXELS = 128, 2 / 3, 512
_NUMBERS = 1 << 20  # of the images that are transformed at a time, which bounds the extra memory

_TILES: Matrix = (
    (4, 0, -5, 0, 1, 0),
    (0, -4, -4, 1, 1, 0),
    (0, 4, -4, -1, 1, 0),
    (0, -2, -1, 2, 1, 0),
    (0, 2, -1, -2, 1, 0),
    (0, 4, 0, -5, 0, 1),
)
_KERNELS: Matrix = (
    (1 / 4, 0, 0),
    (-1 / 6, -1 / 6, -1 / 6),
    (-1 / 6, 1 / 6, -1 / 6),
    (1 / 24, 1 / 12, 1 / 6),
    (1 / 24, -1 / 12, 1 / 6),
    (0, 0, 1),
)
_PRODUCTS: Matrix = ((1, 1, 1, 1, 1, 0), (0, 1, -1, 2, -2, 0), (0, 1, 1, 4, 4, 0), (0, 1, -1, 8, -8, 1))
_EVERYWHERE = 7  # the product that is added once to each pixel of a tile


@cache
@torch.inference_mode(False)
def _on_both_axes(matrix: Matrix) -> Tensor:
    return torch.kron(*[torch.tensor(matrix, dtype=torch.float32)] * 2)


def _transformed(planes: Tensor, matrix: Matrix, back: bool = False) -> Tensor:
    """From (side, side, ..., channels) to (numbers, all the rest, channels)."""
    transform = _on_both_axes(matrix).T if back else _on_both_axes(matrix)
    return (transform @ planes.reshape(transform.shape[1], -1)).view(len(transform), -1, planes.shape[-1])


def _tiles(images: Tensor, margin: int) -> Tensor:
    """(side, side, images, rows, columns, channels): squares of four pixels, with a margin around each."""
    (height, width), pixels = images.shape[2:], images.permute(0, 2, 3, 1)
    padding = (0, 0, margin, margin + -width % 4, margin, margin + -height % 4)
    pixels = F.pad(pixels, padding) if any(padding) else pixels
    return pixels.unfold(1, 4 + 2 * margin, 4).unfold(2, 4 + 2 * margin, 4).permute(4, 5, 0, 1, 2, 3)


def _joined(tiles: Tensor, like: Tensor, margin: int) -> Tensor:
    """The reverse of `_tiles`, for images of the size of `like`. Where margins overlap, they are summed."""
    (count, _, height, width), side, channels = like.shape, 4 + 2 * margin, tiles.shape[-1]
    rows, columns = -(-height // 4), -(-width // 4)
    total = tiles = tiles.view(side, side, count, rows, columns, channels).permute(2, 3, 0, 4, 1, 5)
    if margin:
        total = tiles.new_zeros(count, rows + 1, 4, columns + 1, 4, channels)
        for y, strip in enumerate(tiles.split(4, 2)):
            for x, part in enumerate(strip.split(4, 4)):
                total[:, y : y + rows, : part.shape[2], x : x + columns, : part.shape[4]].add_(part)
    pixels = total.reshape(count, 4 * total.shape[1], -1, channels)
    return pixels[:, margin : margin + height, margin : margin + width].permute(0, 3, 1, 2)


def _at_a_time(images: Tensor) -> int:
    return max(_NUMBERS // images.shape[1:].numel(), 1)


def _stacked(parts: list[Tensor]) -> Tensor:
    return torch.cat([part.permute(0, 2, 3, 1) for part in parts]).permute(0, 3, 1, 2)


def kernels_of(weight: Tensor) -> Tensor:
    return _transformed(weight.permute(2, 3, 0, 1), _KERNELS)


def with_kernels(images: Tensor, kernels: Tensor, bias: Tensor | None) -> Tensor:
    """The convolution, with no gradient."""
    (count, channels, height, width), outputs = images.shape, kernels.shape[1]
    rows, columns = -(-height // 4), -(-width // 4)
    found = images.new_empty(count, rows, 4, columns, 4, outputs)
    step, strip = _at_a_time(images), max(_NUMBERS // (16 * columns * channels), 1)
    for given, own in zip(images.split(step), found.split(step), strict=True):
        for tiles, part in zip(_tiles(given, 1).split(strip, 3), own.split(strip, 1), strict=True):
            products = _transformed(tiles, _TILES) @ kernels.mT
            if bias is not None:
                products[_EVERYWHERE] += bias
            part = part.permute(2, 4, 0, 1, 3, 5)
            part.copy_(_transformed(products, _PRODUCTS).view(part.shape))
    pixels = found.view(count, 4 * rows, 4 * columns, outputs)[:, :height, :width]
    return pixels.contiguous().permute(0, 3, 1, 2).detach()  # no view, which could not be changed in place


class _Convolution(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, images: Tensor, weight: Tensor, bias: Tensor | None) -> Tensor:
        kernels = kernels_of(weight)
        ctx.save_for_backward(images, weight, kernels)
        return with_kernels(images, kernels, bias)

    @staticmethod
    def backward(ctx: Any, *gradients: Tensor) -> tuple[Tensor | None, ...]:
        (images, weight, kernels), (gradient,) = ctx.saved_tensors, gradients
        if torch.is_grad_enabled():  # a gradient of this gradient must reach the weight
            kernels = kernels_of(weight)
        count, parts, of_kernels, of_weight = _at_a_time(images), [], None, None
        for given, own in zip(images.split(count), gradient.split(count), strict=True):
            products = _transformed(_tiles(own, 0), _PRODUCTS, back=True)
            if ctx.needs_input_grad[0]:
                parts.append(_joined(_transformed(products @ kernels, _TILES, back=True), given, 1))
            if ctx.needs_input_grad[1]:
                pair = products.mT, _transformed(_tiles(given, 1), _TILES)
                of_kernels = torch.bmm(*pair) if of_kernels is None else of_kernels.baddbmm_(*pair)
        if of_kernels is not None:
            of_weight = _transformed(of_kernels, _KERNELS, back=True).unflatten(0, (3, 3)).permute(2, 3, 0, 1)
        of_bias = gradient.sum((0, 2, 3)) if ctx.needs_input_grad[2] else None
        return _stacked(parts) if parts else None, of_weight, of_bias


def suits(weight: Tensor, stride: Any = 1, padding: Any = 0, dilation: Any = 1, groups: int = 1) -> bool:
    """Whether it can take this convolution, whose arguments are those of `F.conv2d`."""
    is_plain = all(each in (1, (1, 1), [1, 1]) for each in (stride, padding, dilation, groups))
    return is_plain and weight.shape[2:] == (3, 3) and min(weight.shape[:2]) >= _FEWEST_CHANNELS


def gains_on(images: Tensor, training: bool = False) -> bool:
    """Only AVX2 has been measured. With wider vectors, the direct sum may be as quick."""
    return (
        images.is_cpu
        and (images.ndim, images.dtype) == (4, torch.float32)
        and len(images) > 0
        and (images.shape[2:].numel() >= _FEWEST_PIXELS or (training and _has_enough_tiles(*images.shape)))
        and images.is_contiguous(memory_format=torch.channels_last)
        and not torch.is_autocast_enabled("cpu")
        and torch.backends.cpu.get_cpu_capability() == "AVX2"
    )


def _has_enough_tiles(count: int, channels: int, height: int, width: int) -> bool:
    fills = height * width >= _SMALL_FILL * (height + -height % 4) * (width + -width % 4)
    return fills and channels >= _SMALL_CHANNELS and count * height * width >= _SMALL_BATCH_PIXELS


def convolve(images: Tensor, weight: Tensor, bias: Tensor | None) -> Tensor:
    return _Convolution.apply(images, weight, bias)
