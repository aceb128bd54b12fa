"""Carrying the rows of a label-dependent layer over by name.

Rows of shared names carry over, with reserved ones such as the background; a name that stands twice does not.
A head that shares no name is reset, even if the counts are equal. Where the source states no names, a head of
the same size loads in its own order, but the head fit does not rely on it.
"""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass

import torch
from torch import Tensor

from zoo_trainer.contract.task import Facts, Head


@dataclass
class RowMap:
    """Which rows of a source's head are which rows of the model's."""

    head: Head
    old_names: Sequence[str]
    new_names: Sequence[str]

    def __post_init__(self) -> None:
        old, new = _unique_indexes(self.old_names), _unique_indexes(self.new_names)
        self.shared = [name for name in new if name in old]
        self.old_rows = self._rows([old[name] for name in self.shared], len(self.old_names))
        self.new_rows = self._rows([new[name] for name in self.shared], len(self.new_names))

    def fits(self, old: Tensor, new: Tensor) -> bool:
        sizes = [
            (self._height(self.old_names), *new.shape[1:]),
            (self._height(self.new_names), *new.shape[1:]),
        ]
        return [old.shape, new.shape] == sizes

    def carry(self, old: Tensor, new: Tensor) -> Tensor:
        merged = new.detach().cpu().clone()
        merged[self.new_rows] = old[self.old_rows].to(merged.dtype)
        return merged

    def _height(self, names: Sequence[str]) -> int:
        return self.head.repeats * (self.head.reserved + len(names) + self.head.trailing) * self.head.width

    def _rows(self, indexes: list[int], count: int) -> list[int]:
        head = self.head
        end = head.reserved + count
        entries = [*range(head.reserved), *(head.reserved + index for index in indexes)]
        entries += range(end, end + head.trailing)
        table = torch.arange(head.repeats * (end + head.trailing) * head.width)
        return table.view(head.repeats, -1, head.width)[:, entries].flatten().tolist()


def source_names(facts: Facts, vocabulary: str, wanted: Sequence[str]) -> Sequence[str] | None:
    """The names of a source's rows, in the spelling that `wanted` uses: ImageNet has words and ids."""
    names = facts.get(vocabulary)
    if names is None or not set(wanted).isdisjoint(names):
        return names
    aliases = (value for key, value in facts.items() if key.endswith("_ids") and isinstance(value, list))
    return next((ids for ids in aliases if len(ids) == len(names) and set(wanted) & set(ids)), names)


def _unique_indexes(names: Sequence[str]) -> dict[str, int]:
    """A name that stands twice, like ImageNet's "crane", could mean either row."""
    counts = Counter(names)
    return {name: index for index, name in enumerate(names) if counts[name] == 1}
