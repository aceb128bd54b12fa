"""A run's progress, as plain lines in a log and as a bar on a terminal."""

import io
import logging
import pickle
import re
import sys
from pathlib import Path

import pytest

from zoo import RunInfo, StepInfo
from zoo.cli import console, progress


class Terminal(io.StringIO):
    def isatty(self):
        return True


@pytest.fixture
def clock(monkeypatch):
    class Clock:
        now = 0.0

        def monotonic(self):
            return self.now

    monkeypatch.setattr(progress, "time", Clock())
    return progress.time


def follow(clock, steps, first=0):
    """Steps of 16 samples that take two seconds, half a second of it waiting for data."""
    display = pickle.loads(pickle.dumps(progress.Display()))
    display.on_start(RunInfo("id", Path("run"), "[red]net", {}, first, 100))
    for step in range(first + 1, first + steps + 1):
        clock.now += 2
        terms = {"loss": 0.5, "[b]critic": 0.25} if step % 2 else {"loss": 0.5}
        display.on_step(StepInfo(step, 0, 16, terms, 2.0, 0.5))
    with console.messages_shown():
        logging.getLogger("zoo").warning("Skipping %s", "[blue]cat.jpg" + " very long" * 20)
    display.on_metrics({"step": 6, "epoch": 0, "split": "train", "seconds": 12, "lr": 0.125})
    display.on_metrics({"step": 6, "epoch": 0, "split": "val", "seconds": 12, "top1": 0.75, "ema_top1": 0.5})
    display.on_end({})


def test_a_log_gets_a_plain_line_every_ten_seconds(clock, capsys):
    follow(clock, 7)
    out, err = capsys.readouterr()
    pace = "epoch 1  8.0 samples/s  data wait 25%"
    assert not out
    assert err.splitlines() == [
        f"step 1/100  {pace}  ETA 3:18  loss 0.5000  [b]critic 0.2500",
        f"step 6/100  {pace}  ETA 3:08  loss 0.5000  [b]critic 0.2500",
        "Warning: Skipping [blue]cat.jpg" + " very long" * 20,
        "val at step 6:  top1 0.7500",
        "     averaged:  top1 0.5000",
    ]


def test_a_resumed_run_counts_from_its_own_start_and_shows_its_last_step(clock, capsys):
    follow(clock, 3, first=97)
    assert re.findall(r"step (\d+)/100.*ETA (\S+)", capsys.readouterr().err) == [
        ("98", "0:04"),
        ("100", "0:00"),
    ]


@pytest.mark.parametrize(("term", "has_bar"), [("xterm", True), ("dumb", False)])
def test_a_terminal_gets_a_bar_with_messages_above_it(clock, monkeypatch, term, has_bar):
    for name in ("TTY_COMPATIBLE", "TTY_INTERACTIVE", "FORCE_COLOR"):
        monkeypatch.delenv(name, raising=False)
    monkeypatch.setenv("TERM", term)
    monkeypatch.setenv("COLUMNS", "80")
    monkeypatch.setattr(sys, "stderr", screen := Terminal())
    follow(clock, 6)

    assert sys.stderr is screen
    text = re.sub(r"\x1b\[[\d;?]*[a-zA-Z]", "", screen.getvalue())
    assert bool(re.search(r"\[red\]net [━╸╺ ]+6/100", text)) == has_bar
    assert ("step 1/100" in text) != has_bar
    for part in (
        "8.0 samples/s",
        "data wait 25%",
        "ETA 3:08",
        "[b]critic 0.2500",
        "val at step 6:  top1 0.7500",
    ):
        assert part in text
    assert "[blue]cat.jpg" + " very long" * 20 in text


def test_other_ranks_show_nothing(clock, capsys, monkeypatch):
    monkeypatch.setenv("RANK", "1")
    monkeypatch.setenv("WORLD_SIZE", "2")
    follow(clock, 6)
    assert capsys.readouterr() == ("", "")
