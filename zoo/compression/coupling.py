"""Which channels must be removed together. torch-pruning traces that, from one training step."""

import copy
import math
import warnings
from collections import Counter, defaultdict, deque
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, suppress
from dataclasses import dataclass
from typing import Any, NamedTuple

from torch import Tensor, nn

from zoo.base import extras
from zoo.compression.dry_run import DryRun, first_line
from zoo.compression.errors import CannotPrune
from zoo.models.widths import blocks_of, is_depthwise, sides
from zoo_trainer.contract.task import Task, heads_of
from zoo_trainer.errors import ZooError
from zoo_trainer.layers import CONVOLUTIONS

_MOST_OPERATIONS = 20_000
_MOST_INDEXES = 1_000_000
_RESHAPED = "the net's code reshapes them"


@dataclass
class Member:
    """One side of a layer. Its channel `indexes[i]` goes when the group's channel `channels[i]` does."""

    layer: Any
    side: str
    indexes: list[int]
    channels: list[int]


@dataclass
class Group:
    name: str  # of a layer that makes these channels
    width: int
    members: list[Member]
    obstacle: str = ""  # why it must stay whole
    is_output: bool = False

    @property
    def blocks(self) -> int:
        return math.lcm(*(blocks_of(member.layer) for member in self.members))

    @property
    def readers(self) -> list[Member]:
        return [member for member in self.members if member.side == "in"]


def coupled_groups(dry_run: DryRun) -> list[Group]:
    """Of the model itself: what only training needs is left out."""
    pruning = extras.require("torch_pruning", "export", "Pruning")
    task, graph = dry_run.task, pruning.DependencyGraph()
    with ExitStack() as held, warnings.catch_warnings():
        warnings.simplefilter("ignore")

        def forward(*_: Any) -> list[Tensor]:
            terms = held.enter_context(dry_run.step(dry_run.batch))
            if (count := _operations(terms)) > _MOST_OPERATIONS:
                raise CannotPrune(
                    f"a training step has {count:,} operations, as a long recurrence does, and at most "
                    f"{_MOST_OPERATIONS:,} are traced"
                )
            return terms

        try:
            graph.build_dependency(task, None, forward_fn=forward, verbose=False)
        except ZooError:
            raise
        except Exception as error:  # its guesses about shapes fail in many ways
            if not getattr(graph, "module2node", None):
                raise CannotPrune(f"torch-pruning cannot trace it ({first_line(error)})") from error
            _map_indexes_where_possible(graph)
        return _Follower(task, graph, pruning.ops.OPTYPE).groups()


def _map_indexes_where_possible(graph: Any) -> None:
    """One concatenation that it cannot size need not cost the others. Every cut is checked afterwards."""
    from torch_pruning.dependency.index_mapping import update_index_mapping

    for module, node in graph.module2node.items():
        alone = copy.copy(graph)
        alone.module2node = {module: node}
        with suppress(Exception):
            update_index_mapping(alone)


def _operations(terms: Sequence[Tensor]) -> int:
    seen, waiting = set(), [term.grad_fn for term in terms]
    while waiting:
        if (node := waiting.pop()) is not None and node not in seen:
            seen.add(node)
            waiting += [source for source, _ in node.next_functions]
    return sum(not hasattr(node, "variable") for node in seen)


def _modules_under(task: Task, names: Sequence[str]) -> set[nn.Module]:
    prefixes = tuple(f"{home}{name}." for name in names for home in ("", f"{task.network}."))
    return {module for name, module in task.named_modules() if f"{name}.".startswith(prefixes)}


class _Index(NamedTuple):
    """As torch-pruning's index mappings take it."""

    idx: int
    root_idx: int


class _Follower:
    """Follows a layer's channels through the dependency graph.

    torch-pruning's own `get_pruning_group` may never end on a net that calls its layers again and again.
    """

    def __init__(self, task: Task, graph: Any, kinds: Any) -> None:
        self._task, self._graph, self._output = task, graph, kinds.OUTPUT
        self._layers = set(task.modules())
        self._heads = _modules_under(task, list(heads_of(task)))
        self._aside = _modules_under(task, task.training_only)
        self._uses = Counter(id(p) for layer in self._layers for p in layer.parameters(recurse=False))

    def groups(self) -> list[Group]:
        groups, made = [], set(self._aside)
        for name, root in self._task.named_modules():
            makes_channels = isinstance(root, (*CONVOLUTIONS, nn.Linear)) and not is_depthwise(root)
            if not makes_channels or root in made or root not in self._graph.module2node:
                continue
            group = Group(name, self._graph.get_out_channels(root), [])
            try:
                self._fill(group, root)
            except (IndexError, TypeError, ZeroDivisionError):  # a mapping that it guessed wrongly
                group.obstacle = _RESHAPED
            if not group.is_output:
                made |= {member.layer for member in group.members if member.side == "out"}
                groups.append(group)
        return groups

    def _reach(self, root: nn.Module, width: int) -> Iterator[tuple[Any, str, set[_Index]]]:
        """Each node that the channels reach, with its side and the indexes that are new there."""
        graph, seen = self._graph, defaultdict[Any, set[_Index]](set)
        start = graph.get_pruner_of_module(root).prune_out_channels
        waiting = deque([(graph.module2node[root], start, [_Index(at, at) for at in range(width)])])
        while waiting:
            node, handler, indexes = waiting.popleft()
            if not (new := {_Index(*index) for index in indexes} - seen[node, handler]):
                continue
            seen[node, handler] |= new
            yield node, "out" if graph.is_out_channel_pruning_fn(handler) else "in", new
            for dependency in node.dependencies:
                if dependency.is_triggered_by(handler):
                    mapped = list(new)
                    for mapping in filter(None, dependency.index_mapping):
                        mapped = mapping(mapped)
                    waiting.append((dependency.target, dependency.handler, mapped))

    def _fill(self, group: Group, root: nn.Module) -> None:
        members: dict[tuple[Any, str], Member] = {}
        followed = 0
        for node, side, indexes in self._reach(root, group.width):
            layer, followed = node.module, followed + len(indexes)
            if node.type == self._output or layer in self._aside or (side == "out" and layer in self._heads):
                group.is_output = True
                return
            if followed > _MOST_INDEXES:
                raise IndexError
            if isinstance(layer, Tensor):
                group.obstacle = "they meet a parameter that belongs to no standard layer"
            elif layer not in self._layers or (isinstance(layer, nn.PReLU) and layer.num_parameters == 1):
                continue  # it has no width of its own
            elif side not in sides(layer) or any(self._uses[id(p)] > 1 for p in layer.parameters()):
                tied = " with tied weights" if sides(layer) else ""
                group.obstacle = f"{type(layer).__name__}{tied} cannot be narrowed"
            elif not all(0 <= at < sides(layer)[side] and channel >= 0 for at, channel in indexes):
                raise IndexError
            else:
                if (layer, side) not in members:
                    members[layer, side] = Member(layer, side, [], [])
                    group.members.append(members[layer, side])
                for at, channel in sorted(indexes):
                    members[layer, side].indexes.append(at)
                    members[layer, side].channels.append(channel)
