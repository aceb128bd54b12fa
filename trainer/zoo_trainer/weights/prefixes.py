"""Finding the prefixes under which a source's names are a model's."""

import re
from collections import Counter
from dataclasses import dataclass

from torch import Tensor

from zoo_trainer.weights.names import below, splits
from zoo_trainer.weights.unwrapping import is_average


@dataclass
class Alignment:
    source: str  # cut from the source's names
    target: str  # then put before them
    rivals: list[str]  # other prefixes of the source that fit just as well


def align(source: dict[str, Tensor], target: dict[str, Tensor], target_prefixes: list[str]) -> Alignment:
    """The pair of prefixes that matches most names. Shapes, then the prefixes themselves, break a tie."""
    names: Counter[tuple[str, str]] = Counter()
    shapes: Counter[tuple[str, str]] = Counter()
    for name, tensor in source.items():
        for cut, rest in splits(name):
            for added in target_prefixes:
                if added + rest in target:
                    names[cut, added] += 1
                    shapes[cut, added] += target[added + rest].shape == tensor.shape
    if not names:
        return Alignment("", target_prefixes[-1], [])

    def merit(pair: tuple[str, str]) -> tuple[int, ...]:
        cut, added = pair
        namesake = bool(added) and _last_module(cut) == _last_module(added)
        return names[pair], shapes[pair], not cut, namesake, is_average(cut)

    best = max(names, key=merit)
    rivals = [pair[0] for pair in names if pair != best and pair[1] == best[1] and merit(pair) == merit(best)]
    return Alignment(*best, rivals)


def likely_part(source: dict[str, Tensor], target: dict[str, Tensor]) -> str:
    """The sub-module that the source would fill, if there is one, for a hint."""
    shallow = dict.fromkeys(cut for name in target for cut, _ in splits(name)[1:3])
    best = align(source, target, list(shallow)) if shallow else None
    if best is None:
        return ""
    offered, wanted = below(best.source, source), below(best.target, target)
    filled = [t for name, t in wanted.items() if name in offered and offered[name].shape == t.shape]
    used = sum(tensor.numel() for tensor in filled) / max(sum(t.numel() for t in source.values()), 1)
    complete = len(filled) >= 0.8 * len(wanted) and used >= 0.25  # one fitting layer means nothing
    return best.target.removesuffix(".") if complete else ""


def _last_module(prefix: str) -> str:
    """The innermost module's name, which an averaged twin shares."""
    return re.sub(r"^ema_|_ema$", "", prefix.removesuffix(".").rpartition(".")[2])
