"""Recognising the samples that some weights were trained or validated on."""

import hashlib
import zlib
from collections import Counter
from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from zoo.datasets.manifest import Listing, describe
from zoo_trainer.contract.split import Split
from zoo_trainer.storage.files import read_json

Columns = Mapping[str, list[Any]]

_CHECKSUMMED_BYTES = 1 << 28
_CHANCE_TO_MIND = 0.05


def _hash(text: str) -> str:
    return hashlib.blake2b(text.encode("utf-8", "surrogatepass"), digest_size=6).hexdigest()


def _digest(parts: list[Columns], path: Path) -> str:
    """Of a source's samples as a whole, whichever side they are on and however their classes are numbered."""
    marks = ((part["names"], part.get("bytes") or part.get("stamps") or part["names"]) for part in parts)
    samples = sorted(f"{name}\t{mark}" for columns in marks for name, mark in zip(*columns, strict=True))
    class_sizes = sorted(Counter(label for part in parts for label in part.get("labels", ())).values())
    return _hash("\n".join([*samples, str(class_sizes), file_trace(parts[0], path)]))


def file_trace(columns: Columns, path: Path) -> str:
    """For samples that have neither files nor stamps, the one file that they all come from."""
    if "bytes" in columns or "stamps" in columns or not path.is_file():
        return ""
    size = path.stat().st_size
    return f"{size}-{zlib.crc32(path.read_bytes()) if size <= _CHECKSUMMED_BYTES else 0}"


def fingerprint(listing: Listing, automatic: bool, path: Path) -> dict[str, Any]:
    """What a model file keeps: enough to find the held-out part of the same data, and no file's name."""
    if "train" not in listing:
        return {"digest": "", "trace": "", "held_out": []}
    held = [listing["val"]] if automatic else []
    return {
        "digest": _digest([listing["train"], *held], path),
        "trace": file_trace(listing["train"], path),
        "held_out": [_hash(name) for part in held for name in part["names"]],
    }


def _identities(columns: Columns, loosely: bool) -> list[list[Any]]:
    """Ways to know each sample again, the surest first. A bare number in a data set is not one."""
    names = columns["names"]
    if "bytes" not in columns:
        return [columns["stamps"]] if "stamps" in columns else []
    by_file = [name.rpartition("/")[2] for name in names]  # outlives a renamed or moved class folder
    sized: list[list[Any]] = [list(zip(keys, columns["bytes"], strict=True)) for keys in (names, by_file)]
    return [*sized, names] if loosely else sized


def _meet_by_chance(stamps: list[Any], known: Mapping[Any, str]) -> bool:
    """Among millions of 32-bit stamps some are equal, and each would take its group out of a score."""
    expected = len(stamps) * len(known) / 2**32
    return expected > _CHANCE_TO_MIND and sum(stamp in known for stamp in stamps) <= 3 * expected + 3


@dataclass
class EarlierRun:
    listings: list[Listing] = field(default_factory=list)  # from the run folder
    fingerprints: list[dict[str, Any]] = field(default_factory=list)  # from the model file

    @classmethod
    def of(cls, source: str, metadata: Mapping[str, Any]) -> "EarlierRun":
        path, prints = Path(source).expanduser(), metadata.get("split", [])
        file = (path if path.is_dir() else path.parent) / "split.json"
        stored = read_json(file) if prints and file.is_file() else {}
        # A model file may have been copied into another run's folder.
        return cls(stored["sources"] if stored.get("fingerprint") == prints else [], prints)

    def sides(self, split: Split, path: Path, loosely: bool = False) -> list[str]:
        """For each sample "train", "val", or "" if the run is not known to have had it.

        `loosely` takes a file of the same name for the same sample, though it was edited.
        """
        sides = [""] * len(split.samples)
        if not self.fingerprints:
            return sides
        columns = describe({"train": split})["train"]
        digest = _digest([columns], path)
        same = [known for known in self.fingerprints if known["digest"] == digest]
        if same or (loosely and not self.listings and "bytes" in columns):
            held = {name for known in same or self.fingerprints for name in known["held_out"]}
            return ["val" if _hash(name) in held else "train" if same else "" for name in columns["names"]]
        # Training comes last, so that it wins where two samples cannot be told apart.
        parts = [(side, part[side]) for side in ("val", "train") for part in self.listings if side in part]
        before = [(side, _identities(part, loosely)) for side, part in parts]
        for way, keys in enumerate(_identities(columns, loosely)):
            known = {key: side for side, ways in before if way < len(ways) for key in ways[way]}
            if "bytes" in columns or not _meet_by_chance(keys, known):
                sides = [side or known.get(key, "") for side, key in zip(sides, keys, strict=True)]
        return sides
