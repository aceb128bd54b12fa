"""A formula as a graph in which variables have no names."""

from collections.abc import Container, Mapping
from itertools import chain, pairwise
from typing import NamedTuple

import numpy as np

import zoo
from zoo_formulanet.syntax import TURNSTILE, Call, FormulaError, Term, parse
from zoo_formulanet.tokens import Guess, Tokens

# No constant's name holds a bracket, so these and the binders, such as "(!)", clash with none.
RESERVED = UNKNOWN, VAR, VARFUNC = "(UNKNOWN)", "(VAR)", "(VARFUNC)"
_FOR_ALL = "(!)"
# They grow with the square of a node's arguments, so a short line could ask for all memory.
TREELETS = zoo.limits.Limit("ZOO_MAX_TREELETS", 10**6, "treelets")


class Graph(NamedTuple):
    """Integer arrays. A node's outgoing edges are consecutive in `targets`, in the order of its arguments."""

    symbols: np.ndarray  # (nodes,): rows of the embedding
    degrees: np.ndarray  # (nodes,): numbers of outgoing edges
    targets: np.ndarray  # (edges,)


class Pair(NamedTuple):
    """A raw sample. The label is 1 for a useful statement, and None in `predict`."""

    conjecture: Graph | None
    statement: Graph
    label: int | None


class Formula(NamedTuple):
    """A graph whose symbols are still names."""

    symbols: list[str]
    children: list[list[int]]

    def numbered(self, rows: Mapping[str, int]) -> Graph:
        return Graph(
            np.array([rows.get(symbol, 0) for symbol in self.symbols], np.int32),
            np.array([len(children) for children in self.children], np.int32),
            np.fromiter(chain.from_iterable(self.children), np.int32),
        )


def rows_of(vocabulary: list[str]) -> dict[str, int]:
    """Each symbol's row in the embedding. Row 0 is for all others."""
    return {symbol: row for row, symbol in enumerate([*RESERVED, *vocabulary])}


def read_formula(text: str, tokens: str | None, constants: Container[str] = ()) -> Formula:
    """`tokens` say which names are variables. Without them, all but the unbound `constants` are."""
    *assumptions, conclusion = parse(text)
    names = Guess(constants) if tokens is None else Tokens(tokens)
    if not assumptions:
        # The tokens leave the outermost for-alls out. Their variables are bound again, with the free ones.
        bodies = [conclusion]
        while isinstance(term := bodies[-1], Call) and _is_for_all(term):
            names.leave_free(term.variable)
            bodies.append(term.arguments[0])
        conclusion = bodies[max(len(bodies) - 1 - names.leading_for_alls(), 0)]
    builder = _Builder(names)
    root = builder.node(TURNSTILE)
    for assumption in assumptions:
        names.assume()
        builder.attach(assumption, root)
    builder.attach(conclusion, root)
    names.finish()
    formula = builder.close(root)
    degrees = [degree for degree in map(len, formula.children) if degree > 1]
    if (treelets := sum(degree * (degree - 1) for degree in degrees) // 2) > TREELETS.value:
        raise FormulaError(TREELETS.refusal(f"the formula has {treelets:,} treelets").rstrip("."))
    return formula


def _is_for_all(term: Call) -> bool:
    return term.head == "!" and bool(term.variable) and len(term.arguments) == 1


class _Builder:
    def __init__(self, names: Tokens | Guess) -> None:
        self._names = names
        self._symbols: list[str] = []
        self._children: list[list[int]] = []
        self._leaves: dict[str | int, int] = {}  # by a constant's name, or by a variable's binder
        self._free: dict[str, int] = {}  # the for-all of each free variable
        self._uses: list[tuple[int, int]] = []  # (binder, one of its variable's nodes)

    def node(self, symbol: str) -> int:
        self._symbols.append(symbol)
        self._children.append([])
        return len(self._symbols) - 1

    def attach(self, whole: Term, parent: int) -> None:
        """Visits terms in prefix order, as the tokens come. None marks the end of a binder's body."""
        binders: list[int] = []
        waiting: list[tuple[Term | None, int]] = [(whole, parent)]
        while waiting:
            term, parent = waiting.pop()
            if term is None:
                binders.pop()
                self._names.unbind()
                continue
            if isinstance(term, str):
                node = self._named(term, binders, applied=False)
            elif term.variable:
                self._names.bind(term.head, term.variable)
                binders.append(node := self.node(f"({term.head})"))
                waiting += [(argument, node) for argument in term.arguments[:0:-1]]
                waiting += [(None, node), (term.arguments[0], node)]
            else:
                node = self._named(term.head, binders, applied=True, infix=term.infix)
                waiting += [(argument, node) for argument in term.arguments[::-1]]
            self._children[parent].append(node)

    def _named(self, name: str, binders: list[int], applied: bool, infix: bool = False) -> int:
        meaning = self._names.resolve(name, infix)
        key: str | int
        if meaning is None:
            key = name
        elif isinstance(meaning, int):
            key = binders[meaning]
        else:
            key = self._free.get(meaning) or self._free.setdefault(meaning, self.node(_FOR_ALL))
        if not applied and key in self._leaves:
            return self._leaves[key]
        if isinstance(key, str):
            node = self.node(name)
        else:
            node = self.node(VARFUNC if applied else VAR)
            self._uses.append((key, node))
        if not applied:
            self._leaves[key] = node
        return node

    def close(self, root: int) -> Formula:
        """The for-alls of free variables go below `|-`, or above it if they must span assumptions too."""
        children, for_alls = self._children, list(self._free.values())
        spine = [*for_alls, root] if len(children[root]) > 1 else [root, *for_alls, children[root].pop()]
        for parent, child in chain(pairwise(spine), self._uses):
            children[parent].append(child)
        return Formula(self._symbols, children)
