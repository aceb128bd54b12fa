"""What `make bench` makes of its readings. Nothing here is timed."""

import json
import sys

import numpy as np
import pytest
from safetensors.numpy import save_file

from benchmarks.speed import __main__ as command
from benchmarks.speed import processes, table
from benchmarks.speed.cases import CASES, ROWS
from benchmarks.speed.run_files import SavedModel, step_seconds

MACHINE = {"processor": "Abacus", "cores": 2, "threads": 2, "workers": 0, "versions": {"torch": "2"}}


def cells(peer, *pairs, case=None):
    """zoo, the peer, the ratio and the verdict in the row that reads `peer`."""
    row = next(row for row in ROWS if row.readings[1] == peer and case in (None, row.case))
    readings = [[side if isinstance(side, dict) else {"value": side} for side in pair] for pair in pairs]
    shown = table.cells(row, {"repeats": [dict(zip(row.readings, pair, strict=True)) for pair in readings]})
    return [*shown[2:5], shown[6]]


def short(seconds, score):
    return {"value": seconds, "score": score, "short": True}


def test_the_ratio_is_the_median_of_the_pairs_and_not_of_the_medians():
    assert cells("imagefolder", (10, 20), (20, 80), (30, 75)) == [
        "20.0 s (10.0 to 30.0)",
        "75.0 s (20.0 to 80.0)",
        "2.50x (2.00x to 4.00x)",
        "**missed**",
    ]


@pytest.mark.parametrize(
    ("peer", "pair", "ratio", "verdict"),
    [
        ("lightning rate", (15, 10), "1.50x", "met"),
        ("lightning rate", (10, 15), "0.67x", "**missed**"),
        ("lightning memory", (2.3, 2), "1.15x", "met"),
        ("lightning memory", (2.5, 2), "1.25x", "**missed**"),
        ("bare", (10.2, 10), "102.0%", "met"),
        ("bare", (10.4, 10), "104.0%", "**missed**"),
        ("frozen goal", (10, 10), "1.00x", "**missed**"),
    ],
)
def test_rates_and_costs_are_judged_in_their_own_direction(peer, pair, ratio, verdict):
    assert cells(peer, pair)[2:] == [ratio, verdict]


@pytest.mark.parametrize(("score", "verdict"), [(0.91, "met"), (0.909, "**missed**")])
def test_being_sooner_does_not_excuse_a_lower_score(score, verdict):
    shown = cells("tuned whole", ({"value": 30, "score": score}, {"value": 60, "score": 0.92}))
    assert shown == [f"30.0 s, top-1 {score:.3f}", "60.0 s, top-1 0.920", "2.00x", verdict]


def test_a_stopped_peer_shows_its_score_and_gives_a_lower_bound():
    shown = cells("defaults goal", (10, short(100.1, 0.744)))
    assert shown[1:] == ["> 100 s; 1 of 1 ended at 0.744", "> 10.01x", "met"]
    assert cells("defaults goal", (1, short(10, None)))[1].endswith("ended with no model")


def test_a_peer_that_ends_early_below_the_goal_counts_only_for_the_time_that_it_ran():
    assert cells("tuned goal", (10, short(25, 0.876)))[2:] == ["> 2.50x", "**missed**"]


def test_a_bound_above_the_median_leaves_it_exact():
    assert cells("tuned goal", (10, 40), (10, 50), (10, short(100, 0.8)))[2].startswith("5.00x")


def test_zoo_loses_a_goal_that_it_does_not_reach():
    assert cells("frozen goal", (short(10, 0.87), short(100, 0.5)))[2:] == ["0.00x", "**missed**"]


def write_rows(folder, rows, rest=""):
    (folder / "metrics.jsonl").write_text("".join(json.dumps(row) + "\n" for row in rows) + rest)


def test_the_goal_is_reached_by_the_weights_on_disk_and_not_by_a_logged_score(tmp_path):
    model, file = SavedModel(tmp_path), tmp_path / "model.safetensors"
    rows = [{"step": 0, "top1": 0.8}, {"step": 5, "top1": 0.85, "ema_top1": 0.88}]
    write_rows(tmp_path, [row | {"split": "val"} for row in rows], rest='{"step": 1')
    model.look(1)
    save_file({"w": np.zeros(1)}, file, {"step": "0", "weights": "live"})
    model.look(2)
    assert (model.score, model.reached(0.88)) == (0.8, None)
    save_file({"w": np.zeros(1)}, file, {"step": "5", "weights": "ema"})
    model.look(3)
    model.look(4)
    assert (model.score, model.reached(0.88)) == (0.88, 3)


def test_the_pace_leaves_out_the_warm_up(tmp_path):
    clock = [50, 90, 91, 93, 96]
    write_rows(tmp_path, [{"step": 10 * n, "split": "train", "seconds": s} for n, s in enumerate(clock, 1)])
    assert step_seconds(tmp_path) == pytest.approx(2)


def test_a_program_that_is_stopped_has_not_failed_and_one_that_crashes_has():
    endless = [sys.executable, "-c", "import signal; signal.pause()"]
    assert processes.run(endless, watch=lambda seconds: True).lines == []
    with pytest.raises(processes.Failed, match="no luck"):
        processes.run([sys.executable, "-c", "raise SystemExit('no' + ' luck')"])


def test_the_page_takes_only_a_whole_table_which_several_runs_may_make_up(tmp_path, monkeypatch, capsys):
    page = tmp_path / "page.md"
    page.write_text(before := f"Above\n{table.START}\nstale\n{table.END}\nBelow\n")
    monkeypatch.setattr(command, "PAGE", page)

    def stored(name, cases):
        (tmp_path / name).write_text(json.dumps({"machine": MACHINE, "reduced": False, "cases": cases}))
        return str(tmp_path / name)

    repeats = {"repeats": [{name: {"value": 1} for row in ROWS for name in row.readings}]}
    skipped = {"repeats": [], "problem": "skipped: no data"}
    most = stored("most.json", dict.fromkeys(CASES, repeats) | {"finetune": skipped})
    assert command.main(["--write-doc", "--show", most]) == 1
    assert capsys.readouterr().out.count("skipped: no data") == sum(row.case == "finetune" for row in ROWS)
    assert page.read_text() == before

    assert command.main(["--write-doc", "--show", stored("rest.json", {"finetune": repeats}), most]) == 0
    printed = capsys.readouterr().out
    assert page.read_text() == before.replace("stale\n", printed)
    assert sum(line.startswith("|") for line in printed.splitlines()) == len(ROWS) + 2
