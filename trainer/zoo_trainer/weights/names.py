"""Dotted tensor names: wrappers and prefixes."""

from collections.abc import Iterable
from typing import TypeVar

Value = TypeVar("Value")

# What DataParallel, DDP, AveragedModel, torch.compile, FSDP and activation checkpointing put into names.
_WRAPPERS = frozenset({"module", "_orig_mod", "_fsdp_wrapped_module", "_checkpoint_wrapped_module"})


def without_wrappers(named: dict[str, Value]) -> dict[str, Value]:
    """Drop wrappers at any depth, unless that would give two tensors one name."""
    plain = {}
    for name, value in named.items():
        *modules, leaf = name.split(".")
        plain[".".join([*(module for module in modules if module not in _WRAPPERS), leaf])] = value
    return plain if len(plain) == len(named) else named


def common_prefix(names: Iterable[str]) -> str:
    """The modules that all names start with, such as "model.net.", or ""."""
    ordered = sorted(names) or [""]
    return max((cut for cut, _ in splits(ordered[0]) if ordered[-1].startswith(cut)), key=len)


def below(prefix: str, named: dict[str, Value]) -> dict[str, Value]:
    """The entries whose names start with `prefix`, without it."""
    return {name.removeprefix(prefix): value for name, value in named.items() if name.startswith(prefix)}


def splits(name: str) -> list[tuple[str, str]]:
    """Every way to cut a name into a prefix and the rest: ("", "a.b"), ("a.", "b")."""
    cuts = [0, *(index + 1 for index, character in enumerate(name) if character == ".")]
    return [(name[:cut], name[cut:]) for cut in cuts]


def inside(name: str, module: str) -> bool:
    return name == module or name.startswith(f"{module}.")
