"""One self-contained HTML page on a run, or on several side by side. It reads only the run folders."""

import os
from collections.abc import Iterable
from pathlib import Path

from zoo.report.page import render
from zoo.report.runs import read_runs
from zoo_trainer import storage
from zoo_trainer.errors import ZooError

__all__ = ["write_report"]

_Path = str | os.PathLike[str]


def write_report(run_folders: _Path | Iterable[_Path], out_path: _Path) -> Path:
    """Write the page in one step, so that a browser never finds half of it. Runs may be in progress."""
    folders = [run_folders] if isinstance(run_folders, str | os.PathLike) else run_folders
    out = Path(out_path)
    if out.suffix.lower() not in (".html", ".htm"):  # also keeps it from replacing a file of the run
        raise ZooError(f"Cannot write the report to {out}: its name must end in .html.")
    page = render(read_runs([Path(folder) for folder in folders]))
    with storage.writing(out):
        out.parent.mkdir(parents=True, exist_ok=True)
    storage.write_bytes(out, page.encode("utf-8", "backslashreplace"))
    return out
