"""A frozen backbone that runs only once for each image of a run."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from zoo.backbones import FeatureCache


def keepable_backbone(net: Any) -> nn.Module | None:
    """The frozen part that takes images and their masks, and gives both for each level."""
    if net.config.model_type != "detr":  # it reads only the last map, which is small enough to keep
        return None
    backbone = net.model.backbone
    return None if any(each.requires_grad for each in backbone.parameters()) else backbone


@contextmanager
def features_kept(backbone: Any, cache: FeatureCache, shapes: Sequence[Sequence[int]]) -> Iterator[None]:
    """Each image goes through alone, cut to its own shape, so its features hold in any batch."""
    compute = backbone.forward

    def last_map(image: Tensor) -> Tensor:
        # Validation folds the norms and training does not. Whichever comes first must keep the same numbers.
        with torch._C.DisableTorchFunction():
            return compute(image, torch.ones_like(image[:, 0]))[-1][0]

    def forward(pixel_values: Tensor, pixel_mask: Tensor) -> list[tuple[Tensor, Tensor]]:
        maps, masks = [], []
        for image, mask, (height, width) in zip(pixel_values, pixel_mask, shapes, strict=True):
            maps.append(cache(last_map, backbone, image[None, :, :height, :width]))
            masks.append(F.interpolate(mask[None, None, :height, :width].float(), maps[-1].shape[2:]))
        return [(_joined(maps), _joined(masks)[:, 0].bool())]

    backbone.forward = forward
    try:
        yield
    finally:
        del backbone.forward


def _joined(maps: list[Tensor]) -> Tensor:
    height, width = (max(each.shape[side] for each in maps) for side in (2, 3))
    return torch.cat([F.pad(each, (0, width - each.shape[3], 0, height - each.shape[2])) for each in maps])
