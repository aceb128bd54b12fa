"""Users' patterns for the names of tensors."""

from collections.abc import Collection
from fnmatch import fnmatchcase

from zoo_trainer.errors import ZooError, suggest


def matches(name: str, glob: str, network: str = "") -> bool:
    """A module's name covers all that it holds, and the prefix `network` may be left out."""
    names = (name, name.removeprefix(f"{network}."))
    return any(fnmatchcase(form, glob) or fnmatchcase(form, f"{glob}.*") for form in names)


def select(names: Collection[str], glob: str, network: str, option: str) -> set[str]:
    """The names that a glob of `option` matches. One that matches none is a mistake."""
    found = {name for name in names if matches(name, glob, network)}
    if not found:
        parts = {name.removeprefix(f"{network}.").split(".")[0] for name in names}
        raise ZooError(f"{option}: '{glob}' matches no parameter.{suggest(glob.strip('*.'), parts)}")
    return found


def modules_matching(names: Collection[str], glob: str, network: str) -> list[str]:
    """The names that a glob matches part by part, so without what those modules hold."""
    for pattern in (glob, f"{network}.{glob}"):
        if found := [n for n in names if n.count(".") == pattern.count(".") and fnmatchcase(n, pattern)]:
            return found
    return []
