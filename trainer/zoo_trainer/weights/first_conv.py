"""Adapting the convolution that reads the input to another number of channels."""

import torch
from torch import Tensor


def differs_in_channels(old: Tensor, new: Tensor) -> bool:
    return old.ndim == new.ndim >= 3 and old.shape[0] == new.shape[0] and old.shape[2:] == new.shape[2:]


def adapt_channels(weight: Tensor, channels: int) -> Tensor:
    """Sum the filters into fewer channels, or share them among more. A grey input responds as before."""
    weight, had = weight.float(), weight.shape[1]
    if channels < had:
        return torch.stack([weight[:, channel::channels].sum(1) for channel in range(channels)], dim=1)
    origins = [channel % had for channel in range(channels)]
    return torch.stack([weight[:, origin] / origins.count(origin) for origin in origins], dim=1)
