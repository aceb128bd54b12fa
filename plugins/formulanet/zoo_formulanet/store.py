"""A data set's graphs, mapped from the cache, so that all ranks and loaders share one copy."""

import hashlib
import json
import os
import shutil
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any

import numpy as np

from zoo.files import cache_entry
from zoo_formulanet.graph import TREELETS, Graph
from zoo_formulanet.packing import ARRAYS, EXAMPLE, SIZE, pack

_VERSION = 1  # raise it when the same text comes to give other arrays


class Store:
    def __init__(self, folder: Path) -> None:
        self._folder = folder
        index = json.loads((folder / "index.json").read_text())
        self.symbols: list[str] = index["symbols"]  # what the stored numbers stand for
        self.vocabulary: list[str] = index["vocabulary"]  # the symbols of the training files
        self.errors = {(file, line): message for file, line, message in index["errors"]}
        self.unlabelled: list[tuple[int, int]] = index["unlabelled"]
        self._symbols, self._degrees, self._targets, sizes, examples = (_map(folder / n) for n in ARRAYS)
        self.sizes, self.examples = sizes.view(SIZE), examples.view(EXAMPLE)
        self._node_ends, self._edge_ends = (self.sizes[n].cumsum(dtype=np.int64) for n in ("nodes", "edges"))
        found = len(self._symbols), len(self._degrees), len(self._targets), len(self.examples)
        nodes, edges = (self.sizes[name].sum(dtype=np.int64) for name in ("nodes", "edges"))
        if found != (nodes, nodes, edges, index["examples"]):
            raise ValueError("the arrays are cut short")

    def __reduce__(self) -> tuple[Any, ...]:
        return Store, (self._folder,)

    def graph(self, number: int, rows: np.ndarray) -> Graph:
        """`rows` holds a model's row for each of `symbols`."""
        node_count, edge_count = self.sizes[number].item()
        nodes = slice(self._node_ends[number] - node_count, self._node_ends[number])
        edges = slice(self._edge_ends[number] - edge_count, self._edge_ends[number])
        return Graph(rows[self._symbols[nodes]], self._degrees[nodes], self._targets[edges])


def _map(path: Path) -> np.ndarray:
    return np.asarray(np.memmap(path, np.int32, "r")) if path.stat().st_size else np.empty(0, np.int32)


def open_store(place: Path, paths: Sequence[Path], training: Sequence[bool]) -> Store:
    """The graphs of the files at `place`, which are parsed anew if any has changed."""
    marks = [(str(path), (s := path.stat()).st_size, s.st_mtime_ns, s.st_ctime_ns) for path in paths]
    state = hashlib.blake2b(ascii((_VERSION, TREELETS.value, marks, training)).encode(), digest_size=8)
    with cache_entry("formulanet", os.path.realpath(place)) as home:
        folder = home / state.hexdigest()
        with suppress(OSError, ValueError):  # not there yet, or partly deleted
            return Store(folder)
        shutil.rmtree(home, ignore_errors=True)  # what earlier states of the files gave
        folder.mkdir(parents=True, exist_ok=True)
        pack(paths, training, folder)
        return Store(folder)
