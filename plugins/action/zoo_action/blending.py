"""G-Blend's weights: each loss counts by how much held-out loss it gains for the overfitting it costs.

Each weight is G / O^2, scaled so that they sum to 1. G is the fall of the loss on held-out videos, and O how
much further it fell on the videos that were trained on. O counts as at least 0.05, and `joint` gets at least
0.1. This follows the paper's description; the authors published no code for it.
"""

from collections.abc import Mapping, Sequence

HEADS = ("audio", "visual", "joint")

_LEAST_OVERFITTING = 0.05  # a smaller one cannot be told from noise, and its square would take all the weight
_LEAST_JOINT = 0.1  # only the joint head predicts, so it must go on learning


def blend_weights(training_falls: Sequence[float], held_out_falls: Sequence[float]) -> dict[str, float]:
    """From how far each head's net, trained alone, lowered both losses. Empty if none gained anything."""
    merits = [
        max(gain, 0) / max(fall - gain, _LEAST_OVERFITTING) ** 2
        for fall, gain in zip(training_falls, held_out_falls, strict=True)
    ]
    if not (total := sum(merits)):
        return {}
    joint = max(merits[2] / total, _LEAST_JOINT)
    towers = (1 - joint) / (merits[0] + merits[1] or 1)
    return dict(zip(HEADS, (merits[0] * towers, merits[1] * towers, joint), strict=True))


def in_words(weights: Mapping[str, float]) -> str:
    return ", ".join(f"{name} {weights[name]:.3f}" for name in HEADS)
