"""One pass over every sample, which notes its classes, a digest of its contents, or why it cannot be read."""

import dataclasses
import hashlib
import os
from collections import Counter
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, field
from typing import Any

import msgspec
import numpy as np
import torch
from PIL import Image

from zoo_trainer.batching.batches import Prepared, read_in_order
from zoo_trainer.contract.split import Split
from zoo_trainer.contract.task import Task
from zoo_trainer.errors import ZooError
from zoo_trainer.hardware.devices import Placement, usable_cores

_BATCH = 16
_SAMPLES_PER_WORKER = 500  # fewer do not pay for starting a process
_MOST_WORKERS = 16


@dataclass
class SplitScan:
    """What was found in one split. Keys are the samples' indexes."""

    classes: dict[str, int] = field(default_factory=dict)
    errors: dict[int, str] = field(default_factory=dict)
    digests: dict[int, bytes] = field(default_factory=dict)


def read_everything(
    task: Task, splits: Mapping[str, Split], progress: Callable[[int, int], None]
) -> dict[str, SplitScan]:
    total, done, scans = sum(len(split.samples) for split in splits.values()), 0, {}
    classes = task.facts.get("classes", [])
    for name, split in splits.items():
        indexes, counts, scan = range(len(split.samples)), Counter[int](), SplitScan()
        inspected = Prepared(Split(indexes), _Inspector(split, task.transform(training=name == "train")))
        placement = _placement(task.options, len(indexes))
        for findings, read in read_in_order(inspected, indexes, _BATCH, list, placement, task.options.seed):
            for index, (error, labels, digest) in zip(read, findings, strict=True):
                counts.update(labels)
                if error:
                    scan.errors[index] = error
                elif digest:
                    scan.digests[index] = digest
            done += len(read)
            progress(done, total)
        if counts:
            scan.classes = {label: counts[index] for index, label in enumerate(classes)}
        scans[name] = scan
    return scans


def _placement(options: Any, samples: int) -> Placement:
    """No net runs, so every core may read."""
    workers = options.workers
    if workers == "auto":
        workers = min(usable_cores(), samples // _SAMPLES_PER_WORKER, _MOST_WORKERS)
        workers = workers if workers > 1 else 0
    return Placement(msgspec.structs.replace(options, device="cpu", workers=workers))


@dataclass
class _Inspector:
    """Runs in loader processes. Any failure is a finding, since training would meet it too."""

    split: Split
    transform: Callable[[Any], Any]

    def __call__(self, index: int) -> tuple[str, list[int], bytes]:
        try:
            sample = self.split.samples[index]
            labels, digest = self._labels(index, sample), _digest(sample)
            self.transform(sample)
        except Exception as error:
            return str(error) if isinstance(error, ZooError) else f"{type(error).__name__}: {error}", [], b""
        return "", labels, digest

    def _labels(self, index: int, sample: Any) -> list[int]:
        """The sample's `labels`, as a detector's has, the list that ends a pair, or the split's own."""
        candidates = (
            sample.get("labels") if isinstance(sample, Mapping) else getattr(sample, "labels", None),
            sample[-1] if isinstance(sample, tuple) and isinstance(sample[-1], list) else None,
            None if self.split.labels is None else self.split.labels[index],
        )
        for candidate in candidates:
            values = candidate.tolist() if hasattr(candidate, "tolist") else candidate  # type: ignore[union-attr]
            values = values if isinstance(values, list | tuple) else [values]
            if all(isinstance(value, int) for value in values):
                return list(values)
        return []


def _digest(sample: Any) -> bytes:
    """Empty for a sample with a part whose contents cannot be seen."""
    digest = hashlib.blake2b(digest_size=12)
    try:
        for part in _parts(sample):
            digest.update(len(part).to_bytes(8) + part)
    except TypeError:
        return b""
    return digest.digest()


def _parts(value: Any) -> Iterator[bytes]:
    if isinstance(value, torch.Tensor):
        value = value.detach().numpy()
    if isinstance(value, np.ndarray | np.generic | Image.Image):
        yield from (repr(value.size).encode(), value.tobytes())
    elif isinstance(value, bytes):
        yield value
    elif value is None or isinstance(value, str | int | float | os.PathLike):
        yield ascii(value).encode()
    elif isinstance(value, Mapping):
        yield from _parts(list(value.items()))
    elif isinstance(value, list | tuple):
        for item in value:
            yield from _parts(item)
    elif dataclasses.is_dataclass(value):
        # A name says where a sample came from, not what it holds.
        yield from _parts(
            [getattr(value, part.name) for part in dataclasses.fields(value) if part.name != "name"]
        )
    else:
        raise TypeError(type(value))
