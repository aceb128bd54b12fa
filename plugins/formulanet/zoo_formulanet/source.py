"""The data source: folders of HolStep files.

The vocabulary is that of the files in `train/`, and any other constant is read as unknown. One that occurs
only in held-out files keeps its small random start. `zoo finetune --load RUN --data OTHER` takes the new
data's vocabulary, and keeps the embeddings of the symbols that both have.

Another source of the kind `formula-pairs` gives the fact `symbols`, the fact `classes` with two names, and
the `Pair`s of `graph.py`.
"""

from collections.abc import Iterator, Sequence
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np

import zoo
from zoo_formulanet import made_up, ranking
from zoo_formulanet.graph import Pair, rows_of
from zoo_formulanet.packing import MALFORMED
from zoo_formulanet.problems import files_in, is_holstep
from zoo_formulanet.store import Store, open_store

CLASSES = ["not useful", "useful"]


class _Pairs:
    def __init__(self, store: Store, indexes: np.ndarray, rows: np.ndarray) -> None:
        self._store, self._indexes, self._rows = store, indexes, rows

    def __len__(self) -> int:
        return len(self._indexes)

    def __getitem__(self, index: int) -> Pair:
        store = self._store
        file, line, label, conjecture, statement, *_ = store.examples[self._indexes[index]].item()
        if statement == MALFORMED:
            raise zoo.SampleError(store.errors[file, line])
        return Pair(store.graph(conjecture, self._rows), store.graph(statement, self._rows), label)


class _Places:
    """Names such as train/00001:12, made when they are asked for."""

    def __init__(self, files: Sequence[str], examples: np.ndarray) -> None:
        self._names = zoo.PackedStrings(files)
        self._files, self._lines = examples["file"].copy(), examples["line"].copy()

    def __len__(self) -> int:
        return len(self._lines)

    def __getitem__(self, index: int) -> str:
        return f"{self._names[self._files[index]]}:{self._lines[index]}"

    def __iter__(self) -> Iterator[str]:
        names = list(self._names)
        return (f"{names[f]}:{n}" for f, n in zip(self._files.tolist(), self._lines.tolist(), strict=True))


class HolStep(zoo.DataSource):
    demo_summary = "a few made-up conjectures"
    label_markers = {}

    @classmethod
    def recognises(cls, path: Path) -> bool:
        if not path.is_dir():
            return is_holstep(path)
        return any(is_holstep(path / at / name) for at, _, names in zoo.files.walk(path) for name in names)

    @cached_property
    def _files(self) -> dict[str, str]:
        """Each file's split, by its relative name."""
        if not self.path.is_dir():
            return {self.path.name: "train"}
        names = files_in(self.path, self.ignore)
        for name in names:
            self.mark_used(self.path / name)
        found = {name: zoo.files.split_of(*name.split("/")[-2::-1]) for name in names}  # the nearest folder's
        if "train" not in found.values():
            return {name: split or "train" for name, split in found.items()}
        for name in (name for name, split in found.items() if not split):
            self.ignore("files outside train, val and test, ignored", name)
        return {name: split for name, split in found.items() if split}

    @cached_property
    def _store(self) -> Store:
        names = list(self._files)
        paths = [self.path / name for name in names] if self.path.is_dir() else [self.path]
        store = open_store(self.path, paths, [split == "train" for split in self._files.values()])
        for message in dict.fromkeys(store.errors.values()):
            self.ignore("malformed formulas, whose examples are unreadable", message.partition(". Mend")[0])
        for file, line in store.unlabelled:
            self.ignore("statements without a label, ignored", f"{names[file]}:{line}")
        for file in np.setdiff1d(np.arange(len(names)), store.examples["file"]):
            self.ignore("files without a labelled statement, ignored", names[file])
        if not len(store.examples):
            raise zoo.ZooError(f"{self.path} has no statement that is marked + or -. Check the path.")
        return store

    def facts(self) -> zoo.Facts:
        return {"classes": CLASSES, "symbols": self._store.vocabulary}

    def splits(self, facts: zoo.Facts) -> dict[str, zoo.Split]:
        known = rows_of(facts["symbols"])
        rows = np.array([known.get(symbol, 0) for symbol in self._store.symbols], np.int32)
        for symbol in self._store.vocabulary:
            if symbol not in known:
                self.ignore("symbols that the model lacks, read as unknown", symbol)
        sides, files = np.array(list(self._files.values())), self._store.examples["file"]
        names = dict.fromkeys(sorted(self._files.values(), key=["train", "val", "test"].index))
        return {name: self._split(np.flatnonzero((sides == name)[files]), rows) for name in names}

    def _split(self, indexes: np.ndarray, rows: np.ndarray) -> zoo.Split:
        examples, edges = self._store.examples[indexes], self._store.sizes["edges"]
        readable, lengths = examples["statement"] != MALFORMED, np.ones(len(examples), np.int32)
        lengths[readable] = edges[examples["statement"][readable]]
        if self.options.conditional:
            lengths[readable] += edges[examples["conjecture"][readable]]
        return zoo.Split(
            _Pairs(self._store, indexes, rows),
            names=_Places(list(self._files), examples),
            labels=examples["label"],
            lengths=lengths,
            stamps=examples["stamp"],
            groups=examples["group"].tolist,
        )

    @classmethod
    def sample(cls, folder: Path) -> Path:
        return made_up.write(folder)

    @classmethod
    def sample_inputs(cls, path: Path) -> list[Any]:
        return [path / "test" / "0001"]

    @classmethod
    def predict(cls, items: Sequence[Any], job: zoo.Job) -> Iterator[dict[str, Any]]:
        return ranking.rank_all(items, job)
