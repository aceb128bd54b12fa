"""Running a task on some of its training data, outside the loop and with no lasting effect."""

import copy
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from zoo_trainer.batching.batches import Prepared, read_in_order
from zoo_trainer.contract.split import Split
from zoo_trainer.contract.task import Task, overrides
from zoo_trainer.errors import ZooError
from zoo_trainer.hardware.devices import Placement
from zoo_trainer.hardware.seeding import derive_seed, seed_globals
from zoo_trainer.loop.state import read_state, write_state

_FEW = 2  # the fewest samples that a BatchNorm trains on


def drawn_batches(
    task: Task, split: Split, placement: Placement, samples: int, size: int, training: bool
) -> Iterator[Any]:
    """Batches of a draw from the split, the same for every task. Unreadable samples are left out."""
    seed = derive_seed(0, "slim")
    indexes = np.random.default_rng(seed).permutation(len(split.samples))[:samples]
    data, bad = Prepared(split, task.transform(training=training)), dict[str, str]()
    for batch, _ in read_in_order(data, indexes, size, task.collate, placement, seed, bad):
        yield batch
    if len(bad) == len(indexes):
        raise ZooError(f"None of {len(bad):,} samples can be read: {next(iter(bad.values()))}")


def inference_of(task: Task) -> Callable[[Any], Any]:
    """What runs the trained model on a batch. A generator of images from noise may have only `samples`."""
    return task.evaluate if overrides(task, "predict") or overrides(task, "evaluate") else task.samples


def first_line(error: Exception) -> str:
    return str(error).strip().partition("\n")[0][:200].rstrip(".") or type(error).__name__


class DryRun:
    def __init__(self, task: Task, train: Split, placement: Placement) -> None:
        self.task, self._train, self._placement = task, train, placement
        for module in (task, *task.criterion.values(), *task.helper.values()):
            if isinstance(module, nn.Module):
                placement.place(module)
        self.batch = next(self.batches(32, _FEW))
        self.plain_batch = self.plain_batch_of(task)

    def batches(self, samples: int, size: int) -> Iterator[Any]:
        return drawn_batches(self.task, self._train, self._placement, samples, size, training=True)

    def plain_batch_of(self, task: Task) -> Any:
        return next(drawn_batches(task, self._train, self._placement, 32, _FEW, training=False))

    @contextmanager
    def step(self, batch: Any) -> Iterator[list[Tensor]]:
        """The weighted loss terms of a training step, with their graphs. Each call draws alike."""
        task, stage = self.task, self.task.progress.stage
        state = copy.deepcopy(read_state(task, [*task.shared_state, *task.rank_state]))
        buffers = [(buffer, buffer.clone()) for buffer in task.buffers()]
        frozen = [p for p in task.parameters() if p.is_floating_point() and not p.requires_grad]
        # Containers may compute their losses only in training mode. Norms and dropout are the leaves.
        for module in task.modules():
            module.training = any(module.children()) or isinstance(module, nn.RNNBase)
        for parameter in frozen:
            parameter.requires_grad_(True)
        # An activation that overwrites a view hides the layer before it from the trace.
        in_place = [vars(module) for module in task.modules() if vars(module).get("inplace") is True]
        for attributes in in_place:
            attributes["inplace"] = False
        task.progress.stage = task.stages()[0].name
        seed_globals(task.options.seed, self._placement.device)
        try:
            with torch.enable_grad():
                yield [
                    term * task.weight_of(name)
                    for update in task.step(batch)
                    for name, term in update.terms.items()
                    if term.requires_grad
                ]
        finally:
            task.progress.stage = stage
            write_state(task, state)
            for attributes in in_place:
                attributes["inplace"] = True
            for buffer, value in buffers:
                buffer.detach().copy_(value)
            for parameter in frozen:
                parameter.requires_grad_(False)

    @torch.no_grad()
    def infer(self) -> Any:
        return inference_of(self.task.eval())(self.plain_batch)
