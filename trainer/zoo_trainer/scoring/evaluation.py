"""Running a task over a split: its scores, each sample once on any number of ranks, and its samples."""

from collections.abc import Callable, Mapping
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import torch

from zoo_trainer.batching.bad_samples import BadSamples
from zoo_trainer.batching.batches import Prepared, read_in_order
from zoo_trainer.contract.task import Task
from zoo_trainer.hardware.devices import Placement
from zoo_trainer.hardware.distributed import gather, rank, world_size
from zoo_trainer.hardware.seeding import derive_seed, seed_globals
from zoo_trainer.speed.folding import folded_norms
from zoo_trainer.speed.kernels import untuned
from zoo_trainer.storage.files import write_errors

_SAMPLES_SHOWN = 8


@dataclass
class Scores:
    samples: int = 0
    metrics: dict[str, float] = field(default_factory=dict)
    details: dict[str, Any] = field(default_factory=dict)
    protocols: list[str] = field(default_factory=list)
    files: list[str] = field(default_factory=list)


def folded_for(
    task: Task, method: Callable[[Any], Any], data: Prepared, placement: Placement, batch_size: int
) -> AbstractContextManager[Any]:
    """Folded norms for a pass of the task's `method` over the data, if the pass is long enough to gain."""
    if len(data) <= batch_size:
        return nullcontext()

    def trial() -> Any:
        for batch, _ in read_in_order(data, [0], 1, task.collate, placement, task.options.seed):
            return method(batch)
        return None

    with untuned(task):
        return folded_norms(task, trial)


@torch.no_grad()
def score(
    task: Task,
    data: Prepared,
    placement: Placement,
    bad: BadSamples,
    out: Path | None = None,
    progress: Callable[[int, int], None] = lambda done, total: None,
) -> Scores:
    """Leaves the task in eval mode. All ranks must hold the same buffers, and all get the result.

    `progress` is told, on rank 0, about how many samples all ranks have done, and of how many.
    """
    task.eval()
    seed, size = task.options.seed, task.options.inference_batch_size
    # Ranks take whole batches, so that padding within a batch cannot make a score depend on their number.
    starts = range(rank() * size, len(data), world_size() * size)
    mine = (index for start in starts for index in range(start, min(start + size, len(data))))
    metrics, count = list(task.metrics()), 0
    unreadable: dict[str, str] = {}
    folded = folded_for(task, task.evaluate, data, placement, size)
    for batch, indexes in read_in_order(data, mine, size, task.collate, placement, seed, unreadable):
        seed_globals(derive_seed(seed, "evaluate", indexes[0]), placement.device)
        with placement.scoring_autocast(), untuned(task), folded:
            output = task.evaluate(batch)
        names = [data.split.name_of(index) for index in indexes]
        for metric in metrics:
            metric.update(output, batch, names)
        count += len(indexes)
        if rank() == 0:
            progress(min((indexes[0] // size + world_size()) * size, len(data)), len(data))

    parts = gather((count, unreadable, metrics))
    bad.add({name: cause for _, causes, _ in parts for name, cause in causes.items()})
    scores = Scores(samples=sum(count for count, _, _ in parts))
    for position, metric in enumerate(metrics):
        for other_rank, (_, _, others) in enumerate(parts):
            if other_rank != rank():
                metric.merge(others[position])
        scores.metrics.update({name: float(value) for name, value in metric.compute().items()})
        scores.details.update(metric.details())
        scores.protocols += [metric.protocol] if metric.protocol else []
        if out and rank() == 0:
            with write_errors(out):
                out.mkdir(parents=True, exist_ok=True)
                scores.files += map(str, metric.write(out))
    # Merging in another order rounds differently, and ranks must agree on which weights are the best.
    scores.metrics = gather(scores.metrics)[0]
    return scores


@torch.no_grad()
def make_samples(task: Task, data: Prepared, placement: Placement) -> Mapping[str, Any]:
    """`Task.samples` of one batch, spread evenly over the data. Leaves the task in eval mode."""
    task.eval()
    seed, count = task.options.seed, min(_SAMPLES_SHOWN, task.options.inference_batch_size, len(data))
    indexes = [len(data) * number // count for number in range(count)]
    for batch, _ in read_in_order(data, indexes, count, task.collate, placement, seed):
        seed_globals(seed, placement.device)
        with placement.scoring_autocast(), untuned(task):
            return task.samples(batch)
    return {}
