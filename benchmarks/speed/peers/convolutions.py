"""The machine's best convolution rate, and the arithmetic in training ResNet-50 on one image.

SIZE BATCH DEVICE
"""

import json
import sys
import timeit

import timm
import torch
from torch.nn import functional as F
from torch.utils.flop_counter import FlopCounterMode

from zoo.base.allocator import keep_freed_memory

# (channels, stride from the image, kernel): ResNet's own 3 x 3 layers, a wider one, and a plain product.
_SHAPES = [(64, 4, 3), (128, 8, 3), (256, 16, 3), (512, 32, 3), (256, 8, 3), (1024, 16, 1)]


def flops_per_image(size: int) -> float:
    """Forward and backward, of the convolutions and the head; a multiply-add counts two."""
    with torch.device("meta"):
        net, images = timm.create_model("resnet50"), torch.empty(2, 3, size, size)
    with FlopCounterMode(display=False) as counter:
        net(images).sum().backward()
    return counter.get_total_flops() / len(images)


def best_rate(batch: int, channels: int, side: int, kernel: int) -> float:
    images = torch.randn(batch, channels, side, side).contiguous(memory_format=torch.channels_last)
    weight = torch.randn(channels, channels, kernel, kernel).contiguous(memory_format=torch.channels_last)
    seconds = min(
        timeit.repeat(
            lambda: F.conv2d(images, weight, padding=kernel // 2)[0, 0, 0, 0].item(), number=1, repeat=8
        )
    )
    return 2 * batch * side * side * weight.numel() / seconds


def main() -> None:
    keep_freed_memory()
    size, batch = map(int, sys.argv[1:3])
    torch.set_default_device(sys.argv[3])
    best = max(best_rate(batch, channels, size // stride, kernel) for channels, stride, kernel in _SHAPES)
    print(json.dumps({"flops_per_image": flops_per_image(size), "best_flops": best}))


if __name__ == "__main__":
    main()
