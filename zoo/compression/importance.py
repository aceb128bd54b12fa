"""Which channels matter least, and how the others can stand in for them.

This is Optimal Brain Surgeon (Hassibi and Stork, 1993) for whole channels. A channel is cheap to lose if the
layers that read it can regress it on the rest, or if the loss hardly feels what they make of it.
"""

import math
from collections.abc import Iterable, Sequence
from contextlib import ExitStack
from typing import Any

import torch
from torch import Tensor, nn

from zoo.compression.coupling import Group
from zoo.compression.dry_run import DryRun
from zoo.models.widths import blocks_of, sides, weight_dim

_SAMPLES = 256
_BATCH = 8
_WIDEST = 4096  # of inputs whose correlations are kept
_POSITIONS = 8192  # of one pass, that count
_DAMPING = 1e-3
_LANES = 8  # widths that are multiples of this run fastest


def channel_dim(layer: Any) -> int:
    return -1 if isinstance(layer, nn.Linear) else -1 - len(layer.kernel_size)


class Evidence:
    """What a layer reads, and how much the loss depends on each of its outputs."""

    def __init__(self, layer: Any) -> None:
        self.layer = layer
        inputs, outputs = sides(layer)["in"], sides(layer)["out"]
        self.correlated = inputs <= _WIDEST and blocks_of(layer) == 1
        self.moments = torch.zeros((inputs, inputs) if self.correlated else inputs, dtype=torch.float64)
        self.sensitivity = torch.zeros(outputs, dtype=torch.float64)
        self.rows = 0

    def _rows(self, values: Tensor) -> Tensor:
        return values.detach().movedim(channel_dim(self.layer), -1).unsqueeze(0).flatten(0, -2).float()

    def watch(self, _: Any, inputs: tuple[Tensor, ...], output: Tensor) -> None:
        rows = self._rows(inputs[0])
        if len(rows) > _POSITIONS:
            rows = rows[torch.randperm(len(rows), generator=torch.Generator().manual_seed(0))[:_POSITIONS]]
        self.moments += (rows.T @ rows if self.correlated else rows.square().sum(0)).cpu()
        self.rows += len(rows)
        if output.requires_grad:
            output.register_hook(self._feel)

    def _feel(self, gradient: Tensor | None) -> None:
        if gradient is not None:
            self.sensitivity += self._rows(gradient).square().sum(0).cpu()

    def damped(self, indexes: Sequence[int]) -> Tensor:
        moments = self.moments[indexes][:, indexes] / max(self.rows, 1)
        # Few rows for many inputs would fit noise.
        damping = _DAMPING + 0.1 * len(indexes) / max(self.rows, 1)
        energy = moments.diagonal()
        return moments + torch.diag(damping * energy + 1e-6 * energy.mean() + 1e-20)

    def felt_weights(self) -> Tensor:
        """(inputs, all else), with each output scaled by its sensitivity."""
        weight, blocks = self.layer.weight.detach().cpu().float(), blocks_of(self.layer)
        scale = (self.sensitivity + 0.01 * self.sensitivity.mean() + 1e-20).sqrt().float()
        if weight_dim(self.layer, "in") == 0:
            weight = torch.cat([part.transpose(0, 1) for part in weight.chunk(blocks)])
        weight = weight * scale.view(-1, *[1] * (weight.ndim - 1))
        return torch.cat([part.transpose(0, 1).flatten(1) for part in weight.chunk(blocks)])

    def plain_costs(self) -> Tensor:
        """Of losing each input with nothing in its place."""
        energy = self.moments.diagonal() if self.correlated else self.moments
        return self.felt_weights().square().sum(1) * energy / max(self.rows, 1)

    @torch.no_grad()
    def compensate(self, kept: Sequence[int]) -> None:
        """Move the weights of the other inputs onto those that best predict them."""
        if not self.correlated or not self.rows:
            return
        lost = sorted(set(range(len(self.moments))) - set(kept))
        shares = torch.linalg.solve(self.damped(kept), self.moments[kept][:, lost] / self.rows)
        weight = self.layer.weight.movedim(weight_dim(self.layer, "in"), -1)
        weight[..., kept] += weight[..., lost] @ shares.T.float().to(weight)


def gather_evidence(dry_run: DryRun, layers: Iterable[Any]) -> dict[Any, Evidence]:
    evidence = {layer: Evidence(layer) for layer in layers}
    options = dry_run.task.options
    size = min(_BATCH, max(options.batch_size // options.accumulate, 1))
    with ExitStack() as held:
        for layer, found in evidence.items():
            held.enter_context(layer.register_forward_hook(found.watch))
        for batch in dry_run.batches(min(_SAMPLES, 32 * size), size):
            with dry_run.step(batch) as terms:
                if terms:
                    torch.autograd.grad(terms, [layer.weight for layer in evidence], allow_unused=True)
    return evidence


def channels_to_lose(group: Group, share: float) -> int:
    """A share of each block, rounded so that the width left is a fast one where that changes little."""
    if group.width % group.blocks:
        return 0
    unit = math.lcm(group.blocks, _LANES)
    unit = unit if group.width % unit == 0 and group.width * min(share, 1 - share) >= unit else group.blocks
    fewest = 2  # a layer of one channel would pass for another kind
    if any(_is_strided_shortcut(reader.layer) for reader in group.readers):
        fewest = 16  # on a CPU, torch 2.14 crashes in its backward pass if the inputs fill no vector register
    fewest = min(group.width, fewest * group.blocks)
    return group.width - max(round(group.width * (1 - share) / unit) * unit, fewest)


def _is_strided_shortcut(layer: Any) -> bool:
    return isinstance(layer, nn.Conv2d) and layer.kernel_size == (1, 1) and layer.stride != (1, 1)


def least_needed(group: Group, count: int, evidence: dict[Any, Evidence]) -> set[int]:
    fixed = torch.zeros(group.width, dtype=torch.float64)
    surgeons = []
    for reader in group.readers:
        found = evidence[reader.layer]
        if found.correlated and sorted(reader.channels) == list(range(group.width)):
            indexes = [index for _, index in sorted(zip(reader.channels, reader.indexes, strict=True))]
            weights = found.felt_weights()[indexes]
            surgeons.append((torch.linalg.inv(found.damped(indexes)), (weights @ weights.T).double()))
        else:
            fixed.index_add_(0, torch.tensor(reader.channels), found.plain_costs()[reader.indexes])
    lost: set[int] = set()
    block = group.width // group.blocks
    left = torch.full((group.blocks,), count // group.blocks)
    is_open = torch.ones(group.width, dtype=torch.bool)
    for _ in range(count):
        costs = fixed + sum(products.diagonal() / inverse.diagonal() for inverse, products in surgeons)
        candidates = (is_open & (left > 0).repeat_interleave(block)).nonzero()[:, 0]
        channel = int(candidates[costs[candidates].argmin()])
        lost.add(channel)
        is_open[channel] = False
        left[channel // block] -= 1
        for inverse, products in surgeons:
            _eliminate(channel, inverse, products)
    return lost


def _eliminate(channel: int, inverse: Tensor, products: Tensor) -> None:
    """Update the inputs' inverse moments and the weights' products, as if the channel were compensated."""
    column = inverse[channel].clone()
    shares = column / column[channel]
    half = products[channel] - products[channel, channel] / 2 * shares
    products.addmm_(torch.stack([shares, half], 1), torch.stack([half, shares]), alpha=-1)
    inverse.addr_(shares, column, alpha=-1)
