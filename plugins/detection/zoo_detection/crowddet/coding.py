"""Boxes as offsets from anchors and proposals."""

import math

import torch
from torch import Tensor

_MAX_LOG_SIZE = math.log(1000 / 16)


def encode(boxes: Tensor, references: Tensor) -> Tensor:
    """The inverse of `decode`. The authors add a pixel to `boxes` too, which `decode` never takes off."""
    centre, size = _centre_and_size(references)
    sides = boxes[..., 2:] - boxes[..., :2]
    return torch.cat([(boxes[..., :2] + sides / 2 - centre) / size, (sides / size).log()], -1)


def decode(deltas: Tensor, references: Tensor) -> Tensor:
    centre, size = _centre_and_size(references)
    centre = centre + deltas[..., :2] * size
    size = size * deltas[..., 2:].clamp(max=_MAX_LOG_SIZE).exp()
    return torch.cat([centre - size / 2, centre + size / 2], -1)


def _centre_and_size(references: Tensor) -> tuple[Tensor, Tensor]:
    size = references[..., 2:] - references[..., :2] + 1  # published weights count both end pixels
    return references[..., :2] + size / 2, size
