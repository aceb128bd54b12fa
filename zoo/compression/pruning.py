"""Removing channels from a task whose weights are loaded.

Each cut is tried: the narrowed net must give what the whole net gives with those channels unread. Across a
layer or group norm it need only run. A cut that fails is left out, and the log names its layer.

Channels stay whole if they reach a recurrent layer, an embedding, tied or weight-normed weights or a bare
parameter. So do a transformer's residual stream and attention, discriminators, and channels whose number is
written into the net's code.
"""

import logging
from collections import defaultdict
from collections.abc import Sequence
from contextlib import ExitStack
from typing import Any

import torch
from torch import Tensor, nn

from zoo.compression.coupling import Group, coupled_groups
from zoo.compression.dry_run import DryRun
from zoo.compression.errors import CannotPrune
from zoo.compression.importance import channel_dim, channels_to_lose, gather_evidence, least_needed
from zoo.models.widths import Kept, blocks_of, narrow, restored, sides, weight_dim
from zoo_trainer.contract.task import Task
from zoo_trainer.errors import listing
from zoo_trainer.hardware import distributed
from zoo_trainer.optimizing.ema import model_part

log = logging.getLogger("zoo")

Cut = tuple[Group, set[int]]  # the channels that a group loses

_TOLERANCE = 0.01


def parameter_count(task: Task) -> int:
    return sum(tensor.numel() for tensor in model_part(task, dict(task.named_parameters())).values())


def prune(dry_run: DryRun, share: float) -> None:
    """Narrow every inner layer that can be by `share`. The model's inputs and outputs stay as they are."""
    groups, before = coupled_groups(dry_run), parameter_count(dry_run.task)
    for group in groups:
        if not group.obstacle and not (group.readers and channels_to_lose(group, share)):
            group.obstacle = f"they are too few to lose {share:.0%}"
    free = [group for group in groups if not group.obstacle]
    if not free:
        raise CannotPrune(_obstacles(groups) or "no convolution or linear layer has channels inside the net")
    log.info("Measuring which channels the model needs least, on training data.")
    evidence = gather_evidence(dry_run, dict.fromkeys(r.layer for group in free for r in group.readers))
    cuts = [(group, least_needed(group, channels_to_lose(group, share), evidence)) for group in free]
    exact = _sound(dry_run, [cut for cut in cuts if not _mixes_channels(cut[0])], exactly=True)
    cuts = _sound(dry_run, [cut for cut in cuts if _mixes_channels(cut[0])], exactly=False) + exact
    if not cuts:
        raise CannotPrune(_obstacles(groups))
    kept = _kept(cuts)
    for (layer, side), channels in kept.items():
        if side == "in":
            evidence[layer].compensate(channels)
    _narrow_all(kept)
    log.info(
        f"Pruned {len(cuts)} of {len(groups)} sets of coupled channels by {share:.0%}: "
        f"{before:,} parameters became {parameter_count(dry_run.task):,}."
    )
    if len(cuts) < len(groups):
        log.info(f"Left whole: {_obstacles(groups)}.")


def _obstacles(groups: Sequence[Group]) -> str:
    names = defaultdict(list)
    for group in groups:
        if group.obstacle:
            names[group.obstacle].append(group.name)
    return "; ".join(f"the channels of {listing(layers, 3)}, as {why}" for why, layers in names.items())


def _mixes_channels(group: Group) -> bool:
    """Such a norm's statistics change when any channel goes."""
    return any(isinstance(member.layer, nn.GroupNorm | nn.LayerNorm) for member in group.members)


def _kept(cuts: Sequence[Cut]) -> Kept:
    lost: dict[tuple[Any, str], set[int]] = defaultdict(set)
    for group, channels in cuts:
        for member in group.members:
            pairs = zip(member.indexes, member.channels, strict=True)
            lost[member.layer, member.side] |= {index for index, channel in pairs if channel in channels}
    return {
        (layer, side): [index for index in range(sides(layer)[side]) if index not in indexes]
        for (layer, side), indexes in lost.items()
    }


def _narrow_all(kept: Kept) -> None:
    for (layer, side), channels in kept.items():
        narrow(layer, side, channels)


def _sound(dry_run: DryRun, cuts: list[Cut], exactly: bool) -> list[Cut]:
    """The cuts that the net survives. Tracing cannot see a width that is written into its code."""
    if not cuts or all(distributed.gather(_survives(dry_run, _kept(cuts), exactly))):
        return cuts
    if len(cuts) == 1:
        cuts[0][0].obstacle = "the net's code depends on their number"
        return []
    middle = len(cuts) // 2
    return _sound(dry_run, cuts[:middle], exactly) + _sound(dry_run, cuts[middle:], exactly)


def _survives(dry_run: DryRun, kept: Kept, exactly: bool) -> bool:
    """Whether it still runs; `exactly`, also whether it gives what it does with those channels unread."""
    layers, readers = [layer for layer, _ in kept], [layer for layer, side in kept if side == "in"]
    try:
        with restored(layers):
            _narrow_all(kept)
            narrowed = _observe(dry_run, readers)
            dry_run.infer()
        if not exactly:
            return True
        with restored(layers):
            for layer in readers:
                _silence(layer, kept[layer, "in"])
            silenced = _observe(dry_run, readers)
        for layer in readers:
            if layer in silenced and (outputs := kept.get((layer, "out"))):
                index = torch.tensor(outputs, device=silenced[layer].device)
                silenced[layer] = silenced[layer].index_select(channel_dim(layer), index)
        return all(_is_close(narrowed[key], value) for key, value in silenced.items())
    except Exception:  # the model's own code may fail in any way
        return False


def _silence(layer: Any, kept: Sequence[int]) -> None:
    mask = layer.weight.new_zeros(sides(layer)["in"])
    mask[kept] = 1
    blocks, weight = blocks_of(layer), layer.weight.detach()
    if weight_dim(layer, "in"):
        mask = mask.view(blocks, -1).repeat_interleave(len(weight) // blocks, 0)
    layer.weight = nn.Parameter(weight * mask.view(*mask.shape, *[1] * (weight.ndim - mask.ndim)))


def _observe(dry_run: DryRun, layers: Sequence[nn.Module]) -> dict[Any, Tensor]:
    """The layers' first outputs in a step, and its losses."""
    seen: dict[Any, Tensor] = {}

    def note(layer: nn.Module, _: Any, output: Tensor) -> None:
        if layer not in seen:
            seen[layer] = output.detach().clone()

    with ExitStack() as held:
        for layer in layers:
            held.enter_context(layer.register_forward_hook(note))
        terms = held.enter_context(dry_run.step(dry_run.batch))
    return seen | {number: term.detach() for number, term in enumerate(terms)}


def _is_close(one: Tensor, other: Tensor) -> bool:
    return one.shape == other.shape and bool((one - other).norm() <= _TOLERANCE * other.norm() + 1e-6)
