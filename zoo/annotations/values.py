"""The values in annotation files, as tools write them."""

import math
import re
from typing import Any

import numpy as np

from zoo_trainer.errors import ZooError


def number(value: Any, what: str, where: str) -> float:
    """A finite number from JSON or text, which may have a decimal comma."""
    text = value
    if isinstance(value, str) and not re.fullmatch(r"\s*[1-9]\d{0,2},\d{3}\s*", value):  # or is it thousands?
        text = value.replace(",", ".")
    try:
        result = math.nan if isinstance(text, bool) else float(text)
    except (TypeError, ValueError, OverflowError):
        result = math.nan
    if not abs(result) < 1e30:
        problem = "is missing" if value in (None, "") else f"is {str(value)[:40]!r}, not a plain number"
        raise ZooError(f"{where}: {what} {problem}. Mend it, or export the annotations again.")
    return result


def stated_size(width: Any, height: Any) -> tuple[float, float] | None:
    """None for the blanks and zeros that tools write when they do not know."""
    try:
        size = number(width, "", ""), number(height, "", "")
    except ZooError:
        return None
    return size if min(size) > 0 else None


def is_set(flag: Any) -> bool:
    """Whether a flag is on, however a tool spells it."""
    return str(flag).strip().lower() not in ("", "0", "0.0", "false", "no", "none", "unspecified")


def identifier(value: Any) -> str:
    """The same for 7, 7.0 and "7"."""
    return str(int(value) if isinstance(value, float) and value.is_integer() else value).strip()


def lower_keys(entry: Any, where: str) -> dict[str, Any]:
    """A JSON object as a dict with lower-case keys."""
    if not isinstance(entry, dict):
        raise ZooError(f"{where}: expected an object with named fields, not {str(entry)[:40]!r}. Mend it.")
    return {key.strip().lower(): value for key, value in entry.items()}


def points_of(values: Any, where: str) -> np.ndarray:
    """(points, 2), from a flat list or a list of pairs."""
    if not isinstance(values, list):
        raise ZooError(f"{where}: the outline is {str(values)[:40]!r}, not a list of points. Mend it.")
    flat = [each for value in values for each in (value[:2] if isinstance(value, list) else [value])]
    if len(flat) % 2:
        raise ZooError(
            f"{where}: the outline has {len(flat)} values, which are not pairs of x and y. Mend it."
        )
    return np.array([number(value, "a point's value", where) for value in flat]).reshape(-1, 2)
