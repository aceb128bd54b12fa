"""FormulaNet as a task."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any

import torch
from torch import Tensor, nn

import zoo
from zoo.metrics import Classification
from zoo_formulanet import FormulaNetOptions, batches, export
from zoo_formulanet.batches import Graphs
from zoo_formulanet.graph import RESERVED, Pair
from zoo_formulanet.network import Classifier, Encoder

Batch = tuple[Graphs, Tensor]


class Accuracy(Classification):
    def compute(self) -> dict[str, float]:
        return {name: value for name, value in super().compute().items() if name != "top5"}


def _without_conjecture(pair: Pair) -> Pair:
    return pair._replace(conjecture=None)


class FormulaNet(zoo.Task):
    heads = {"encoder.embedding": zoo.Head("symbols", reserved=len(RESERVED))}
    main_metric = "top1"
    collate = staticmethod(batches.collate)

    def __init__(self, options: FormulaNetOptions, facts: zoo.Facts) -> None:
        super().__init__(options, facts)
        symbols = len(RESERVED) + len(facts["symbols"])
        self.encoder = Encoder(symbols, options.width, options.rounds, options.treelets)
        inputs = options.width * (2 if options.conditional else 1)
        self.classifiers = nn.ModuleList(
            Classifier(inputs, options.sync_bn) for _ in range(options.rounds + 1)
        )

    def forward(self, graphs: Graphs) -> list[Tensor]:
        """Logits (samples, 2) from the embedding and from each round. The last predict."""
        readouts = zip(self.classifiers, self.encoder(graphs), strict=True)
        return [
            classify(nn.functional.embedding(graphs.pairs, vectors).flatten(1))
            for classify, vectors in readouts
        ]

    def transform(self, training: bool) -> Callable[[Pair], Pair]:
        return super().transform(training) if self.options.conditional else _without_conjecture

    def criteria(self) -> Mapping[str, Any]:
        return {"classification": zoo.losses.CrossEntropy()}

    def loss(self, batch: Batch) -> Mapping[str, Tensor]:
        graphs, labels = batch
        if self.training and self.options.symbol_dropout:
            # New conjectures bring new constants, and nothing else would train the row for them. A symbol
            # goes from the whole batch, so that a conjecture and its statements still agree.
            kept = torch.rand(self.encoder.embedding.num_embeddings, device=self.device)
            kept = kept >= self.options.symbol_dropout
            kept[: len(RESERVED)] = True
            graphs = graphs._replace(symbols=graphs.symbols * kept[graphs.symbols])
        judge = self.criterion["classification"]
        return {f"round_{number}": judge(logits, labels) for number, logits in enumerate(self(graphs))}

    def logits(self, *columns: Tensor) -> Tensor:
        """The last round's, from the columns of `Graphs`."""
        return self(Graphs(*columns))[-1]

    def evaluate(self, batch: Batch) -> Tensor:
        return self.logits(*batch[0])

    def predict(self, batch: Batch) -> Tensor:
        """The probability that each statement is useful."""
        return self.evaluate(batch).float().softmax(1)[:, 1]

    def metrics(self) -> Sequence[zoo.Metric]:
        return [Accuracy(self.facts["classes"])]

    def samples(self, batch: Batch) -> Mapping[str, str]:
        """For each statement its score, its label and its first symbols."""
        graphs, labels = batch
        names, lines = [*RESERVED, *self.facts["symbols"]], []
        for score, label, graph in zip(self.predict(batch), labels, graphs.pairs[:, -1], strict=True):
            symbols = [names[row] for row in graphs.symbols[graphs.owners == graph].tolist()]
            lines.append(f"{score:.2f}, {self.facts['classes'][label]}: {zoo.listing(symbols, 16)}")
        return {"scores": "\n".join(lines)}

    def graph(self) -> zoo.Graph:
        return export.declare(self.logits, self.options, self.facts["symbols"])
