"""Pairs of graphs, joined into one graph with many components."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from zoo_formulanet.graph import Graph, Pair


class Graphs(NamedTuple):
    """All int64. Each graph's nodes, edges and treelets are consecutive."""

    symbols: Tensor  # (nodes,)
    owners: Tensor  # (nodes,): the graph of each
    edges: Tensor  # (edges, 2): source, target
    treelets: Tensor  # (treelets, 3): head, left, right
    sizes: Tensor  # (graphs,): numbers of nodes
    pairs: Tensor  # (samples, 2): the graphs of conjecture and statement; without conjectures (samples, 1)


def collate(samples: Sequence[Pair]) -> tuple[Graphs, Tensor | None]:
    """A graph's vector depends on nothing else, so equal graphs, as conjectures often are, go in once."""
    numbers: dict[tuple[bytes, ...], int] = {}
    graphs: list[Graph] = []

    def number(graph: Graph) -> int:
        found = numbers.setdefault(tuple(column.tobytes() for column in graph), len(graphs))
        if found == len(graphs):
            graphs.append(graph)
        return found

    pairs = np.array([[number(graph) for graph in sample[:2] if graph is not None] for sample in samples])
    symbols, degrees, targets = (np.concatenate(part, dtype=np.int64) for part in zip(*graphs, strict=True))
    sizes = np.array([len(graph.symbols) for graph in graphs])
    owners = np.repeat(np.arange(len(graphs)), sizes)
    sources = np.repeat(np.arange(len(symbols)), degrees)
    targets += (sizes.cumsum() - sizes)[owners[sources]]
    left, right = _sibling_edges(sources, degrees)
    edges = np.stack([sources, targets], 1)
    treelets = np.stack([sources[left], targets[left], targets[right]], 1)
    columns = (torch.from_numpy(column).long() for column in (symbols, owners, edges, treelets, sizes, pairs))
    labels = None if samples[0].label is None else torch.tensor([sample.label for sample in samples])
    return Graphs(*columns), labels


def _sibling_edges(sources: np.ndarray, degrees: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Every two edges that leave one node, the earlier first."""
    edges = np.arange(len(sources))
    later = degrees.cumsum()[sources] - edges - 1
    left = np.repeat(edges, later)
    return left, left + 1 + np.arange(len(left)) - (later.cumsum() - later)[left]
