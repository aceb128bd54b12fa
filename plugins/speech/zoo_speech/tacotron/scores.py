"""How well a model speaks without a teacher."""

import torch
from torch import Tensor

PROTOCOL = (
    "loss and mel are teacher-forced. alignment, stopped and length_error come from free-running synthesis."
)

_FOCUS = 2  # symbols on either side of the peak
_STEP_BACK, _STEP_AHEAD = 2, 8


def alignment(attention: Tensor) -> float:
    """In 0..1, for (steps, symbols): focus x steadiness x coverage.

    Focus is the mean weight near a step's peak, steadiness the share of steps in which the peak neither
    falls back nor leaps, and coverage the share of symbols that a peak comes near.
    """
    peaks = attention.argmax(1)
    near = (torch.arange(attention.shape[1], device=peaks.device) - peaks[:, None]).abs() <= _FOCUS
    moves = peaks.diff(prepend=peaks.new_zeros(1))
    steadiness = ((moves >= -_STEP_BACK) & (moves <= _STEP_AHEAD)).float().mean()
    return float((attention * near).sum(1).mean() * steadiness * near.any(0).float().mean())
