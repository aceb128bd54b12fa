"""The head's inputs for samples that have one row each, computed only where no run has stored them."""

from collections.abc import Callable, Iterable, Iterator
from typing import Any

import torch
from torch import Tensor
from torch.nn import functional as F

from zoo_trainer.contract.task import Task
from zoo_trainer.scoring.head_layer import has_one_row_a_sample, head_name
from zoo_trainer.speed.stored_outputs import Store, StoredOutputs, digest, worth_storing

Batches = Iterable[tuple[Any, list[int]]]  # with their samples' indexes
HeadInputs = Callable[[Any], tuple[Tensor, ...]]

_LEAST_GROUP = 8
_MOST_WAITING = 8  # batches


def suits(task: Task, batch: Any) -> bool:
    """Whether a batch is inputs and the head's targets. Not on a GPU, which is quicker than a look-up."""
    is_pair = isinstance(batch, tuple | list) and len(batch) == 2 and isinstance(batch[1], Tensor)
    if not (is_pair and worth_storing(task, batch[0]) and has_one_row_a_sample(task)):
        return False
    _, targets, *places = task.head_inputs([part[:1] for part in batch])
    return not places and torch.equal(targets, batch[1][:1])


def through_head(task: Task, rows: Tensor) -> Any:
    head: Any = task.get_submodule(head_name(task))
    return task.head_outputs(F.linear(rows.float(), head.weight.flatten(1), head.bias))


def head_gives_the_outputs(task: Task, batch: Any) -> bool:
    """Whether `evaluate` does nothing more with the rows, such as averaging the scores of a video's views."""
    few = [part[:1] for part in batch]
    real, short = task.evaluate(few), through_head(task, task.head_inputs(few)[0])
    is_alike = isinstance(real, Tensor) and isinstance(short, Tensor) and real.shape == short.shape
    return is_alike and torch.allclose(real, short, rtol=1e-5, atol=1e-5)


class StoredRows:
    """For one pass, over batches that `suits` accepts."""

    def __init__(self, task: Task, store: Store, head_inputs: HeadInputs, first: Any) -> None:
        self._head_inputs, self._shape = head_inputs, first[0].shape[1:]
        # The net always gets this many, so that a sample is rounded in the same way whatever else is stored.
        self._group = min(max(_LEAST_GROUP, torch.get_num_threads()), task.options.batch_size)
        self._target = first[1][:1].clone()
        head = f"{head_name(task)}."
        below = [each for name, each in task.state_dict().items() if not name.startswith(head)]
        weights = [*(each for each in below if isinstance(each, Tensor)), torch.tensor(self._group)]
        self._outputs = StoredOutputs(store, weights, self._compute, first[0])

    def over(self, batches: Batches) -> Iterator[tuple[Any, list[int], Tensor]]:
        """Each batch with its rows, in order. A batch waits until its missing samples fill a group."""
        waiting: list[tuple[Any, list[int], list[bytes]]] = []
        rows: dict[bytes, Tensor] = {}
        missing: dict[bytes, Tensor] = {}

        def release(whole_groups: bool) -> Iterator[tuple[Any, list[int], Tensor]]:
            while len(missing) >= (self._group if whole_groups else 1):
                keys = list(missing)[: self._group]
                samples = [missing.pop(key) for key in keys]
                found = self._compute(torch.stack(samples + samples[:1] * (self._group - len(keys))))
                for key, row in zip(keys, found, strict=False):
                    rows[key] = row
                    self._outputs.store(key, row)
            while waiting and all(key in rows for key in waiting[0][2]):
                batch, indexes, keys = waiting.pop(0)
                yield batch, indexes, torch.stack([rows[key] for key in keys])
            for key in rows.keys() - {key for *_, keys in waiting for key in keys}:
                del rows[key]

        for batch, indexes in batches:
            if batch[0].shape[1:] != self._shape:
                yield from release(whole_groups=False)
                yield batch, indexes, self._head_inputs(batch)[0]
                continue
            waiting.append((batch, indexes, [digest(sample) for sample in batch[0]]))
            for key, sample in zip(waiting[-1][2], batch[0], strict=True):
                if (row := self._outputs.load(key)) is not None:
                    rows[key] = row
                else:
                    missing[key] = sample
            yield from release(whole_groups=len(waiting) < _MOST_WAITING)
        yield from release(whole_groups=False)

    def _compute(self, inputs: Tensor) -> Tensor:
        return self._head_inputs((inputs, self._target.expand(len(inputs), *self._target.shape[1:])))[0]
