"""A frozen image net on each frame, and a small head on how its features change.

It describes each frame by the backbone's class token, by the mean of its patches weighted by how far they
differ from the clip's median frame, and by where that change lies. The head takes the mean, spread and trend
of those over time, so a reversed clip gives other features, and a convolution over time is trained on top.
That weighting suits a still camera; with a moving one it comes near a plain mean.
"""

import math
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from zoo.backbones import feature_maps

_STILL = 1e-3  # deviations of a colour; in a frame with no more change than this, all places count alike


class FrameNet(nn.Module):
    """Normalised clips (N, 3, frames, H, W) to logits."""

    def __init__(self, backbone: Any, width: int, hidden: int, classes: int) -> None:
        super().__init__()
        self.backbone, self.width = backbone.requires_grad_(False), width
        described = 2 * width + 2
        summed = 3 * described + 2
        self.temporal = nn.Sequential(
            nn.Conv1d(described, hidden, 3, padding=1),
            nn.GELU(),
            nn.Conv1d(hidden, hidden, 3, padding=1),
            nn.GELU(),
        )
        self.merge = nn.Linear(hidden, summed, bias=False)
        nn.init.zeros_(self.merge.weight)  # so that training starts from the fitted head
        self.fc = nn.Linear(summed, classes)

    def train(self, mode: bool = True) -> "FrameNet":
        super().train(mode).backbone.eval()
        return self

    def describe(self, clips: Tensor) -> Tensor:
        """(N, frames, features): each whole frame, what moves in it, and where that is."""
        frames = clips.transpose(1, 2)
        whole, maps = self._seen(frames.flatten(0, 1))
        background = frames.sort(1).values[:, frames.shape[1] // 2, None]  # the median, which ONNX lacks
        change = F.interpolate((frames - background).abs().mean(2), maps.shape[2:], mode="area")
        change = change.flatten(0, 1).float() + _STILL
        weights = change / change.sum((1, 2), keepdim=True)
        moving = (maps.float() * weights[:, None]).sum((2, 3))
        down, across = (torch.linspace(-1, 1, side, device=maps.device) for side in maps.shape[2:])
        place = torch.stack([(weights.sum(2) * down).sum(1), (weights.sum(1) * across).sum(1)], 1)
        parts = [F.layer_norm(each.float(), [self.width]) for each in (whole, moving)]
        return torch.cat([*parts, place * math.sqrt(self.width) / 2], 1).unflatten(0, frames.shape[:2])

    def _seen(self, frames: Tensor) -> tuple[Tensor, Tensor]:
        if not getattr(self.backbone, "num_prefix_tokens", 0):
            maps = feature_maps(self.backbone, frames)[-1]
            return maps.mean((2, 3)), maps
        ((maps, tokens),) = self.backbone.forward_intermediates(
            frames, indices=1, return_prefix_tokens=True, norm=True, intermediates_only=True
        )
        return tokens[:, 0], maps

    def features(self, described: Tensor) -> Tensor:
        """The mean, spread and trend over time, and the speed. A reversed clip has the opposite trend."""
        mean = described.mean(1, keepdim=True)
        time = torch.linspace(-1, 1, described.shape[1], device=described.device)[:, None]
        spread = (described - mean).square().mean(1).sqrt()
        speed = described[..., -2:].diff(dim=1).abs().sum(1) / described.shape[1]
        summary = torch.cat([mean[:, 0], spread, ((described - mean) * time).mean(1), speed], 1)
        return summary + self.merge(self.temporal((described - mean).transpose(1, 2)).mean(2))

    def forward(self, clips: Tensor) -> Tensor:
        return self.fc(self.features(self.describe(clips)))
