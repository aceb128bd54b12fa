"""The decomposition into base and detail, and the filters that the net predicts for each pixel."""

from collections.abc import Sequence

import torch
from torch import Tensor
from torch.nn import functional as F

from zoo_video_sr.resample import smooth

DETAIL_TAPS = 41
CONTRAST_SIDE = 9


def decompose(images: Tensor) -> tuple[Tensor, Tensor]:
    """(base, detail) by a 5x5 guided filter; their product is the image."""
    # 1e-15 is zero in float16.
    images = images.to(torch.promote_types(images.dtype, torch.float32))
    mean = _box_mean(images)
    variance = _box_mean(images * images) - mean * mean
    slope = variance / (variance + 0.01)
    base = _box_mean(slope) * images + _box_mean((1 - slope) * mean)
    return base, images / (base + 1e-15)


def filter_separably(images: Tensor, vertical: Tensor, horizontal: Tensor, scale: int) -> Tensor:
    """Filter down, then filter that result across. Kernel channels are 41 * sub-pixel position + tap."""
    planes, radius = images[:, :, None], DETAIL_TAPS // 2
    for dim, padding, kernels in ((-2, (0, 0, radius, radius), vertical), (-1, (radius, radius), horizontal)):
        windows = F.pad(planes, padding).unfold(dim, DETAIL_TAPS, 1)
        taps = kernels.contiguous().unflatten(1, (-1, DETAIL_TAPS))
        planes = (
            _at_once(windows, taps)
            if torch.compiler.is_exporting()
            else _weighted_sum(windows.unbind(-1), taps)
        )
    return F.pixel_shuffle(planes.flatten(1, 2), scale)


def filter_locally(images: Tensor, logits: Tensor, scale: int) -> Tensor:
    """A weighted 9x9 mean. Logit channels are scale² * tap + sub-pixel position."""
    height, width = images.shape[-2:]
    padded = F.pad(images[:, :, None], (CONTRAST_SIDE // 2,) * 4)
    kernels = logits.contiguous().unflatten(1, (CONTRAST_SIDE**2, -1)).softmax(1).transpose(1, 2)
    if torch.compiler.is_exporting():
        planes = _at_once(padded.unfold(3, CONTRAST_SIDE, 1).unfold(4, CONTRAST_SIDE, 1).flatten(5), kernels)
    else:
        offsets = range(CONTRAST_SIDE)
        shifted = [padded[..., y : y + height, x : x + width] for y in offsets for x in offsets]
        planes = _weighted_sum(shifted, kernels)
    return F.pixel_shuffle(planes.flatten(1, 2), scale)


def _at_once(windows: Tensor, kernels: Tensor) -> Tensor:
    """`_weighted_sum` with the taps last, for an export, in which each tap would be several operators."""
    return (windows.movedim(-1, 3) * kernels[:, None]).sum(3)


def _weighted_sum(shifted: Sequence[Tensor], kernels: Tensor) -> Tensor:
    """Planes (N, 3, 1 or positions, H, W), one a tap, under kernels (N, positions, taps, H, W)."""
    if kernels.requires_grad:  # on training's small crops, a loop over taps is mostly overhead
        return torch.stack(
            [(kernels * colour).sum(2) for colour in torch.stack(list(shifted), 3).unbind(1)], 1
        )
    # Tap by tap, so that nothing as large as all the taps of all the pixels is ever made.
    weights = kernels.unbind(2)
    total = shifted[0] * weights[0][:, None]
    for planes, weight in zip(shifted[1:], weights[1:], strict=True):
        total.addcmul_(planes, weight[:, None])
    return total


def _box_mean(images: Tensor) -> Tensor:
    mode = "reflect" if all(side > 2 for side in images.shape[-2:]) else "replicate"
    padded = F.pad(images, (2, 2, 2, 2), mode)
    return F.avg_pool2d(padded, 5, stride=1) if torch.compiler.is_exporting() else smooth(padded, [0.2] * 5)
