"""The net: message passing over edges and treelets, and a classifier after each round."""

from itertools import pairwise
from typing import NamedTuple

from torch import Tensor, nn
from torch.nn import functional

from zoo_formulanet.batches import Graphs
from zoo_formulanet.segments import GraphNorm, Segments, add_at


def _linear(inputs: int, outputs: int) -> nn.Linear:
    linear = nn.Linear(inputs, outputs, bias=False)
    nn.init.kaiming_normal_(linear.weight)
    return linear


class Layers(nn.Module):
    """Each a linear map, BatchNorm within a graph, and ReLU."""

    def __init__(self, *widths: int) -> None:
        super().__init__()
        self.linears = nn.ModuleList(_linear(*ends) for ends in pairwise(widths))
        self.norms = nn.ModuleList(map(GraphNorm, widths[1:]))

    def forward(self, rows: Tensor, segments: Segments) -> Tensor:
        for linear, norm in zip(self.linears, self.norms, strict=True):
            rows = norm(linear(rows), segments)
        return rows


class Links(NamedTuple):
    """Edges or treelets, with what every round needs to know of them."""

    members: Tensor  # (links, 2 or 3): nodes
    segments: Segments
    share: Tensor  # (nodes, 1): one over the number of messages that each node receives

    @classmethod
    def of(cls, members: Tensor, nodes: Segments) -> "Links":
        segments = Segments.of(nodes.owners[members[:, 0]], nodes.shares.shape[0])
        return cls(members, segments, Segments.of(members.flatten(), nodes.owners.shape[0]).shares)

    def gather(self, x: Tensor) -> Tensor:
        """The members' vectors, side by side."""
        return functional.embedding(self.members, x).flatten(1)


class Round(nn.Module):
    """What each node hears from its neighbours."""

    def __init__(self, width: int, treelets: bool) -> None:
        super().__init__()
        self.incoming = Layers(2 * width, width, width)
        self.outgoing = Layers(2 * width, width, width)
        self.treelet = Layers(3 * width, 3 * width, 3 * width) if treelets else None

    def forward(self, x: Tensor, edges: Links, treelets: Links) -> Tensor:
        count, width = x.shape
        ends, (sources, targets) = edges.gather(x), edges.members.unbind(1)
        heard = add_at(self.incoming(ends, edges.segments), targets, count)
        heard = (heard + add_at(self.outgoing(ends, edges.segments), sources, count)) * edges.share
        if self.treelet is None:
            return heard
        messages = self.treelet(treelets.gather(x), treelets.segments).reshape(-1, width)
        return heard + add_at(messages, treelets.members.flatten(), count) * treelets.share


class Encoder(nn.Module):
    def __init__(self, symbols: int, width: int, rounds: int, treelets: bool) -> None:
        super().__init__()
        self.embedding = nn.Embedding(symbols, width)
        # The norm undoes the scale. A small start lets a symbol that training never met say little.
        nn.init.normal_(self.embedding.weight, std=0.05)
        self.norm = GraphNorm(width)
        self.rounds = nn.ModuleList(Round(width, treelets) for _ in range(rounds))
        self.updates = nn.ModuleList(Layers(width, width) for _ in range(rounds - 1))

    def forward(self, graphs: Graphs) -> list[Tensor]:
        """(graphs, width) after the embedding and after each round."""
        nodes = Segments.of(graphs.owners, graphs.sizes.shape[0])
        edges, treelets = Links.of(graphs.edges, nodes), Links.of(graphs.treelets, nodes)
        x = self.norm(self.embedding(graphs.symbols), nodes)
        readouts = [nodes.max(x)]
        for number, listen in enumerate(self.rounds):
            heard = listen(x, edges, treelets)
            readouts.append(nodes.max(heard))
            if number < len(self.updates):
                x = self.updates[number](x + heard, nodes)
        return readouts


class Classifier(nn.Module):
    def __init__(self, inputs: int, synchronised: bool) -> None:
        super().__init__()
        self.hidden = _linear(inputs, inputs // 2)
        self.norm = nn.BatchNorm1d(inputs // 2)
        self.out = nn.Linear(inputs // 2, 2)
        self._synchronised = synchronised

    def forward(self, vectors: Tensor) -> Tensor:
        rows, norm = self.hidden(vectors), self.norm
        if not self.training or len(rows) > 1:
            rows = norm(rows)
        elif self._synchronised:  # other ranks wait in this norm, and one device needs two rows for it
            rows = norm(rows.expand(2, -1))[:1]
        else:
            # One large pair can fill the edge budget, and has no statistics of its own.
            rows = functional.batch_norm(rows, norm.running_mean, norm.running_var, norm.weight, norm.bias)
        return self.out(rows.relu())
