"""`zoo report`."""

from pathlib import Path

import click

import zoo
from zoo.cli import console


@click.command()
@click.argument("runs", metavar="RUN...", nargs=-1, required=True, type=click.Path(path_type=Path))
@click.option(
    "--out",
    type=click.Path(path_type=Path),
    metavar="FILE",
    help="Default: report.html in the run's folder or, for several runs, in this one.",
)
def report(runs: tuple[Path, ...], out: Path | None) -> None:
    """Write a page on a run, or compare several."""
    console.result(str(zoo.report(runs, out)))
