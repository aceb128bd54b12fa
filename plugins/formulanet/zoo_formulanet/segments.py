"""Sums, maxima and BatchNorm over the rows of each graph, for all graphs at once."""

from typing import Any, NamedTuple

import torch
from torch import Tensor, nn

_EPS = 1e-5


def add_at(rows: Tensor, places: Tensor, count: int) -> Tensor:
    """(count, width): for each place, the sum of its rows."""
    # Not `index_add`, whose ONNX operator may lose additions to one place when it runs on several threads.
    return rows.new_zeros(count, rows.shape[1]).scatter_add_(0, places[:, None].expand_as(rows), rows)


class Segments(NamedTuple):
    """Rows that each have an owner. An owner may have none."""

    owners: Tensor  # (rows,)
    shares: Tensor  # (owners, 1): one over the number of its rows

    @classmethod
    def of(cls, owners: Tensor, count: int) -> "Segments":
        return cls(owners, 1 / add_at(torch.ones_like(owners)[:, None], owners, count).clamp(min=1))

    def sum(self, rows: Tensor) -> Tensor:
        return add_at(rows, self.owners, self.shares.shape[0])

    def max(self, rows: Tensor) -> Tensor:
        """Of rows that are not negative."""
        zeros = rows.new_zeros(self.shares.shape[0], rows.shape[1])
        return zeros.scatter_reduce(0, self.owners[:, None].expand_as(rows), rows, "amax")

    def spread(self, values: Tensor) -> Tensor:
        """For each row, its owner's values, in a new tensor."""
        return values.index_select(0, self.owners)


class _NormRelu(torch.autograd.Function):
    """Written out, it keeps two tensors of the rows' size where autograd keeps three, and makes far fewer."""

    @staticmethod
    def forward(context: Any, rows: Tensor, weight: Tensor, bias: Tensor, *columns: Tensor) -> Tensor:
        graphs = Segments(*columns)
        normal = graphs.spread(graphs.sum(rows) * -graphs.shares).add_(rows)
        variance = graphs.sum(normal * normal) * graphs.shares
        scale = torch.where(graphs.shares > 0, (variance + _EPS).rsqrt(), 1)
        out = torch.addcmul(bias, normal.mul_(graphs.spread(scale)), weight).relu_()
        context.save_for_backward(normal, out, scale * weight, *columns)
        return out

    @staticmethod
    def backward(context: Any, gradient: Tensor) -> tuple[Tensor | None, ...]:
        normal, out, gain, *columns = context.saved_tensors
        graphs = Segments(*columns)
        passed = torch.ops.aten.threshold_backward(gradient, out, 0)
        by_bias, by_weight = graphs.sum(passed), graphs.sum(passed * normal)
        passed.sub_(graphs.spread(by_bias * graphs.shares))
        passed.addcmul_(normal, graphs.spread(by_weight * graphs.shares), value=-1)
        return passed.mul_(graphs.spread(gain)), by_weight.sum(0), by_bias.sum(0), None, None


class GraphNorm(nn.Module):
    """BatchNorm with the statistics of each row's own graph, in eval mode too, and then ReLU."""

    def __init__(self, width: int) -> None:
        super().__init__()
        self.weight = nn.Parameter(torch.ones(width))
        self.bias = nn.Parameter(torch.zeros(width))

    def forward(self, rows: Tensor, graphs: Segments) -> Tensor:
        # Long sums need more than half precision.
        rows, shares = rows.to(self.weight.dtype), graphs.shares.to(self.weight.dtype)
        # A graph's only row would be erased as its own mean. A share of 0 leaves it as it is.
        shares = shares * (shares < 1)
        return _NormRelu.apply(rows, self.weight, self.bias, graphs.owners, shares)
