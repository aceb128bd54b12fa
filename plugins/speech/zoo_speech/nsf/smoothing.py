"""From a value a frame to a value a sample."""

from functools import cache

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional as F


def upsample(frames: Tensor, hop: int, averages: tuple[int, ...]) -> Tensor:
    """(batch, frames, channels) repeated `hop` times, then passed through centred moving averages.

    All of that is linear, so each sample is a fixed blend of a few frames, which is far less work.
    """
    blend = _blend(hop, averages, frames.device).to(frames.dtype)
    reach = blend.shape[1] // 2
    padded = F.pad(frames.mT, (reach, reach), mode="replicate").mT
    return (blend @ padded.unfold(1, 2 * reach + 1, 1).mT).flatten(1, 2)


@cache
def _blend(hop: int, averages: tuple[int, ...], device: torch.device) -> Tensor:
    """(hop, frames): the share of each neighbouring frame in each sample of the middle one."""
    reach = -(-sum(size // 2 for size in averages) // hop)
    responses = np.repeat(np.eye(2 * reach + 1), hop, 1)
    for size in averages:
        responses = np.stack([np.convolve(row, np.full(size, 1 / size), "same") for row in responses])
    return torch.from_numpy(responses[:, reach * hop : (reach + 1) * hop].T.copy()).float().to(device)
