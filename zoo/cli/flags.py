"""The flags that several commands share. One that is not given arrives as None, and changes nothing."""

from collections.abc import Callable
from pathlib import Path
from typing import Any

import click

from zoo.cli import completion

Decorator = Callable[[Any], Any]


def together(*decorators: Decorator) -> Decorator:
    def decorate(command: Any) -> Any:
        for decorator in reversed(decorators):
            command = decorator(command)
        return command

    return decorate


def repeatable(*names: str, **settings: Any) -> Decorator:
    return click.option(
        *names, multiple=True, callback=lambda _c, _p, values: list(values) or None, **settings
    )


def count(name: str, help: str, metavar: str = "N") -> Decorator:
    return click.option(name, type=int, metavar=metavar, help=help)


def data(help: str, required: bool = False) -> Decorator:
    return repeatable("--data", metavar="PATH", required=required, shell_complete=completion.paths, help=help)


def load() -> Decorator:
    return repeatable(
        "--load",
        metavar="[PART=]SRC",
        shell_complete=completion.paths,
        help="Weights: a run, a file, a URL, a Hugging Face name or a registry name. Repeatable.",
    )


model = click.argument("model", shell_complete=completion.models)
target = click.argument("target", metavar="RUN|FILE|MODEL", shell_complete=completion.targets)
as_json = click.option("--json", "as_json", is_flag=True, help="Print JSON.")
recipe = click.option(
    "--recipe", metavar="NAME", shell_complete=completion.recipes, help="A preset, such as quick or paper."
)
config = click.option(
    "--config",
    type=click.Path(path_type=Path),
    metavar="FILE",
    help="Options in TOML; they beat the recipe's.",
)
settings = click.option(
    "--set",
    "settings",
    multiple=True,
    metavar="KEY=VALUE",
    shell_complete=completion.settings,
    help="Any option; `zoo info MODEL` lists them. Repeatable.",
)
length = together(count("--epochs", "Length of the run."), count("--steps", "Length of the run, in steps."))
device = click.option("--device", metavar="NAME", help="auto, cpu, mps, cuda, cuda:N, or a list: cuda:0,2.")
devices = count("--devices", "Processes to start on this machine.")
workers = count("--workers", "Loader processes per device.")
eval_batch_size = click.option(
    "--batch-size", "eval_batch_size", type=click.IntRange(min=1), metavar="N", help="Samples per batch."
)
