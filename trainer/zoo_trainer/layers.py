"""Kinds of layer whose common base class torch keeps private."""

from torch import nn

CONVOLUTIONS = (nn.Conv1d, nn.Conv2d, nn.Conv3d, nn.ConvTranspose1d, nn.ConvTranspose2d, nn.ConvTranspose3d)
BATCH_NORMS = (nn.BatchNorm1d, nn.BatchNorm2d, nn.BatchNorm3d, nn.SyncBatchNorm)
INSTANCE_NORMS = (nn.InstanceNorm1d, nn.InstanceNorm2d, nn.InstanceNorm3d)


def is_batch_norm(layer: nn.Module) -> bool:
    """Lazy ones too, and those of other libraries."""
    return hasattr(layer, "track_running_stats") and not isinstance(layer, INSTANCE_NORMS)
