"""Weights that need more than loading: a shallower generator's, and those of TecoGAN-PyTorch."""

import math
import re
from collections.abc import Mapping
from dataclasses import replace

import torch
from torch import Tensor, nn

from zoo import Weights

_PORT_NAMES = {
    r"fnet\.encoder(\d)": lambda match: f"flow.down.{int(match[1]) - 1}",
    r"fnet\.decoder(\d)": lambda match: f"flow.up.{int(match[1]) - 1}",
    r"fnet\.flow\.([02])": lambda match: "flow.head" if match[1] == "0" else "flow.last",
    r"srnet\.conv_in\.0": lambda match: "detail.first",
    r"srnet\.resblocks\.(\d+)\.conv\.([02])": lambda m: f"detail.blocks.{m[1]}.conv{int(m[2]) // 2 + 1}",
    r"srnet\.conv_up\.([02])": lambda match: f"detail.up.{int(match[1]) // 2}",
    r"srnet\.conv_out": lambda match: "detail.last",
}


def grown(tensors: dict[str, Tensor], blocks: nn.Sequential) -> dict[str, Tensor]:
    """Add the residual blocks beyond the file's last, as identities.

    Only their second convolutions are zero. With both at zero, each would block the other's gradient.
    """
    found = [match for name in tensors if (match := re.fullmatch(r"(.*blocks\.)(\d+)\.conv2\.weight", name))]
    if not found:
        return tensors
    prefix, known = found[0][1], max(int(match[2]) for match in found) + 1
    added = {
        f"{prefix}{index}.{name}": torch.zeros_like(tensor) if name.startswith("conv2") else tensor.clone()
        for index in range(known, len(blocks))
        for name, tensor in blocks[index].state_dict().items()
    }
    return tensors | added


def is_port(tensors: Mapping[str, Tensor]) -> bool:
    return {
        "fnet.encoder1.0.weight",
        "fnet.flow.2.weight",
        "fnet.flow.2.bias",
        "srnet.conv_in.0.weight",
    } <= set(tensors)


def from_port(weights: Weights) -> Weights:
    """Rename skycrapers/TecoGAN-PyTorch's tensors, and move its flow to our order and sign."""
    tensors = {}
    for name, tensor in weights.tensors.items():
        if not name.endswith("upsample_func.kernels"):  # constants, which only the Gaussian models have
            for pattern, rename in _PORT_NAMES.items():
                name = re.sub(pattern, rename, name)
            tensors[name] = tensor
    tensors["flow.down.0.0.weight"] = tensors["flow.down.0.0.weight"].roll(3, 1)
    for name in ("flow.last.weight", "flow.last.bias"):
        tensors[name] = -tensors[name].flip(0)
    width, inputs = tensors["detail.first.weight"].shape[:2]
    options = {
        "conventions": "tecogan-pytorch",
        "degradation": "gaussian" if len(tensors) < len(weights.tensors) else "bicubic",
        "scale": math.isqrt(inputs // 3 - 1),
        "width": width,
        "flow_width": len(tensors["flow.down.0.0.weight"]),
        "blocks": sum(name.endswith("conv2.weight") for name in tensors),
    }
    return replace(weights, tensors=tensors, options=weights.options | options)
