"""Weight gradients of wide convolutions as matrix products, on CPUs where oneDNN's own kernel is slower.

With AVX2 that kernel takes 1.5 times as long as the forward pass at 14 x 14 pixels, and 15 times at 1 x 1.
Those of 3 x 3 on larger maps go to `winograd`, which gains more.
"""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from functools import partial
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from zoo_trainer.contract.task import Task
from zoo_trainer.speed import winograd

Pair = Sequence[int]

_WIDE = 256  # channels; narrower layers gain less than gathering their patches costs
_PATCH_NUMBERS = 1 << 21  # gathered at a time, so that they stay in the cache


class _Convolution(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, images: Tensor, weight: Tensor, bias: Tensor | None, *geometry: Any) -> Tensor:
        ctx.geometry = geometry  # stride and padding
        ctx.save_for_backward(images, weight)
        return F.conv2d(images, weight, bias, *geometry)

    @staticmethod
    def backward(ctx: Any, *gradients: Tensor) -> tuple[Tensor | None, ...]:
        (images, weight), (gradient,) = ctx.saved_tensors, gradients
        of_images = of_bias = None
        if ctx.needs_input_grad[0]:
            plain = ([1, 1], False, [0, 0], 1)  # no dilation, transposition, output padding or groups
            of_images, _, _ = torch.ops.aten.convolution_backward(
                gradient, images, weight, None, *ctx.geometry, *plain, [True, False, False]
            )
        if ctx.needs_input_grad[2]:
            of_bias = gradient.sum((0, 2, 3))
        return (
            of_images,
            _weight_gradient(gradient, images, weight.shape[2:], *ctx.geometry),
            of_bias,
            None,
            None,
        )


def _weight_gradient(gradient: Tensor, images: Tensor, kernel: Pair, stride: Pair, padding: Pair) -> Tensor:
    pixels = images.permute(0, 2, 3, 1)
    if any(padding):
        pixels = F.pad(pixels, (0, 0, padding[1], padding[1], padding[0], padding[0]))
    patches = pixels.unfold(1, kernel[0], stride[0]).unfold(2, kernel[1], stride[1]).permute(0, 1, 2, 4, 5, 3)
    total = images.new_zeros(gradient.shape[1], patches.shape[3:].numel())
    count = max(_PATCH_NUMBERS // patches.shape[1:].numel(), 1)
    for rows, seen in zip(gradient.permute(0, 2, 3, 1).split(count), patches.split(count), strict=True):
        total.addmm_(rows.flatten(0, 2).T, seen.reshape(-1, total.shape[1]))
    return total.view(len(total), *kernel, -1).permute(0, 3, 1, 2)


def _forward(conv: nn.Conv2d, input: Tensor) -> Tensor:  # the argument's name is torch's
    weight = conv.weight
    suited = input.ndim == 4 and input.is_contiguous(memory_format=torch.channels_last)
    suited = suited and not torch.is_autocast_enabled("cpu")
    if not (suited and weight.requires_grad and torch.is_grad_enabled()):
        return nn.Conv2d.forward(conv, input)
    if winograd.suits(weight, conv.stride, conv.padding) and winograd.gains_on(input, training=True):
        return winograd.convolve(input, weight, conv.bias)
    if min(weight.shape[:2]) < _WIDE:
        return nn.Conv2d.forward(conv, input)
    return _Convolution.apply(input, weight, conv.bias, conv.stride, conv.padding)


def _is_wide(module: nn.Module) -> bool:
    return (
        type(module) is nn.Conv2d
        and "forward" not in vars(module)
        and (
            min(module.weight.shape[:2]) >= _WIDE
            or winograd.suits(module.weight, module.stride, module.padding)
        )
        and (module.groups, module.dilation, module.padding_mode) == (1, (1, 1), "zeros")
        and not isinstance(module.padding, str)
    )


@contextmanager
def quicker_weight_gradients(task: Task) -> Iterator[None]:
    """For training on a CPU."""
    # Where nets compete, each Update would pay for the gradients of the others' nets as well.
    competes = any(stage.adversarial for stage in task.stages())
    gains = torch.backends.cpu.get_cpu_capability() == "AVX2" and not competes
    wide: list[Any] = list(filter(_is_wide, task.modules())) if gains else []
    for conv in wide:
        conv.forward = partial(_forward, conv)
    try:
        yield
    finally:
        for conv in wide:
            del conv.forward
