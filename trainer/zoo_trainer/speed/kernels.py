"""Faster kernels for a run: cuDNN's autotuning, and torch.compile."""

from collections.abc import Generator, Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext
from typing import Any

import torch
from torch import nn

from zoo_trainer.batching.batches import LoadedBatch
from zoo_trainer.contract.task import Task
from zoo_trainer.hardware.devices import Placement, map_tensors
from zoo_trainer.speed.wide_convolutions import quicker_weight_gradients

_SHAPES_WORTH_TUNING = 4


def autotuned(stream: Iterator[LoadedBatch]) -> Generator[LoadedBatch, None, None]:
    """Has cuDNN time its kernels for these batches, until their shapes turn out to keep changing."""
    before, seen = torch.backends.cudnn.benchmark, set[Any]()
    try:
        for micro_batch in stream:
            if len(seen) <= _SHAPES_WORTH_TUNING:
                shapes: list[Any] = []
                map_tensors(micro_batch.batch, shapes.append)  # type: ignore[arg-type]
                # Lists of boxes and labels vary too, but no convolution sees them.
                seen.add(tuple(tensor.shape for tensor in shapes if tensor.ndim > 2))
                torch.backends.cudnn.benchmark = len(seen) <= _SHAPES_WORTH_TUNING
            yield micro_batch
    finally:
        torch.backends.cudnn.benchmark = before


def tuned(task: Task, placement: Placement) -> AbstractContextManager[None]:
    if task.options.compile:
        return _compiled(task)
    return quicker_weight_gradients(task) if placement.device.type == "cpu" else nullcontext()


@contextmanager
def _compiled(task: Task) -> Iterator[None]:
    """Compiles the task's nets in place, so that their tensors keep their names, and undoes it after."""
    nets = [net for part in (*task.children(), *task.helper.values()) for net in _callable_parts(part)]
    nets = [net for net in nets if net._compiled_call_impl is None]
    for net in nets:
        net.compile()
    try:
        yield
    finally:
        for net in nets:
            net._compiled_call_impl = None


@contextmanager
def untuned(task: Task) -> Iterator[None]:
    """For validation, each of whose other shapes would be tuned and compiled anew, for a pass or two."""
    tuning, torch.backends.cudnn.benchmark = torch.backends.cudnn.benchmark, False
    try:
        with torch.compiler.set_stance("force_eager") if task.options.compile else nullcontext():
            yield
    finally:
        torch.backends.cudnn.benchmark = tuning


def _callable_parts(module: nn.Module) -> Iterator[nn.Module]:
    if type(module).forward is not nn.Module.forward:
        yield module
    else:  # a list or a dict of nets
        for child in module.children():
            yield from _callable_parts(child)
