"""Shell completion of models, recipes and options. It reads records only, so it is instant."""

import logging
import os
import re
from pathlib import Path
from typing import Any

import click
from click.shell_completion import (
    BashComplete,
    CompletionItem,
    add_completion_class,
    shell_complete,
    split_arg_string,
)

import zoo
from zoo_trainer.errors import ZooError

_WORD_BREAKS = "=:"


def answer_shell(root: click.Command, request: str) -> int:
    # A warning would land in the middle of the user's line.
    logging.getLogger("zoo").addHandler(logging.NullHandler())
    add_completion_class(_Bash)
    return shell_complete(root, {}, "zoo", "_ZOO_COMPLETE", request)


def models(_context: click.Context, _parameter: click.Parameter, typed: str) -> list[CompletionItem]:
    return [
        CompletionItem(model["name"] + ("/" if model["family"] else ""), help=model["summary"])
        for model in zoo.list_models()
        if model["name"].startswith(typed) and model["installed"] and not model["error"]
    ]


def paths(_context: click.Context, _parameter: click.Parameter, typed: str) -> list[CompletionItem]:
    return [CompletionItem(typed, type="file")]


def targets(context: click.Context, parameter: click.Parameter, typed: str) -> list[CompletionItem]:
    """Models and the files that match, since a shell completes files only if nothing else is offered."""
    found = models(context, parameter, typed)
    if not found:
        return paths(context, parameter, typed)
    nearby = [
        path for path in sorted(Path().iterdir()) if path.name.startswith(typed) and path.name[0] != "."
    ]
    return found + [CompletionItem(path.name + ("/" if path.is_dir() else "")) for path in nearby]


def recipes(context: click.Context, _parameter: click.Parameter, typed: str) -> list[CompletionItem]:
    return [CompletionItem(name) for name in _about(context).get("recipes", ()) if name.startswith(typed)]


def settings(context: click.Context, _parameter: click.Parameter, typed: str) -> list[CompletionItem]:
    from zoo.inspection.describe import common_options

    options = _about(context).get("options") or common_options()
    if "=" in typed:
        pairs = (f"{option['name']}={choice}" for option in options for choice in option["choices"])
        return [CompletionItem(pair) for pair in pairs if pair.startswith(typed)]
    return [
        CompletionItem(f"{option['name']}=", help=option["description"])
        for option in options
        if option["name"].startswith(typed)
    ]


def _about(context: click.Context) -> dict[str, Any]:
    """What is known of the model on the line so far; nothing if there is none."""
    from zoo.catalog.model_files import names_file
    from zoo.inspection.describe import model_info, run_info

    # Parsing stops at the unfinished flag, which leaves the arguments before it in `args`.
    given = (*(context.params.get(name) for name in ("model", "target", "run")), *context.args)
    name = next((str(word) for word in given if isinstance(word, str | Path)), "")
    try:
        model = run_info(Path(name))["model"] if Path(name, "summary.json").is_file() else name
        return {} if names_file(model) else model_info(model)  # a key press must run no file
    except (ZooError, OSError):
        return {}


class _Bash(BashComplete):
    """Bash ends a word at "=" and ":", and would put a space after `KEY=`."""

    source_template = BashComplete.source_template.replace(
        "COMPREPLY+=($value)",
        'COMPREPLY+=("$value")\n            [[ $value == *[=/] ]] && compopt -o nospace',
    )

    def get_completion_args(self) -> tuple[list[str], str]:
        pieces = [*split_arg_string(os.environ["COMP_WORDS"]), ""][1 : int(os.environ["COMP_CWORD"]) + 1]
        words: list[str] = []
        for piece in pieces:
            if words and piece and (piece in _WORD_BREAKS or words[-1].endswith(tuple(_WORD_BREAKS))):
                words[-1] += piece
            else:
                words.append(piece)
        return words[:-1], words[-1] if words else ""

    def format_completion(self, item: CompletionItem) -> str:
        # Bash replaces only what follows the last break in the word being typed.
        _, typed = self.get_completion_args()
        kept = re.sub(f"[^{_WORD_BREAKS}]*$", "", typed)
        return f"{item.type},{item.value.removeprefix(kept)}"
