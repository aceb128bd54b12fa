"""Kinds of layer whose common base class torch keeps private, and passes that leave a net as it was."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from torch import nn

CONVOLUTIONS = (nn.Conv1d, nn.Conv2d, nn.Conv3d, nn.ConvTranspose1d, nn.ConvTranspose2d, nn.ConvTranspose3d)
BATCH_NORMS = (nn.BatchNorm1d, nn.BatchNorm2d, nn.BatchNorm3d, nn.SyncBatchNorm)
INSTANCE_NORMS = (nn.InstanceNorm1d, nn.InstanceNorm2d, nn.InstanceNorm3d)


def is_batch_norm(layer: nn.Module) -> bool:
    """Lazy ones too, and those of other libraries."""
    return hasattr(layer, "track_running_stats") and not isinstance(layer, INSTANCE_NORMS)


@contextmanager
def statistics_kept(net: nn.Module) -> Iterator[None]:
    """For a pass in training mode that must leave no trace in BatchNorm."""
    norms: list[Any] = list(filter(is_batch_norm, net.modules()))
    before = [(norm.momentum, norm.num_batches_tracked) for norm in norms]
    for norm in norms:
        norm.momentum, norm.num_batches_tracked = 0.0, None
    try:
        yield
    finally:
        for norm, (momentum, count) in zip(norms, before, strict=True):
            norm.momentum, norm.num_batches_tracked = momentum, count


@contextmanager
def evaluating(net: nn.Module) -> Iterator[None]:
    """Eval mode for a while. Each module gets its own mode back, as frozen norms need."""
    modes = {module: module.training for module in net.modules()}
    net.eval()
    try:
        yield
    finally:
        for module, training in modes.items():
            module.training = training
