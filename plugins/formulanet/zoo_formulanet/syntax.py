"""The text of a formula as a tree. Formulas nest deeper than Python may recurse, so nothing here does."""

import re
from typing import NamedTuple

TURNSTILE = "|-"

_LEXEME = re.compile(r"[(),]|[^\s(),]+")
_BINDER = re.compile(r"(\?!|[!?@\\]|lambda)(.+)\.")


class FormulaError(ValueError):
    """What is wrong with a formula or its tokens. The caller adds where it stands."""


class Call(NamedTuple):
    """A function with its arguments, or a binder of `variable` with its body and then any arguments."""

    head: str
    arguments: list["Term"]
    variable: str = ""
    infix: bool = False


Term = str | Call


def parse(formula: str) -> list[Term]:
    """The assumptions of `a, b |- c`, then its conclusion. `((f x) y)` and `(x f y)` both become f(x, y)."""
    items: list[Term] = []
    around: list[list[Term]] = []
    for lexeme in _LEXEME.findall(formula):
        if lexeme == "(":
            around.append(items)
            items = []
        elif lexeme != ")":
            items.append(lexeme)
        elif around:
            term = _bracket(items)
            items = around.pop()
            items.append(term)
        else:
            raise FormulaError("a `)` closes no bracket")
    if around:
        raise FormulaError(f"the formula ends {len(around):,} `)` short")
    terms, separators = items[::2], items[1::2]
    if items[:1] == [TURNSTILE]:
        terms, separators = items[1:], [TURNSTILE]
    elif len(terms) != len(separators) + 1:
        separators = []
    expected = [","] * (len(terms) - 2) + [TURNSTILE]
    if separators != expected or TURNSTILE in terms or (items[0] == TURNSTILE and len(terms) != 1):
        raise FormulaError("a formula is `|- CONCLUSION` or `A, B |- CONCLUSION`, each part fully bracketed")
    return terms


def _bracket(items: list[Term]) -> Call:
    if TURNSTILE in items:
        raise FormulaError("`|-` stands inside a bracket")
    if len(items) == 3 and isinstance(items[1], str):
        return Call(items[1], [items[0], items[2]], infix=True)
    if len(items) != 2:
        raise FormulaError("a bracket is none of `(f x)`, `(a op b)` and `(!x. body)`")
    function, argument = items
    if not isinstance(function, str):
        function.arguments.append(argument)
        return function
    if function[-1] == "." and (binder := _BINDER.fullmatch(function)):
        return Call(binder[1], [argument], binder[2])
    return Call(function, [argument])
