"""CSV files that are safe to open in a spreadsheet."""

import csv
import io
import math
import unicodedata
from collections.abc import Iterable, Sequence
from numbers import Real
from pathlib import Path
from typing import Any

from zoo_trainer.storage.files import write_bytes

_FORMULA_STARTS = ("=", "+", "-", "@")


def write_table(path: str | Path, columns: Sequence[str], rows: Iterable[Sequence[Any]]) -> Path:
    """Write a CSV file in one step. Text that a spreadsheet would run gets an apostrophe; None is empty."""
    text = io.StringIO()
    table = csv.writer(text, quoting=csv.QUOTE_NONNUMERIC)
    table.writerow(map(_cell, columns))
    table.writerows(map(_cell, row) for row in rows)
    # Excel reads a file without the byte order mark in the machine's code page.
    write_bytes(Path(path), text.getvalue().encode("utf-8-sig", "backslashreplace"))
    return Path(path)


def _cell(value: Any) -> Any:
    if isinstance(value, Real) and math.isfinite(value):
        return value
    text = "" if value is None else str(value)
    # Spreadsheets skip leading blanks, and some take the full-width signs for the plain ones.
    start = unicodedata.normalize("NFKC", text.lstrip()[:1])
    return f"'{text}" if start in _FORMULA_STARTS or text.startswith(("\t", "\r")) else text
