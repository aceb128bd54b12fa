"""Running a task over a split: its scores, each sample once on any number of ranks, and its samples."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import AbstractContextManager, contextmanager, nullcontext
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path
from typing import Any

import torch

from zoo_trainer.batching.bad_samples import BadSamples
from zoo_trainer.batching.batches import Prepared, peek, read_in_order
from zoo_trainer.contract.metric import Metric
from zoo_trainer.contract.task import Task
from zoo_trainer.hardware.devices import Placement
from zoo_trainer.hardware.distributed import gather, rank, world_size
from zoo_trainer.hardware.seeding import derive_seed, seed_globals
from zoo_trainer.scoring import stored_rows
from zoo_trainer.scoring.resampling import interval_of
from zoo_trainer.speed.folding import folded_norms
from zoo_trainer.speed.kernels import untuned
from zoo_trainer.speed.stored_outputs import Store
from zoo_trainer.storage.files import write_errors

Progress = Callable[[int, int], None]

_SAMPLES_SHOWN = 8


@dataclass
class Scores:
    samples: int = 0
    metrics: dict[str, float] = field(default_factory=dict)
    details: dict[str, Any] = field(default_factory=dict)
    protocols: list[str] = field(default_factory=list)
    files: list[str] = field(default_factory=list)
    interval: dict[str, Any] = field(default_factory=dict)  # of the main metric
    baseline: dict[str, Any] = field(default_factory=dict)  # its `name`, and its `score` by the main metric
    draws: dict[str, str] = field(default_factory=dict)  # behind the interval, for comparing runs
    calibration: dict[str, Any] = field(default_factory=dict)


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


def score(
    task: Task,
    data: Prepared,
    placement: Placement,
    bad: BadSamples,
    out: Path | None = None,
    progress: Progress = lambda done, total: None,
    calibrates: bool = False,
    store: Store | None = None,
) -> Scores:
    """Leaves the task in eval mode. All ranks must hold the same buffers, and all get the result."""
    metrics, count = collect(task, data, placement, bad, progress, store=store)
    scores = conclude(task, metrics, count, calibrates)
    for metric in metrics if out and rank() == 0 else ():
        assert out is not None
        with write_errors(out):
            out.mkdir(parents=True, exist_ok=True)
            scores.files += map(str, metric.write(out))
    # Merging in another order rounds differently, and ranks must agree on which weights are the best.
    scores.metrics = gather(scores.metrics)[0]
    return scores


def conclude(task: Task, metrics: Sequence[Metric], samples: int, calibrates: bool) -> Scores:
    scores = Scores(samples)
    for metric in metrics:
        scores.calibration |= metric.fit_calibration() if calibrates else {}
        scores.metrics |= {name: float(value) for name, value in metric.compute().items()}
        scores.details |= metric.details()
        scores.protocols += [metric.protocol] if metric.protocol else []
    if (main := task.main_metric or next(iter(scores.metrics), "")) in scores.metrics:
        scores.interval, scores.draws = interval_of(metrics, main, scores.metrics[main])
        if baseline := next(filter(None, (metric.baseline_score(main) for metric in metrics)), None):
            scores.baseline = {"name": baseline[0], "score": float(baseline[1])}
    return scores


@torch.no_grad()
def collect(
    task: Task,
    data: Prepared,
    placement: Placement,
    bad: BadSamples,
    progress: Progress,
    seeks_suspects: bool = False,
    store: Store | None = None,
) -> tuple[list[Metric], int]:
    """The metrics with the evidence of all ranks, and the count of samples.

    `progress` is told, on rank 0, about how many samples all ranks have done, and of how many. A `store` is
    for a net that has not trained below its head.
    """
    task.eval()
    seed, size = task.options.seed, task.options.inference_batch_size
    # Ranks take whole batches, so that padding within a batch cannot make a score depend on their number.
    starts = range(rank() * size, len(data), world_size() * size)
    mine = (index for start in starts for index in range(start, min(start + size, len(data))))
    metrics, count = list(task.metrics()), 0
    for metric in metrics if seeks_suspects else ():
        metric.seeks_suspects = True
    unreadable: dict[str, str] = {}
    folded = folded_for(task, task.evaluate, data, placement, size)
    batches = read_in_order(data, mine, size, task.collate, placement, seed, unreadable)
    for batch, indexes, output in _outputs(task, batches, placement, folded, store):
        names = [data.split.name_of(index) for index in indexes]
        for metric in metrics:
            metric.update(output, batch, names)
        count += len(indexes)
        if rank() == 0:
            progress(min((indexes[0] // size + world_size()) * size, len(data)), len(data))

    parts = gather((count, unreadable, metrics))
    bad.add({name: cause for _, causes, _ in parts for name, cause in causes.items()})
    for other_rank, (_, _, others) in enumerate(parts):
        for metric, other in zip(metrics, others, strict=True) if other_rank != rank() else ():
            metric.merge(other)
    return metrics, sum(count for count, _, _ in parts)


def _outputs(
    task: Task,
    batches: Iterator[tuple[Any, list[int]]],
    placement: Placement,
    folded: AbstractContextManager[Any],
    store: Store | None,
) -> Iterator[tuple[Any, list[int], Any]]:
    def run(method: Callable[[Any], Any], batch: Any) -> Any:
        with placement.scoring_autocast(), untuned(task), folded:
            return method(batch)

    first, batches = peek(batches)
    if store and stored_rows.suits(task, first) and stored_rows.head_gives_the_outputs(task, first):
        stored = stored_rows.StoredRows(task, store, partial(run, task.head_inputs), first)
        for batch, indexes, rows in stored.over(batches):
            yield batch, indexes, stored_rows.through_head(task, rows)
        return
    for batch, indexes in batches:
        seed_globals(derive_seed(task.options.seed, "evaluate", indexes[0]), placement.device)
        yield batch, indexes, run(task.evaluate, batch)


@torch.no_grad()
def make_samples(
    task: Task, data: Prepared, placement: Placement, indexes: Sequence[int] = ()
) -> Mapping[str, Any]:
    """`Task.samples` of one batch, by default spread evenly over the data. Leaves the task in eval mode."""
    task.eval()
    seed, count = task.options.seed, min(_SAMPLES_SHOWN, task.options.inference_batch_size, len(data))
    indexes = indexes or [len(data) * number // count for number in range(count)]
    for batch, _ in read_in_order(data, indexes, len(indexes), task.collate, placement, seed):
        seed_globals(seed, placement.device)
        with placement.scoring_autocast(), untuned(task):
            return task.samples(batch)
    return {}


@contextmanager
def calibrated(task: Task, calibration: Mapping[str, Any]) -> Iterator[None]:
    """The task as its model file would give it."""
    facts = task.facts
    task.facts = facts | {"calibration": calibration} if calibration else facts
    try:
        yield
    finally:
        task.facts = facts
