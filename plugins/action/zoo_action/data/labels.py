"""From the label cells of a list to class names."""

import re
from collections.abc import Collection
from pathlib import Path

from zoo import ZooError, listing
from zoo.tables import read_lines, whole_number

_NAME_FILES = ("classInd.txt", "classes.txt", "class_names.txt", "label_map.txt")
_BRACKETED = re.compile(r"\[.*\]")  # as Python prints a list


def split_cells(cells: Collection[str], option: str) -> dict[str, tuple[str, ...]]:
    """The labels in each distinct cell."""
    separator = {"none": "", "space": " "}.get(option, option) if option != "auto" else _separator(cells)
    return {cell: _pieces(cell, separator) for cell in cells}


def _separator(cells: Collection[str]) -> str:
    """Names such as "Throwing, then catching" hold commas, so those count only between labels that recur."""
    filled = [cell for cell in cells if cell]
    if filled and all(map(_BRACKETED.fullmatch, filled)):
        return ","
    for separator in ";|":
        if any(separator in cell for cell in filled):
            return separator
    if all(re.fullmatch(r"\d+( +\d+)*", cell) for cell in filled):
        return " "
    pieces = [piece for cell in filled if "," in cell for piece in _pieces(cell, ",")]
    known = sum(piece in cells or piece.isdecimal() for piece in pieces)
    return "," if 2 * known > len(pieces) else ""


def _pieces(cell: str, separator: str) -> tuple[str, ...]:
    if not separator:
        return (cell,) if cell else ()
    if _BRACKETED.fullmatch(cell):
        pieces = [piece.strip(" '\"") for piece in cell[1:-1].split(separator)]
    else:
        pieces = [piece.strip() for piece in cell.split(separator)]
    return tuple(sorted({whole_number(piece) for piece in pieces if piece}))


def names_of_numbers(homes: dict[str, set[str]], folder: Path, option: str) -> dict[str, str]:
    """Names for labels that are numbers: from a file, or from the folders in which each label's clips lie."""
    if not all(label.isdecimal() for label in homes):
        return {}
    files = [Path(option), folder / option] if option else [folder / name for name in _NAME_FILES]
    if file := next((file for file in files if file.is_file()), None):
        return _from_file(file, homes)
    if option:
        raise ZooError(f"class_names: there is no file {option}. Check the path.")
    names = {label: min(folders) for label, folders in homes.items() if len(folders) == 1}
    return names if len(set(names.values()) - {""}) == len(homes) > 1 else {}


def _from_file(file: Path, labels: Collection[str]) -> dict[str, str]:
    """A name on each line, counted from 0, or each after its number."""
    lines = [text for _, text in read_lines(file)]
    numbered = [found for text in lines if (found := re.fullmatch(r"(\d+)[\s,:;]+(.+)", text))]
    names = (
        {int(pair[1]): pair[2] for pair in numbered}
        if len(numbered) == len(lines)
        else dict(enumerate(lines))
    )
    if unnamed := sorted(label for label in labels if int(label) not in names):
        raise ZooError(
            f"{file} has no name for the labels {listing(unnamed)}. Its lines count from 0, unless each "
            "begins with its number."
        )
    if len(set(names.values())) < len(names):
        raise ZooError(f"{file} gives two labels the same name. Make the names differ.")
    return {label: names[int(label)] for label in labels}
