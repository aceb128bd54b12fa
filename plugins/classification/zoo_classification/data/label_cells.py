"""Cells that may hold several labels."""

import re
from collections import Counter

from zoo.tables import whole_number

_BRACKETED = re.compile(r"\[(.*)\]")  # pandas writes a list as Python prints it


def choose_separator(option: str, cells: set[str], plural: bool) -> str:
    """The separator that `option` names or that the distinct `cells` show; "" if each is one label.

    Commas and spaces also occur inside names, as in `tench, Tinca tinca`. They separate only where the pieces
    are labels of other images too, and spaces only in a column with a `plural` name.
    """
    if option != "auto":
        return {"none": "", "space": " ", "tab": "\t"}.get(option, option)
    if cells and all(map(_BRACKETED.fullmatch, cells)):
        return ","
    for separator in ";|":
        if any(separator in cell.strip(separator) for cell in cells):
            return separator
    for separator in ", " if plural else ",":
        pieces = [split_cell(cell, separator) for cell in cells]
        uses = Counter(piece for labels in pieces for piece in labels)
        compound = [labels for labels in pieces if len(labels) > 1]
        shared = sum(all(uses[piece] > 1 for piece in labels) for labels in compound)
        if shared > len(compound) / 2 and (separator == "," or any(piece in cells for piece in uses)):
            return separator
    return ""


def split_cell(cell: str, separator: str) -> list[str]:
    if bracketed := _BRACKETED.fullmatch(cell):
        pieces = [piece.strip().strip("'\"") for piece in bracketed[1].split(separator)]
    else:
        pieces = [piece.strip() for piece in cell.split(separator)]
    return list(dict.fromkeys(whole_number(piece) for piece in pieces if piece))
