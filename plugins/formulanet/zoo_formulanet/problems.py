"""The lines of a HolStep file: conjectures, each with its statements.

- `N`, `C`: A conjecture's name and formula.
- `+`, `-`, `?`: A statement for it that is useful, not useful, or unlabelled. Only `predict` reads the last
  kind.
- `D`, `A`: A dependency's name and formula, which are not used.
- `T`: The tokens of the formula above, in prefix order. They say which names are constants (`c`), free (`f`)
  and bound (`b`), and must agree with the formula.
"""

import re
from collections.abc import Callable, Container
from dataclasses import dataclass, field
from pathlib import Path

import zoo
from zoo.tables import read_lines
from zoo_formulanet.graph import Formula, read_formula
from zoo_formulanet.syntax import FormulaError

LABELS = {"-": 0, "+": 1, "?": None}

_MARKERS = {*"NCDAT", *LABELS}
_FORMULA_LINE = re.compile(rb"(?:^|[\r\n])\s*[CA+?-]\s[^\r\n]*\|-")
_HEAD_BYTES = 1 << 14


@dataclass
class Entry:
    """A formula as it stands in a file."""

    marker: str
    line: int
    text: str
    tokens: str | None = None

    def read(self, file: object, constants: Container[str] | None = None) -> Formula:
        """With `constants`, an entry may lack its tokens."""
        try:
            if self.tokens is None and constants is None:
                raise FormulaError("no `T` line follows the formula")
            return read_formula(self.text, self.tokens, constants or ())
        except FormulaError as error:
            raise zoo.SampleError(f"{file}, line {self.line}: {error}. Mend or remove it.") from None


@dataclass
class Problem:
    name: str
    conjecture: Entry
    statements: list[Entry] = field(default_factory=list)


def is_holstep(path: Path) -> bool:
    """By its name or its first lines, since HolStep's files have no suffix."""
    if not path.is_file() or path.name.upper().startswith("README") or zoo.downloads.is_archive(path):
        return False
    if path.name.isdecimal():
        return True
    try:
        with path.open("rb") as file:
            head = file.read(_HEAD_BYTES)
    except OSError as error:
        raise zoo.ZooError(f"Cannot read {path}: {error.strerror}. Check its permissions.") from error
    return bool(_FORMULA_LINE.search(head.replace(b"\0", b"").lstrip(b"\xef\xbb\xbf\xfe\xff")))


def files_in(folder: Path, ignore: Callable[[str, str], object]) -> list[str]:
    """The relative names of the HolStep files, at any depth."""
    found = []
    for prefix, _, names in zoo.files.walk(folder, ignore, once=True):
        for name in (prefix + name for name in names):
            if is_holstep(folder / name):
                found.append(name)
            elif not name.rpartition("/")[2].upper().startswith(("README", "LICEN")):
                ignore("files of other kinds, ignored", name)
    return found


def read_problems(path: Path) -> list[Problem]:
    """HolStep has one a file, but files may be joined. Formulas are not parsed yet."""
    problems: list[Problem] = []
    name, untokenised = "", None

    def malformed(cause: str) -> zoo.ZooError:
        return zoo.ZooError(f"{path}, line {number}: {cause}. Mend the line, or remove the file.")

    for number, line in read_lines(path):
        marker, content = line[0], line[1:].strip()
        if marker not in _MARKERS or line[1:2].strip():
            raise malformed(f"it starts with {line[:12]!r}, not with one of N C D A T + - ? and a space")
        if name and marker != "C":
            raise malformed(f"the conjecture {name} has no `C` line")
        if marker == "T":
            if untokenised is None:
                raise malformed("these tokens follow no formula")
            untokenised.tokens, untokenised = content, None
            continue
        untokenised = None if marker in "ND" else Entry(marker, number, content)
        if marker == "N":
            name = content or "without a name"
        elif untokenised and marker == "C":
            problems.append(Problem(name, untokenised))
            name = ""
        elif untokenised and marker in LABELS:
            if not problems:
                raise malformed("this statement comes before any conjecture, which is a `C` line")
            problems[-1].statements.append(untokenised)
    if name:
        raise malformed(f"the conjecture {name} has no `C` line")
    return problems
