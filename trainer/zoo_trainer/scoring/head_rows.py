"""The rows that a head is fitted on: one pass of the net over training samples."""

import logging
import math
import time
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from torch import Tensor

from zoo_trainer.batching.batches import Prepared, peek, read_in_order
from zoo_trainer.contract.task import Task
from zoo_trainer.errors import ZooError, listing
from zoo_trainer.hardware.devices import Placement
from zoo_trainer.hardware.seeding import derive_seed, seed_globals
from zoo_trainer.layers import evaluating
from zoo_trainer.scoring import stored_rows
from zoo_trainer.scoring.evaluation import folded_for
from zoo_trainer.speed import int8
from zoo_trainer.speed.stored_outputs import Store

log = logging.getLogger("zoo")

MOST_PARTS = 30_000  # rows, where a sample gives many; more only slow the fit down
_SECONDS_BETWEEN_NEWS = 15
_FEWEST_ROUNDED, _CHECKED = 256, 16  # samples; with fewer, int8 would hardly repay its check


@dataclass
class Rows:
    features: Tensor
    targets: Tensor
    owners: Tensor  # each row's sample, on the CPU


def read_rows(
    task: Task,
    data: Prepared,
    chosen: np.ndarray,
    placement: Placement,
    bad: dict[str, str],
    capacity: int = 0,
    deadline: float = math.inf,
    store: Store | None = None,
    may_round: bool = False,
    on_progress: Callable[[Callable[[], Rows], int], None] = lambda rows, samples: None,
) -> Rows:
    """At most `capacity` rows. Samples come in a random order, so that those before a deadline are fair."""
    options = task.options
    size = options.eval_batch_size or max(options.batch_size // (options.accumulate * options.devices), 1)
    chosen = np.random.default_rng(derive_seed(options.seed, "rows")).permutation(chosen)
    features, targets, owners = torch.empty(0), list[Tensor](), list[Tensor]()
    done, filled, last_news = 0, 0, time.monotonic()

    def so_far() -> Rows:
        return Rows(features[:filled], torch.cat(targets), torch.cat(owners))

    with evaluating(task):
        folded = folded_for(task, task.head_inputs, data, placement, size)
        batches = read_in_order(data, chosen, size, task.collate, placement, options.seed, bad)
        may_round = may_round and len(chosen) >= _FEWEST_ROUNDED and placement.precision == "fp32"
        for indexes, (found, wanted, *places) in _head_inputs(
            task, batches, placement, folded, store, may_round
        ):
            each = max(min(capacity, MOST_PARTS) // len(chosen), 1) if places else 1
            kept = torch.randperm(len(found))[: each * len(indexes)] if places else torch.arange(len(found))
            if not done:
                features = found.new_empty(each * len(chosen), found.shape[1], dtype=torch.float32)
            features[filled : filled + len(kept)] = found[kept]
            targets.append(wanted[kept])  # a copy, so that a loader's shared memory is let go
            owners.append(torch.tensor(indexes)[places[0].cpu()[kept] if places else kept])
            done, filled = done + len(indexes), filled + len(kept)
            on_progress(so_far, done)
            if time.time() > deadline and done < len(chosen):
                log.warning(f"The time limit leaves the head fit {done:,} samples.")
                break
            if time.monotonic() - last_news > _SECONDS_BETWEEN_NEWS:
                log.info("Features of %s of %s samples are done.", f"{done:,}", f"{len(chosen):,}")
                last_news = time.monotonic()
    if not filled:
        raise ZooError(f"No training sample could be read. {listing(bad.values(), 1)}")
    if not features[:filled].sum().isfinite():
        raise ZooError(
            "The net gives features that are not finite. Check its weights, or --set precision=fp32."
        )
    return so_far()


def _head_inputs(
    task: Task,
    batches: Iterator[tuple[Any, list[int]]],
    placement: Placement,
    folded: AbstractContextManager[Any],
    store: Store | None,
    may_round: bool,
) -> Iterator[tuple[list[int], tuple[Tensor, ...]]]:
    rounded: AbstractContextManager[Any] = nullcontext()

    def compute(batch: Any) -> tuple[Tensor, ...]:
        with placement.autocast(), folded, rounded:
            return task.head_inputs(batch)

    first, batches = peek(batches)
    if store and stored_rows.suits(task, first):
        if may_round and len(first[0]) > 1:
            rounded = int8.where_it_holds(task, lambda: compute([part[:_CHECKED] for part in first])[0])
        for batch, indexes, rows in stored_rows.StoredRows(task, store, compute, first).over(batches):
            yield indexes, (rows, batch[1])
        return
    for batch, indexes in batches:
        seed_globals(derive_seed(task.options.seed, "rows", indexes[0]), placement.device)
        yield indexes, compute(batch)
