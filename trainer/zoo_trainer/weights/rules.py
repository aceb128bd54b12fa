"""The user's say in a load: renaming, and which tensors to take."""

import re
from collections.abc import Iterable, Sequence
from dataclasses import dataclass

from torch import Tensor

from zoo_trainer.errors import ZooError
from zoo_trainer.globs import matches


@dataclass(frozen=True)
class LoadRules:
    rename: Sequence[str] = ()  # OLD=NEW, applied in order to the source's names; OLD is a regex
    include: Sequence[str] = ()
    exclude: Sequence[str] = ()
    strict: bool = True

    def renamed(self, tensors: dict[str, Tensor]) -> dict[str, Tensor]:
        for rule in self.rename:
            tensors = _apply(rule, tensors)
        return tensors

    def allows(self, spellings: Iterable[str]) -> bool:
        """Whether to load the tensor that goes by these names."""
        names = list(spellings)
        return (not self.include or _any_match(self.include, names)) and not _any_match(self.exclude, names)

    def idle(self, source_names: Iterable[str], spellings: Iterable[str]) -> set[str]:
        """The rules that have nothing to act on, which is how a typing error shows."""
        names, empty = list(spellings), Tensor()
        idle = {glob for glob in (*self.include, *self.exclude) if not _any_match([glob], names)}
        tensors = dict.fromkeys(source_names, empty)
        for rule in self.rename:
            before, tensors = tensors, _apply(rule, tensors)
            if list(before) == list(tensors):
                idle.add(rule)
        return idle


def _any_match(globs: Sequence[str], names: Sequence[str]) -> bool:
    return any(matches(name, glob) for glob in globs for name in names)


def _apply(rule: str, tensors: dict[str, Tensor]) -> dict[str, Tensor]:
    pattern, equals, replacement = rule.rpartition("=")
    if not equals or not pattern:
        raise ZooError(f"The load_rename rule '{rule}' is not OLD=NEW. An example: ^encoder[.]=backbone.")
    origins: dict[str, str] = {}
    for name in tensors:
        try:
            new = re.sub(pattern, replacement, name)
        except (re.error, IndexError) as error:
            raise ZooError(
                f"The load_rename rule '{rule}' is not a valid regex substitution: {error}."
            ) from error
        if origins.setdefault(new, name) != name:
            raise ZooError(f"The load_rename rule '{rule}' names both {origins[new]} and {name} '{new}'.")
    return {new: tensors[name] for new, name in origins.items()}
