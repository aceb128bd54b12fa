"""A tiny data set in HolStep's format. A statement is useful if it has its conjecture's operator."""

import random
from pathlib import Path

_OPERATORS = ("+", "*")
_FILES = {"train": 16, "test": 4}
_STATEMENTS = 12


def _term(chance: random.Random, operator: str, depth: int) -> tuple[str, str]:
    """Its text and its tokens."""
    if not depth:
        return chance.choice([("m", "f0"), ("n", "f1"), ("_0", "c_0"), ("(SUC n)", "cSUC f1")])
    left, right = (_term(chance, operator, chance.randrange(depth)) for _ in range(2))
    return f"({left[0]} {operator} {right[0]})", f"c{operator} {left[1]} {right[1]}"


def _lines(chance: random.Random, marker: str, operator: str) -> str:
    left, right = (_term(chance, operator, depth) for depth in (2, 1))
    relation = chance.choice(["=", "<="])
    return f"{marker} |- ({left[0]} {relation} {right[0]})\nT c{relation} {left[1]} {right[1]}\n"


def write(folder: Path) -> Path:
    chance = random.Random(0)
    for split, count in _FILES.items():
        (folder / split).mkdir()
        for number in range(1, count + 1):
            own = _OPERATORS[number % 2]
            lines = [f"N {split.upper()}_{number}\n", _lines(chance, "C", own)]
            for operator in _OPERATORS * (_STATEMENTS // 2):
                lines.append(_lines(chance, "+" if operator == own else "-", operator))
            (folder / split / f"{number:04}").write_text("".join(lines))
    return folder
