"""What a person sees of a run: a bar on a terminal, and plain lines in a log."""

import math
import sys
import time
from collections import deque
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from typing import TYPE_CHECKING, Any

from zoo.cli import console
from zoo_trainer.contract.events import RunInfo, StepInfo, Tracker
from zoo_trainer.errors import printable

if TYPE_CHECKING:
    from zoo.cli.bar import Bar

SECONDS_BETWEEN_LINES = 10.0
_WINDOW = 50  # steps that the rate and the data wait are averaged over
_LOSS_WINDOW = 10
_EMA = "ema_"


class Display(Tracker):
    """Shows the pace, the share of time spent waiting for data, the learning rate, losses and scores."""

    def __init__(self) -> None:
        self._bar: Bar | None = None  # made at the start, in the process that shows it
        self._recent: deque[StepInfo] = deque(maxlen=_WINDOW)
        self._total = 0
        self._first: tuple[int, float] | None = None
        self._last_line = -math.inf

    def on_start(self, run: RunInfo) -> None:
        self._total = run.total_steps
        self._bar = _start_bar(run.model, run.step, run.total_steps)

    def on_step(self, step: StepInfo) -> None:
        now = time.monotonic()
        self._recent.append(step)
        # The first step pays for warming up, so the time left is reckoned from its end.
        self._first = self._first or (step.step, now)
        if self._bar:
            self._bar.update(step.step, self._pace(now), self._losses())
        elif now - self._last_line >= SECONDS_BETWEEN_LINES or step.step == self._total:
            self._last_line = now
            console.message(f"step {step.step:,}/{self._total:,}  {self._pace(now)}  {self._losses()}")

    def on_metrics(self, row: Mapping[str, Any]) -> None:
        if row["split"] != "train":
            scores = {
                key: value for key, value in row.items() if key not in ("step", "epoch", "split", "seconds")
            }
            averaged = {
                key.removeprefix(_EMA): scores.pop(key) for key in list(scores) if key.startswith(_EMA)
            }
            title = f"{row['split']} at step {row['step']:,}:"
            console.message(f"{title}  {console.named_numbers(scores)}")
            if averaged:
                console.message(f"{'averaged:':>{len(title)}}  {console.named_numbers(averaged)}")

    def on_end(self, summary: Mapping[str, Any]) -> None:
        self.close()

    def close(self) -> None:
        if self._bar:
            self._bar.close()
            self._bar = None

    def _pace(self, now: float) -> str:
        latest = self._recent[-1]
        seconds = sum(step.seconds for step in self._recent) or math.inf
        rate = sum(step.samples for step in self._recent) / seconds
        waiting = sum(step.data_seconds for step in self._recent) / seconds
        first_step, first_time = self._first or (latest.step, now)
        # By the clock, so that validation and saving count too.
        each = (now - first_time) / (latest.step - first_step) if latest.step > first_step else latest.seconds
        left = duration(each * max(self._total - latest.step, 0))
        lr = "/".join(dict.fromkeys(f"{each:.3g}" for each in latest.rates.values()))
        pace = f"epoch {latest.epoch + 1}  {rate:,.1f} samples/s  data wait {waiting:.0%}  ETA {left}"
        return f"{pace}  lr {lr}" if lr else pace

    def _losses(self) -> str:
        """Each term's mean over the last steps that had it: a GAN may skip an update."""
        series: dict[str, list[float]] = {}
        for step in list(self._recent)[-_LOSS_WINDOW:]:
            for name, value in step.values.items():
                series.setdefault(name, []).append(value)
        if len(series) == 2 and all(values == series.get("loss") for values in series.values()):
            series = {"loss": series["loss"]}  # its only term would say the same again
        return console.named_numbers({name: sum(values) / len(values) for name, values in series.items()})


@contextmanager
def counter(label: str) -> Iterator[Callable[[int, int], None]]:
    """A function of (done, total) that shows how far a long pass is."""
    bar, last_line = _start_bar(label, 0, 0), time.monotonic()
    first: tuple[int, float] | None = None  # what comes before it is start-up

    def show(done: int, total: int) -> None:
        nonlocal last_line, first
        now = time.monotonic()
        first = first or (done, now)
        pace = f"  {(done - first[0]) / (now - first[1]):,.1f} samples/s" if now > first[1] else ""
        if bar:
            bar.update(done, *([pace.strip()] if pace else []), total=total)
        elif now - last_line >= SECONDS_BETWEEN_LINES:
            last_line = now
            console.message(f"{label} {done:,}/{total:,}{pace}")

    try:
        yield show
    finally:
        if bar:
            bar.close()


def duration(seconds: float) -> str:
    minutes, second = divmod(round(seconds), 60)
    hours, minute = divmod(minutes, 60)
    return f"{hours}:{minute:02}:{second:02}" if hours else f"{minute}:{second:02}"


def _start_bar(label: str, done: int, total: int) -> "Bar | None":
    if console.rank() or not sys.stderr.isatty():
        return None
    from zoo.cli.bar import Bar

    return Bar.start(printable(label), done, total)
