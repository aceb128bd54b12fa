"""Reading samples into batches, in this process or in loader processes."""

import itertools
import math
from collections.abc import Callable, Generator, Iterable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
import torch
from torch.utils.data import Dataset

from zoo_trainer.batching.bad_samples import BadSamples
from zoo_trainer.batching.loaders import loading
from zoo_trainer.batching.sampler import Sampler, as_array
from zoo_trainer.contract.split import Split
from zoo_trainer.errors import SampleError, ZooError
from zoo_trainer.hardware.devices import Placement, map_tensors
from zoo_trainer.hardware.seeding import SampleSeeder, derive_seed
from zoo_trainer.timeline import Timeline


class Prepared:
    """A split, with the transform that makes its raw samples ready to collate."""

    def __init__(self, split: Split, transform: Callable[[Any], Any]) -> None:
        self.split = split
        self._transform = transform
        self.seeder = SampleSeeder()

    def __len__(self) -> int:
        return len(self.split.samples)

    @property
    def labels(self) -> np.ndarray | None:
        return None if self.split.labels is None else as_array(self.split.labels)

    def read(self, index: int, seed: int) -> Any:
        self.seeder.seed(seed)
        try:
            return self._transform(self.split.samples[index])
        except OSError as error:  # what a plain torch Dataset raises for a damaged or missing file
            raise SampleError(f"{type(error).__name__}: {error}") from error


@dataclass
class BatchRequest:
    """What to read for one batch."""

    indexes: Sequence[int]
    seeds: Sequence[int]
    share: float = 1.0  # of the step's samples
    step_samples: int = 0


@dataclass
class LoadedBatch:
    """What was read for a `BatchRequest`."""

    request: BatchRequest
    batch: Any = None
    indexes: list[int] = field(default_factory=list)
    bad: dict[str, str] = field(default_factory=dict)  # causes, by sample name
    singles: list[tuple[str, Any]] = field(default_factory=list)  # (name, a batch of that sample alone)
    error: ZooError | None = None  # passed as a value, since a loader would bury it in a traceback

    def pin_memory(self) -> "LoadedBatch":
        return replace(self, batch=map_tensors(self.batch, torch.Tensor.pin_memory))


class _Reader(Dataset[LoadedBatch]):
    def __init__(
        self, data: Prepared, collate: Callable[[list[Any]], Any], attempts: int, singles: bool = False
    ) -> None:
        """With more than one attempt, the next readable sample stands in for a bad one."""
        self._data = data
        self._collate = collate
        self._singles = singles
        self._count = len(data)
        self._attempts = min(attempts, len(data))

    def __getitem__(self, request: BatchRequest) -> LoadedBatch:
        return self._data.seeder.read_batch(lambda: self._read(request))

    def _read(self, request: BatchRequest) -> LoadedBatch:
        loaded, samples = LoadedBatch(request), []
        try:
            for wanted, seed in zip(request.indexes, request.seeds, strict=True):
                for attempt in range(self._attempts):
                    index = (wanted + attempt) % self._count
                    try:
                        samples.append(self._data.read(index, seed))
                    except SampleError as error:
                        loaded.bad[self._data.split.name_of(index)] = str(error)
                    else:
                        loaded.indexes.append(index)
                        break
            loaded.batch = self._collate(samples) if samples else None
            for index, sample in zip(loaded.indexes, samples, strict=True) if self._singles else ():
                loaded.singles.append((self._data.split.name_of(index), self._collate([sample])))
        except ZooError as error:
            loaded.error = ZooError(str(error))
        return loaded


def _read(
    reader: _Reader, requests: Iterable[BatchRequest], workers: int, placement: Placement
) -> Generator[LoadedBatch, None, None]:
    with loading(reader, requests, workers, pin=placement.device.type == "cuda") as stream:
        for loaded in stream:
            if loaded.error:
                raise loaded.error
            loaded.batch = placement.move(loaded.batch)
            yield loaded


def read_in_order(
    data: Prepared,
    indexes: Iterable[int],
    batch_size: int,
    collate: Callable[[list[Any]], Any],
    placement: Placement,
    seed: int,
    bad: dict[str, str] | None = None,
) -> Iterator[tuple[Any, list[int]]]:
    """Each batch on the device, with the indexes that it holds. Bad samples go to `bad` instead."""
    wanted = [int(index) for index in indexes]
    batches = (wanted[start : start + batch_size] for start in range(0, len(wanted), batch_size))
    requests = (
        BatchRequest(batch, [derive_seed(seed, "plain", index) for index in batch]) for batch in batches
    )
    workers = min(placement.workers, math.ceil(len(wanted) / batch_size) // 2)
    for loaded in _read(_Reader(data, collate, attempts=1), requests, workers, placement):
        if bad is not None:
            bad.update(loaded.bad)
        if loaded.indexes:
            yield loaded.batch, loaded.indexes


def peek(batches: Iterator[tuple[Any, list[int]]]) -> tuple[Any, Iterator[tuple[Any, list[int]]]]:
    """The first batch of `read_in_order` or None, and all of them."""
    first = list(itertools.islice(batches, 1))
    return first[0][0] if first else None, itertools.chain(first, batches)


def training_requests(
    sampler: Sampler, timeline: Timeline, seed: int, start: int, mine: range, parts: int
) -> Iterator[BatchRequest]:
    """From step `start` on, each batch cut into `parts` micro-batches, of which this rank reads `mine`."""
    step = start
    while step < timeline.total_steps:
        epoch, offset = timeline.locate(step)
        for batch in sampler.batches(epoch)[offset : offset + timeline.total_steps - step]:
            indexes, first_seed = batch.tolist(), derive_seed(seed, "sample", epoch, offset)
            for part in mine:
                begin, end = (len(indexes) * edge // parts for edge in (part, part + 1))
                # Every rank must join every backward pass, so an empty part borrows a sample that weighs 0.
                slots = range(begin, max(end, begin + 1))
                seeds = [first_seed + slot * 0x9E3779B1 for slot in slots]
                yield BatchRequest(
                    [indexes[slot] for slot in slots], seeds, (end - begin) / len(batch), len(batch)
                )
            step, offset = step + 1, offset + 1


def read_for_training(
    data: Prepared,
    requests: Iterable[BatchRequest],
    collate: Callable[[list[Any]], Any],
    placement: Placement,
    bad: BadSamples,
    singles: bool = False,
) -> Generator[LoadedBatch, None, None]:
    reader = _Reader(data, collate, bad.limit + 1, singles)
    for loaded in _read(reader, requests, placement.workers, placement):
        if len(loaded.indexes) < len(loaded.request.indexes):
            bad.add(loaded.bad)
        yield loaded
