"""One self-contained HTML page on a run, or on several side by side. It reads only the run folders."""

import os
from collections.abc import Iterable
from pathlib import Path

from zoo.reporting.page import SIGNATURE, render
from zoo.reporting.runs import read_runs
from zoo_trainer.errors import ZooError
from zoo_trainer.storage.files import write_bytes, write_errors

Place = str | os.PathLike[str]


def report(runs: Place | Iterable[Place], out: Place | None = None) -> Path:
    """Write the page on one run or several, which may be in progress, and return its path.

    By default it is report.html in the run's folder or, for several runs, in the working folder.
    """
    folders = [Path(run).expanduser() for run in ([runs] if isinstance(runs, str | os.PathLike) else runs)]
    records = read_runs(folders)
    path = Path(out).expanduser() if out is not None else folders[0] if len(records) == 1 else Path()
    if path.is_dir():
        path /= "report.html"
        if path.is_file() and path.parent not in folders and SIGNATURE.encode() not in path.read_bytes():
            raise ZooError(
                f"{path} is not a report of zoo's. To replace it, or for another name: --out FILE."
            )
    if path.suffix.lower() not in (".html", ".htm"):  # also keeps it from replacing a file of the run
        raise ZooError(f"Cannot write the report to {path}: its name must end in .html.")
    page = render(records)
    with write_errors(path):
        path.parent.mkdir(parents=True, exist_ok=True)
    write_bytes(path, page.encode("utf-8", "backslashreplace"))  # a browser never finds half of it
    return path
