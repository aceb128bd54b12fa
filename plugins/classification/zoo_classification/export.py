"""What a classifier exports: timm's net itself, with the recipe for its input."""

from typing import Any

import torch
from torch import nn

from zoo import Axis, Graph
from zoo_classification.network import published_config
from zoo_classification.transforms import Preparation

_SMALLEST_SIDE = 32


def classifier_graph(net: nn.Module, preparation: Preparation, multi_label: bool) -> Graph:
    options: Any = preparation.options
    config, size = published_config(options.architecture), preparation.size
    smallest = min((config.get("min_input_size") or [_SMALLEST_SIDE])[-1], size)
    sides = {2: Axis("height", smallest), 3: Axis("width", smallest)}
    name = f"timm's {options.architecture}"
    if not options.padded_pool:
        name += ", but with `maxpool = MaxPool2d(3, stride=2, ceil_mode=True)`"
    return Graph(
        net,
        {"images": torch.randn(2, options.channels, size, size)},
        ["logits"],
        axes={} if config.get("fixed_input_size") else {"images": sides},
        preprocessing={
            "colour": "RGB" if options.channels == 3 else "L",
            "resize": preparation.resized,
            "crop_mode": options.crop_mode,
            "interpolation": options.interpolation,
            "image_size": size,
            "mean": preparation.mean.flatten().tolist(),
            "std": preparation.std.flatten().tolist(),
        },
        usage=(
            f"{name}. It takes pixels in 0..1, less `mean` and over `std`. Each label "
            f"has a logit, and their {'sigmoid' if multi_label else 'softmax'} gives the scores."
        ),
    )
