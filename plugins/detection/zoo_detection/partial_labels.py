"""Learning from images whose source labels only some of the classes.

A bare module that computes its own loss cannot spare the other classes, and the first stage of a two-stage
detector still takes such objects for background.
"""

from collections.abc import Sequence

import torch
from torch import Tensor
from torch.nn import functional as F

from zoo_detection.scenes import View

_NEVER = -30.0  # a logit whose probability, and so its loss as a negative, is nothing


def unlabelled_classes(views: Sequence[View], classes: int) -> Tensor | None:
    """(images, classes), true where an image's source does not label a class. None if there is no such."""
    if not any(view.truth.unlabelled for view in views):
        return None
    mask = torch.zeros(len(views), classes, dtype=torch.bool)
    for row, view in zip(mask, views, strict=True):
        row[list(view.truth.unlabelled)] = True
    return mask.to(views[0].image.device, non_blocking=True)


def without_unlabelled(logits: Tensor, unlabelled: Tensor | None, background: int = 0) -> Tensor:
    """Logits (..., classes) whose loss no longer punishes the `unlabelled` classes, which broadcast to them.

    A softmax has one logit more, at `background`: 0 or -1. It takes over their probability.
    """
    if unlabelled is None:
        return logits
    if logits.shape[-1] == unlabelled.shape[-1]:
        return logits.masked_fill(unlabelled, _NEVER)
    ends = (1, 0) if background == 0 else (0, 1)
    unlabelled, is_background = F.pad(unlabelled, ends), F.pad(torch.zeros_like(unlabelled), ends, value=True)
    either = logits.masked_fill(~(unlabelled | is_background), -torch.inf).logsumexp(-1, keepdim=True)
    return torch.where(is_background, either, torch.where(unlabelled, either.detach() + _NEVER, logits))


def for_rows(unlabelled: Tensor, rows: Sequence[Tensor]) -> Tensor:
    """Each image's mask, once for each of its rows."""
    return torch.cat([mask.expand(len(own), -1) for mask, own in zip(unlabelled, rows, strict=True)])
