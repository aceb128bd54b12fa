"""`zoo report`."""

from pathlib import Path

import click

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
    from zoo.report import write_report

    page = out or (runs[0] if len(runs) == 1 else Path())
    if out is None or out.is_dir():
        page /= "report.html"
    write_report(list(runs), page)
    console.result(str(page))
