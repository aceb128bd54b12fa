"""split.json: which samples a run had on which side, and what they looked like."""

import hashlib
import logging
import os
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from zoo.columns import as_list
from zoo_trainer import storage
from zoo_trainer.errors import listing
from zoo_trainer.split import Split

log = logging.getLogger("zoo")

# One source's part of the file: for `train` and `val`, the columns `names`, `bytes`, `labels`, `stamps`.
Listing = dict[str, dict[str, list[Any]]]


def file_sizes(split: Split) -> list[int]:
    """Sizes, unlike times, survive a copy; and taking them reads no sample."""

    def size(path: Any) -> int:
        try:
            return os.stat(path).st_size
        except OSError:
            return -1

    return [0] * len(split.samples) if split.files is None else [size(path) for path in as_list(split.files)]


def names_of(split: Split) -> list[str]:
    assert split.names is not None
    return [str(name) for name in as_list(split.names)]


def describe(splits: Mapping[str, Split]) -> Listing:
    described: Listing = {}
    for side in ("train", "val"):
        if split := splits.get(side):
            described[side] = {"names": names_of(split), "bytes": file_sizes(split)}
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


def _hash(text: str) -> str:
    return hashlib.blake2b(text.encode("utf-8", "surrogatepass"), digest_size=6).hexdigest()


def _digest(samples: Iterable[tuple[str, int]]) -> str:
    return _hash("\n".join(sorted(f"{name}\t{size}" for name, size in samples)))


def fingerprint(listings: Sequence[Listing], automatic: Sequence[bool]) -> list[dict[str, Any]]:
    """What a model file keeps: enough to find the held-out part of the same data, and no file's name."""
    return [
        {
            "digest": _digest(
                pair for part in sides.values() for pair in zip(part["names"], part["bytes"], strict=True)
            ),
            "held_out": [_hash(name) for name in sides.get("val", {}).get("names", ())] if made else [],
        }
        for sides, made in zip(listings, automatic, strict=True)
    ]


@dataclass
class EarlierRun:
    """What is known of the data that some weights were trained on."""

    listings: list[Listing] = field(default_factory=list)  # from the run folder
    fingerprints: list[dict[str, Any]] = field(default_factory=list)  # from the model file

    @classmethod
    def of(cls, source: str, metadata: Mapping[str, Any]) -> "EarlierRun":
        path, prints = Path(source).expanduser(), metadata.get("split", [])
        file = (path if path.is_dir() else path.parent) / "split.json"
        stored = storage.read_json(file) if prints and file.is_file() else {}
        # A model file may have been copied into another run's folder.
        return cls(stored["sources"] if stored.get("fingerprint") == prints else [], prints)

    def sides(self, split: Split, by_name_alone: bool = False) -> list[str]:
        """For each sample "train", "val", or "" if the run is not known to have had it."""
        if not self.fingerprints:
            return [""] * len(split.samples)
        samples = list(zip(names_of(split), file_sizes(split), strict=True))
        if not self.listings:
            digest = _digest(samples)
            same = [known for known in self.fingerprints if known["digest"] == digest]
            held = {name for known in same or self.fingerprints for name in known["held_out"]}
            trusted = bool(same) or by_name_alone
            return [
                "val" if trusted and _hash(name) in held else "train" if same else "" for name, _ in samples
            ]
        known: dict[Any, str] = {
            name if by_name_alone else (name, size): side
            for side in ("val", "train")
            for part in (described[side] for described in self.listings if side in described)
            for name, size in zip(part["names"], part["bytes"], strict=True)
        }
        return [known.get(name if by_name_alone else (name, size), "") for name, size in samples]
