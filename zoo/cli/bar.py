"""A progress bar on stderr. Whatever else is printed meanwhile appears above it."""

import sys
import time

from rich.console import Console, ConsoleOptions, RenderResult
from rich.live import Live
from rich.progress_bar import ProgressBar
from rich.table import Table
from rich.text import Text

from zoo_trainer.errors import printable

_BAR_WIDTHS = (10, 40)
_SECONDS_BETWEEN_DRAWS = 0.2


class Bar:
    def __init__(self, terminal: Console, label: str, done: int, total: int) -> None:
        self._label, self._done, self._total = label, done, total
        self._lines: tuple[str, ...] = ()
        self._drawn = 0.0
        # No thread redraws it: a loader process that was forked meanwhile would inherit that thread's lock.
        self._live = Live(
            self, console=terminal, transient=True, auto_refresh=False, redirect_stdout=sys.stdout.isatty()
        )

    @classmethod
    def start(cls, label: str, done: int, total: int) -> "Bar | None":
        """None on a terminal that cannot redraw."""
        # Soft wrapping leaves a long command in one piece, so that it can be copied.
        terminal = Console(file=sys.stderr, markup=False, emoji=False, highlight=False, soft_wrap=True)
        if not terminal.is_interactive:
            return None
        bar = cls(terminal, label, done, total)
        bar._live.start(refresh=True)
        terminal.show_cursor()  # a killed process could not bring it back
        return bar

    def update(self, done: int, *lines: str, total: int | None = None) -> None:
        self._done, self._lines, self._total = done, lines, self._total if total is None else total
        if done == self._total or time.monotonic() - self._drawn >= _SECONDS_BETWEEN_DRAWS:
            self._drawn = time.monotonic()
            self._live.refresh()

    def close(self) -> None:
        self._live.stop()

    def __rich_console__(self, console: Console, options: ConsoleOptions) -> RenderResult:
        count = f"{self._done:,}/{self._total:,}" if self._total else ""
        narrowest, widest = _BAR_WIDTHS
        width = max(narrowest, min(widest, options.max_width - len(self._label) - len(count) - 2))
        top = Table.grid(padding=(0, 1))
        top.add_row(Text(self._label, "bold"), ProgressBar(self._total or None, self._done, width), count)
        yield top
        for line in self._lines:
            yield Text(printable(line), no_wrap=False, overflow="fold")
