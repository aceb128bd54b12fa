"""Averaging gradients over ranks, with stock DistributedDataParallel."""

import warnings
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, nullcontext

import torch
from torch import Tensor, nn
from torch.nn.parallel import DistributedDataParallel


class _Anchor(nn.Module):
    def __init__(self, parameters: Sequence[nn.Parameter]) -> None:
        super().__init__()
        # Makes a rank join the exchange even if its loss reaches no other parameter.
        self.used = nn.Parameter(torch.zeros((), device=parameters[0].device))
        # Without one, DDP warns that looking for unused parameters is needless. With one, it waits for a GPU.
        if not parameters[0].is_cuda:
            self.unused = nn.Parameter(torch.zeros((), device=parameters[0].device))
        self.held = nn.ParameterList(parameters)

    def forward(self, loss: Tensor) -> Tensor:
        return loss + 0 * self.used


class Exchange:
    """For the parameters of one Update.

    Two chained wrappers would not do for an Update of two optimizers: where ranks use different parameters,
    the wrappers send their buckets in different orders.
    """

    def __init__(self, parameters: Sequence[nn.Parameter]) -> None:
        self._anchor = _Anchor(parameters)
        # The weights agree already, and copying them now would spoil the graph that waits for backward.
        self._wrapper = DistributedDataParallel(self._anchor, init_sync=False, find_unused_parameters=True)
        self.extra_inputs = [self._anchor.used]

    @contextmanager
    def through(self, loss: Tensor, sync: bool) -> Iterator[Tensor]:
        """The loss to call backward on, inside the block."""
        with nullcontext() if sync else self._wrapper.no_sync(), warnings.catch_warnings():
            warnings.filterwarnings("ignore", "Grad strides do not match")  # of 1x1 kernels, where both agree
            yield self._wrapper(loss)
        self._anchor.used.grad = None
