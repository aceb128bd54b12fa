"""What is exported: the net on a packed batch. Parsing stays outside."""

from collections.abc import Callable

import torch
from torch import Tensor

import zoo
from zoo_formulanet import FormulaNetOptions
from zoo_formulanet.batches import collate
from zoo_formulanet.graph import RESERVED, Pair, read_formula, rows_of

_CONJECTURE = r"|- (!m. (!n. (((m + n) = (n + m)) /\ (m <= (m + (n * n))))))"
_STATEMENTS = (
    r"(p x), (~ (q x)) |- (?y. ((p y) /\ (~ (q y))))",
    r"|- (((\x. (f (g x))) y) = ((h (f y)) (g y)))",
    r"|- (!a. (!b. ((a ==> b) = ((~ a) \/ b))))",
)
_USAGE = (
    "A batch is one graph with a component for each formula. `symbols` and `owners` give each node's symbol "
    "and formula. `edges` (source, target) and `treelets` (head, left, right) hold node numbers. `sizes` has "
    "each formula's count of nodes. A row of `pairs` has the formula numbers of a conjecture, if the model "
    "is conditional, and of a statement. The softmax of `logits` is (not useful, useful)."
)


def declare(logits: Callable[..., Tensor], options: FormulaNetOptions, vocabulary: list[str]) -> zoo.Graph:
    rows = rows_of(vocabulary)
    conjecture, *statements = (
        read_formula(text, None).numbered(rows) for text in (_CONJECTURE, *_STATEMENTS)
    )
    graphs, _ = collate(
        [Pair(conjecture if options.conditional else None, each, None) for each in statements]
    )
    graphs = graphs._replace(symbols=torch.randint(len(rows), graphs.symbols.shape))
    first_axes = {
        "symbols": zoo.Axis("nodes"),
        "owners": zoo.Axis("nodes"),
        "edges": zoo.Axis("edges"),
        "treelets": zoo.Axis("treelets", min=0),
        "sizes": zoo.Axis("formulas"),
    }
    return zoo.Graph(
        logits,
        graphs._asdict(),
        ["logits"],
        axes={name: {0: axis} for name, axis in first_axes.items()},
        preprocessing={"symbols": [*RESERVED, *vocabulary]},
        usage=_USAGE,
    )
