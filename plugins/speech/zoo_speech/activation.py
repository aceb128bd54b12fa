"""The activation that both models spend most of their time in."""

import torch
from torch import Tensor


def tanh(x: Tensor) -> Tensor:
    """By way of the sigmoid on a CPU, where torch's own kernel can be several times slower."""
    if x.device.type != "cpu" or x.dtype != torch.float32:
        return x.tanh()
    return (2 * x).sigmoid_().mul(2).sub_(1)
