"""Labels that are real numbers, in the spellings of spreadsheets."""

import math
import re
from collections.abc import Collection

_PLAIN = re.compile(r"[-+]?(\d+[.,]?\d*|[.,]\d+)(e[-+]?\d+)?", re.IGNORECASE | re.ASCII)
_GROUPED = re.compile(r"[-+]?\d{1,3}(?P<mark>[,. '])\d{3}((?P=mark)\d{3})*(?!(?P=mark))[.,]\d+", re.ASCII)
_PAIR = re.compile(r"([-+]?\d+),(\d+)", re.ASCII)
_MEASURE = re.compile(r"[^\w.]{0,2}\d+([.,]\d+)? ?[^\d\s]{0,5}")  # such as 1.5 kg or $3.20
_MOSTLY = 0.8
_MANY_VALUES = 20


def value_of(label: str) -> float | None:
    label = " ".join(label.split()).replace("\N{MINUS SIGN}", "-")
    if grouped := _GROUPED.fullmatch(label):
        label = label.replace(grouped["mark"], "")
    value = float(label.replace(",", ".")) if _PLAIN.fullmatch(label) else math.nan
    return value if math.isfinite(value) else None


def are_real(labels: Collection[str]) -> bool:
    """Whether these distinct labels are meant as real numbers, though a few may be mistyped."""
    values = [value for label in labels if (value := value_of(label)) is not None]
    if len(values) < 3 or all(value.is_integer() for value in values):
        decimals = sum(bool(_MEASURE.fullmatch(label) and re.search(r"\d[.,]\d", label)) for label in labels)
        return not values and decimals > max(_MANY_VALUES, len(labels) / 2)
    pairs = [pair for label in labels if (pair := _PAIR.fullmatch(label))]
    is_junk = len(values) < _MOSTLY * len(labels) or any(label.count(",") > 1 for label in labels)
    return not is_junk and (not pairs or _are_decimals([(pair[1], pair[2]) for pair in pairs]))


def _are_decimals(pairs: list[tuple[str, str]]) -> bool:
    """3,5 may be the classes 3 and 5. Such lists have no sign, padding or repeat, and seldom descend."""
    if any(whole[0] == "-" or whole == part or (part[0] == "0" and len(part) > 1) for whole, part in pairs):
        return True
    backwards = sum(int(whole) > int(part) for whole, part in pairs) > _MOSTLY * len(pairs)
    return len(pairs) > _MANY_VALUES and (backwards or len({whole for whole, _ in pairs}) == 1)
