"""`zoo plugin new`."""

import os
import shlex
from pathlib import Path

import click

from zoo.cli import console
from zoo.scaffold.writing import TEMPLATES, NewPlugin, missing_base, new_plugin


@click.command()
@click.argument("name")
@click.option(
    "--out", type=click.Path(path_type=Path), metavar="DIR", help="The package's folder; by default ./NAME."
)
@click.option("--template", type=click.Choice(TEMPLATES), default=TEMPLATES[0], show_default=True)
def new(name: str, out: Path | None, template: str) -> None:
    """Write a working plugin with a model called NAME."""
    plugin = NewPlugin(name, new_plugin(name, out=out, template=template))
    # To pip, a bare word is a package on PyPI.
    folder = shlex.quote(os.path.join(os.curdir, plugin.folder))
    console.result(f"Wrote the package {plugin.package} to {plugin.folder}. Next:")
    for command in (
        *missing_base(template),
        f"pip install -e {folder}",
        f"zoo train {name}",
        f"zoo plugin check {name}",
    ):
        console.result(f"  {command}")
    console.result(f"The network is in {plugin.folder / plugin.module / 'model.py'}.")
