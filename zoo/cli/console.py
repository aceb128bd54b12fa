"""Results go to stdout and messages to stderr. Among several ranks, only the first speaks."""

import json
import logging
import math
import os
import shutil
import sys
import textwrap
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from typing import Any

import click

from zoo_trainer.errors import printable

_GAP = "  "
_WIDEST_COLUMN = 36  # a longer cell pushes its own row aside, not every row
_NARROWEST_WRAP = 24


def rank() -> int:
    return int(os.environ.get("RANK", 0)) if int(os.environ.get("WORLD_SIZE", 1)) > 1 else 0


def result(text: str = "", *, bold: bool = False) -> None:
    if rank() == 0:
        encoding = sys.stdout.encoding or "utf-8"
        text = printable(text).encode(encoding, "backslashreplace").decode(encoding)
        click.secho(text, bold=bold or None)


def result_json(value: Any, *, indent: int | None = 2) -> None:
    """Strict JSON: a number that is not finite becomes null."""
    if rank() == 0:
        click.echo(json.dumps(_plain(value), indent=indent, allow_nan=False))


def heading(text: str) -> None:
    result()
    result(text, bold=True)


def table(rows: Sequence[Sequence[object]], header: Sequence[str] = (), indent: str = "") -> None:
    """Aligned columns. Off a terminal each row is one line, for grep; on one, the last column wraps."""
    cells = [[printable(str(cell)).replace("\n", " ") for cell in row] for row in (header, *rows) if row]
    widths = [
        max((len(cell) for cell in column if len(cell) <= _WIDEST_COLUMN), default=0)
        for column in zip(*cells, strict=True)
    ]
    margin = len(indent) + sum(width + len(_GAP) for width in widths[:-1])
    room = shutil.get_terminal_size().columns if sys.stdout.isatty() else 0
    for number, row in enumerate(cells):
        start = indent + "".join(
            cell.ljust(width) + _GAP for cell, width in zip(row[:-1], widths, strict=False)
        )
        line = start + row[-1]
        if len(line) > room >= margin + _NARROWEST_WRAP and row[-1]:
            line = textwrap.fill(
                row[-1], room, initial_indent=start, subsequent_indent=" " * margin, break_long_words=False
            )
        result(line.rstrip(), bold=bool(header) and number == 0)


def message(text: str, colour: str | None = None) -> None:
    if rank() == 0:
        _to_stderr(text, colour)


def error(text: str) -> None:
    """Any rank may be the one that knows the cause."""
    _to_stderr(f"Error on rank {rank()}: {text}" if rank() else f"Error: {text}", "red")


def number(value: Any) -> str:
    """A value as a person reads it."""
    if isinstance(value, float):
        return f"{value:.3g}" if value and not 1e-3 <= abs(value) < 1e5 else f"{value:.4f}"
    return f"{value:,}" if type(value) is int else str(value)


def named_numbers(values: Mapping[str, Any]) -> str:
    return _GAP.join(f"{name} {number(value)}" for name, value in values.items())


def counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}" + ("" if count == 1 else "s")


class _MessageHandler(logging.Handler):
    def emit(self, record: logging.LogRecord) -> None:
        if record.levelno >= logging.WARNING:
            message(f"Warning: {record.getMessage()}", "yellow")
        else:
            message(record.getMessage())


_HANDLER = _MessageHandler(logging.INFO)


def show_messages() -> None:
    """Print the "zoo" logger's messages from now on. Calling it again changes nothing."""
    logger = logging.getLogger("zoo")
    logger.addHandler(_HANDLER)
    logger.setLevel(min(logger.getEffectiveLevel(), logging.INFO))


@contextmanager
def messages_shown() -> Iterator[None]:
    logger = logging.getLogger("zoo")
    level, were_shown = logger.level, _HANDLER in logger.handlers
    show_messages()
    try:
        yield
    finally:
        logger.setLevel(level)
        if not were_shown:
            logger.removeHandler(_HANDLER)


def _to_stderr(text: str, colour: str | None) -> None:
    coloured = colour and sys.stderr.isatty() and not os.environ.get("NO_COLOR")
    text = printable(text)
    # sys.stderr is looked up each time, since a progress bar replaces it. A closed one must not end a run.
    with suppress(OSError):
        sys.stderr.write((click.style(text, fg=colour) if coloured else text) + "\n")
        sys.stderr.flush()


def _plain(value: Any) -> Any:
    if isinstance(value, float):
        return value if math.isfinite(value) else None
    if value is None or isinstance(value, str | int):
        return value
    if isinstance(value, Mapping):
        return {str(key): _plain(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [_plain(item) for item in value]
    return _plain(value.tolist()) if hasattr(value, "tolist") else str(value)
