"""HTML in which every string is text, unless `tag` made it."""

import html
import math
from collections.abc import Iterable, Sequence
from typing import Any, TypeGuard


class Markup(str):
    __slots__ = ()


def joined(*parts: Any) -> Markup:
    """Nested iterables are flattened, None is dropped, and all that is not `Markup` is escaped."""
    pieces = []
    for part in parts:
        if isinstance(part, Markup):
            pieces.append(str(part))
        elif isinstance(part, Iterable) and not isinstance(part, str):
            pieces.append(joined(*part))
        elif part is not None:
            pieces.append(html.escape(str(part)))
    return Markup("".join(pieces))


def tag(name: str, /, *children: Any, **attributes: Any) -> Markup:
    """`class_` is `class`, and `aria_label` is `aria-label`. An attribute of None is left out."""
    written = "".join(
        f' {key.rstrip("_").replace("_", "-")}="{html.escape(str(value))}"'
        for key, value in attributes.items()
        if value is not None
    )
    closing = "" if name in ("img", "input", "meta", "link") else f"</{name}>"
    return Markup(f"<{name}{written}>{joined(*children)}{closing}")


def is_number(value: Any) -> TypeGuard[float]:
    return type(value) in (int, float) and math.isfinite(value)


def shown(value: Any) -> str:
    """A JSON value for people."""
    if isinstance(value, str):
        return value
    if isinstance(value, bool):
        return str(value).lower()
    if isinstance(value, int):
        return f"{value:,}"
    if isinstance(value, float):
        return f"{value:,.0f}" if 1e4 <= abs(value) < 1e12 else f"{value:.4g}"
    if isinstance(value, dict):
        return ", ".join(f"{key}: {shown(item)}" for key, item in value.items())
    return ", ".join(map(shown, value)) if isinstance(value, list) else "n/a"


def table(header: Sequence[Any], rows: Iterable[Sequence[Any]]) -> Markup:
    """Cells are JSON values or `Markup`."""
    head = tag("thead", tag("tr", (tag("th", cell) for cell in header))) if header else None
    body = (
        tag("tr", (tag("td", shown(c), class_="number" if is_number(c) else None) for c in row))
        for row in rows
    )
    return tag("div", tag("table", head, tag("tbody", body)), class_="scroll")


def note(*text: Any) -> Markup:
    return tag("p", *text, class_="note")


def card(title: Any, *content: Any) -> Markup:
    return tag("div", tag("h3", title), *content, class_="card")
