"""The terms of the loss. They mask ignored pixels, since picking the others would make a GPU wait."""

import torch
from torch import Tensor

from zoo_segmentation.sample import IGNORED

_PIXELS = (0, 2, 3)
_RAREST = 0.01


def pixel_losses(logits: Tensor, masks: Tensor, balance: float = 0) -> tuple[Tensor, Tensor]:
    """Cross-entropy, and one minus the mean soft Dice score of the classes present. Both are 0 for none."""
    # A few classes that lie side by side in memory make every reduction slow.
    log_probabilities = logits.float().contiguous().log_softmax(1)
    classes = torch.arange(logits.shape[1], device=masks.device, dtype=masks.dtype)
    truth = (masks[:, None] == classes[:, None, None]).float()
    sizes = truth.sum(_PIXELS)
    # The floor keeps a few stray pixels from ruling a step.
    weights = (sizes / sizes.sum().clamp_min(1)).clamp_min(_RAREST) ** -balance
    cross_entropy = -((log_probabilities * truth).sum(_PIXELS) * weights).sum() / (
        sizes * weights
    ).sum().clamp_min(1)

    probabilities = log_probabilities.exp() * (masks != IGNORED)[:, None]
    dice = 2 * (probabilities * truth).sum(_PIXELS) / (probabilities.sum(_PIXELS) + sizes).clamp_min(1)
    present = sizes > 0
    return cross_entropy, ((1 - dice) * present).sum() / present.sum().clamp_min(1)
