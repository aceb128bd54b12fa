"""Comparing what a written file gives with what the model gives.

A plain file is run on made-up inputs of two shapes that the tracer did not see: a batch of 1 at the declared
size, and a batch of 3 at a larger one. It gets its name only if every output is within 0.001 of the model's,
measured against that output's largest value. A failed export leaves nothing behind, and an earlier file
stays.

Rounding can swap boxes whose scores nearly tie, so a detector passes when 90% of its rows agree. Sizes below
the example's are not checked.
"""

from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor

from zoo_trainer.contract.graph import Graph
from zoo_trainer.errors import ZooError

TOLERANCE = 1e-3  # of an output's largest value
_SMALLEST_SCALE = 1e-2
_MOST_CHANGED_CODES = 0.005  # of a whole-number output, such as a mask, where scores tie
_MOST_CHANGED_ROWS = 0.1
_ROWS_COMPARED = 2000


class Disagreement(ZooError):
    """The message is a clause that says how the outputs differ."""


def outputs_of(function: Callable[..., Any], inputs: Sequence[Tensor]) -> list[Tensor]:
    outputs = function(*(tensor.clone() for tensor in inputs))
    return [outputs] if isinstance(outputs, Tensor) else list(outputs)


def difference(graph: Graph, expected: Sequence[Tensor], got: Sequence[Tensor]) -> float:
    """The largest difference, as a share of its output's largest value, if it is no more than rounding."""
    if graph.ranked:
        return _between_rows(expected, got)
    worst = 0.0
    for name, wanted, found in zip(graph.outputs, expected, got, strict=True):
        if wanted.shape != found.shape:
            raise Disagreement(f"`{name}` has the shape {list(found.shape)}, not {list(wanted.shape)}")
        differs = (wanted != found).flatten()
        if not differs.any():
            continue
        if not wanted.is_floating_point():
            if (share := differs.float().mean().item()) > _MOST_CHANGED_CODES:
                raise Disagreement(f"{share:.1%} of `{name}` differs")
            continue
        error = ((wanted - found).flatten()[differs].abs().max() / _scale(wanted)).item()
        if not error <= TOLERANCE:
            raise Disagreement(f"`{name}` differs by {error:.2g} of its largest value")
        worst = max(worst, error)
    return worst


def _scale(values: Tensor) -> float:
    if not values.is_floating_point() or not values.numel():
        return 1.0
    return max(values.nan_to_num(0, 0, 0).abs().max().item(), _SMALLEST_SCALE)


def _between_rows(expected: Sequence[Tensor], got: Sequence[Tensor]) -> float:
    counts = len(expected[0]), len(got[0])
    if abs(counts[0] - counts[1]) > _MOST_CHANGED_ROWS * max(counts):
        raise Disagreement(f"it gives {counts[1]:,} rows, not {counts[0]:,}")
    if not counts[0]:
        return 0.0
    wanted, found = (
        torch.cat([c.reshape(len(c), -1) / _scale(like) for c, like in zip(side, expected, strict=True)], 1)
        for side in (expected, got)
    )
    nearest = torch.cdist(wanted[:: -(-len(wanted) // _ROWS_COMPARED)], found, p=torch.inf).amin(1)
    same = nearest <= TOLERANCE
    if (share := (~same).float().mean().item()) > _MOST_CHANGED_ROWS:
        raise Disagreement(f"{share:.0%} of its rows differ")
    return nearest[same].max().item()
