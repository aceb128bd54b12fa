"""What CycleGAN exports: one generator."""

import math

import torch

from zoo import Axis, Graph
from zoo_cyclegan import CycleGanOptions
from zoo_cyclegan.nets import SIDE_MULTIPLE, SMALLEST_SIDE, Generator


def generator_graph(generator: Generator, options: CycleGanOptions) -> Graph:
    source, target = options.direction.upper().split("2")
    channels = options.channels_a if source == "A" else options.channels_b
    side = SIDE_MULTIPLE * math.ceil(options.image_size / SIDE_MULTIPLE)
    axes = {dim: Axis(name, SMALLEST_SIDE, SIDE_MULTIPLE) for dim, name in ((2, "height"), (3, "width"))}
    return Graph(
        generator.model,  # without the padding of other sizes, which depends on the size
        {"images": torch.rand(2, channels, side, side) * 2 - 1},
        ["translated"],
        axes={"images": axes},
        preprocessing={
            "colour": "RGB" if channels == 3 else "L",
            "image_size": options.image_size,
            "keep_aspect": options.keep_aspect,
            "interpolation": "bicubic",
            "mean": [0.5] * channels,
            "std": [0.5] * channels,
        },
        usage=f"Translates images of domain {source} into domain {target}. Both are in -1..1.",
    )
