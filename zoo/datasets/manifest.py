"""split.json: which samples a run had on which side, and what they looked like."""

import os
from collections.abc import Mapping
from typing import Any

from zoo.datasets.views import as_list
from zoo_trainer.contract.split import Split
from zoo_trainer.errors import listing

# One source's part: for `train` and `val`, `names` and, where known, `bytes`, `labels`, `stamps`.
Listing = dict[str, dict[str, list[Any]]]


def _size(path: Any) -> int:
    """Sizes, unlike times, survive a copy; and taking them reads no sample."""
    try:
        return os.stat(path).st_size
    except OSError:
        return -1


def names_of(split: Split) -> list[str]:
    assert split.names is not None
    return [str(name) for name in as_list(split.names)]


def describe(splits: Mapping[str, Split]) -> Listing:
    described: Listing = {}
    for side in ("train", "val"):
        if split := splits.get(side):
            described[side] = {"names": names_of(split)}
            if split.files is not None:
                described[side]["bytes"] = [_size(path) for path in as_list(split.files)]
            for name in ("labels", "stamps"):
                if (column := getattr(split, name)) is not None:
                    described[side][name] = [int(value) for value in as_list(column)]
    return described


def differences(before: Listing, now: Listing) -> list[str]:
    """How the data has changed, in words."""
    if before == now:
        return []

    def rows(described: Listing) -> dict[str, list[tuple[Any, ...]]]:
        found: dict[str, list[tuple[Any, ...]]] = {}
        for side, columns in described.items():
            for name, *marks in zip(*columns.values(), strict=True):
                found.setdefault(name, []).append((side, *marks))
        return found

    old, new = rows(before), rows(now)
    changes = {
        "added": [name for name in new if name not in old],
        "removed": [name for name in old if name not in new],
        "changed in size, label or side": [name for name in new if old.get(name, new[name]) != new[name]],
    }
    words = [f"{len(names):,} {what} ({listing(names, 3)})" for what, names in changes.items() if names]
    return words or ["the samples come in another order"]
