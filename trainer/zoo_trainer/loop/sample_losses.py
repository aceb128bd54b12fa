"""Each training sample's own loss, from a pass that leaves the run as it would have been."""

import copy
import re
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any

import torch

from zoo_trainer.contract.task import Task, overrides
from zoo_trainer.errors import ZooError
from zoo_trainer.hardware.devices import Placement
from zoo_trainer.hardware.seeding import seed_globals
from zoo_trainer.layers import is_batch_norm
from zoo_trainer.loop.state import read_state, write_state
from zoo_trainer.speed.kernels import untuned

# By name, to cover those of other libraries.
_RANDOM_LAYERS = re.compile("Drop|StochasticDepth|MultiheadAttention")


def require_a_loss(task: Task) -> None:
    if not overrides(task, "loss"):
        raise ZooError(
            "log_sample_losses needs a task with a `loss`, and this one has only a `step`. Leave it off."
        )


@torch.no_grad()
def sample_losses(
    task: Task, singles: Sequence[tuple[str, Any]], placement: Placement
) -> list[dict[str, Any]]:
    """A row for each: its name, its weighted loss and the terms."""
    rows = []
    with _without_trace(task), untuned(task), placement.autocast():
        for name, batch in singles:
            seed_globals(task.options.seed, placement.device)
            terms = {term: float(value) for term, value in task.loss(placement.move(batch)).items()}
            total = sum(task.weight_of(term) * value for term, value in terms.items() if task.weight_of(term))
            rows.append({"sample": name, "loss": total, "terms": terms})
    return rows


@contextmanager
def _without_trace(task: Task) -> Iterator[None]:
    """The task stays in training mode, since a detector gives losses only then."""
    paused = [
        m
        for m in task.modules()
        if m.training and (is_batch_norm(m) or _RANDOM_LAYERS.match(type(m).__name__))
    ]
    state = copy.deepcopy(read_state(task, (*task.shared_state, *task.rank_state)))
    buffers = {name: buffer.clone() for name, buffer in task.named_buffers()}
    for module in paused:
        module.training = False
    try:
        yield
    finally:
        for module in paused:
            module.training = True
        write_state(task, state)
        for name, before in buffers.items():
            task.get_buffer(name).copy_(before)
