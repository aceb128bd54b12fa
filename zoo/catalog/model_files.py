"""FILE.py:NAME. Only a name that the user gives is imported, never one that a run or a file stores."""

import os
import re
import shlex
import sys
import traceback
from collections.abc import Sequence
from contextlib import redirect_stdout
from pathlib import Path
from typing import Any

from zoo_trainer.errors import ZooError, suggest

_REFERENCE = re.compile(r"(.+\.py)(?::([\w.]*))?", re.DOTALL)


class NotImported(ZooError):
    """A stored name leads to a file."""

    def __init__(self, reference: str, holder: object, source: str = "") -> None:
        """`holder` stores the `reference`. `source` is that holder as the user gave it, if it is weights."""
        self._reference, self._source = reference, source
        self._cause = f"{holder} needs the code in {reference}, and zoo imports only a file that you name."
        how = f"as the model, with load={source!r}" if source else "as the model"
        super().__init__(f"{self._cause} If you trust it, give {reference!r} {how}.")

    def with_command(self, words: Sequence[str]) -> str:
        """The message, with the command line of these `words` mended."""
        words = list(words)
        places = [
            at for at in range(1, len(words)) if words[at] == self._source and words[at - 1] != "--load"
        ]
        if words[0] == "resume":
            words += ["--model", self._reference]
        elif places and words[0] not in ("train", "finetune"):
            words[places[0] : places[0]] = [self._reference, "--load"]
        else:
            words.insert(1, self._reference)
        return f"{self._cause} If you trust it, type:\n  {shlex.join(['zoo', *words])}"


def names_file(model: object) -> bool:
    return isinstance(model, str | os.PathLike) and _REFERENCE.fullmatch(os.fspath(model)) is not None


def import_named(reference: str) -> tuple[Any, str]:
    """What FILE.py:NAME names, and that reference with the file's full path."""
    from zoo.catalog.by_path import import_file

    file, _, name = reference.rpartition(":") if not reference.endswith(".py") else (reference, "", "")
    path = Path(os.path.abspath(os.path.expanduser(file)))
    if not path.is_file():
        near = suggest(path.name, (other.name for other in path.parent.glob("*.py")))
        raise ZooError(f"There is no file {file}.{near or ' Check the path.'}")
    try:
        with redirect_stdout(sys.stderr):  # a command's results go to stdout
            found: Any = import_file(path)
    except (Exception, SystemExit) as error:
        lines = [
            f", line {f.lineno},"
            for f in traceback.extract_tb(error.__traceback__)
            if f.filename == str(path)
        ]
        raise ZooError(
            f"Importing {file}{lines[-1] if lines else ''} raised {type(error).__name__}: {error}. Mend it, "
            'and put what only a script should do under `if __name__ == "__main__":`.'
        ) from error
    own = [key for key, value in vars(found).items() if getattr(value, "__module__", "") == found.__name__]
    if not name:
        raise ZooError(f"Name the model in {file} too, as {file}:{own[-1] if own else 'NAME'}.")
    try:
        for part in name.split("."):
            found = getattr(found, part)
    except AttributeError:
        raise ZooError(f"{file} defines no '{name}'.{suggest(name, own)}") from None
    return found, f"{path}:{name}"
