"""An outside package follows runs through `zoo.hooks`, and can never end one."""

import json
import sys

import pytest
from fake_packages import site as site
from toy_plugin import add_toy

RECORDER = """
    import zoo

    EVENTS = []

    class Recorder(zoo.Tracker):
        def on_start(self, run): EVENTS.append(("start", run))
        def on_step(self, step): EVENTS.append(("step", step.step))
        def on_metrics(self, row): EVENTS.append(("metrics", dict(row)))
        def on_epoch(self, done): EVENTS.append(("epoch", done))
        def on_end(self, summary): EVENTS.append(("end", summary["status"]))
"""
FAULTS = {
    "import": "import absent_dependency",
    "exit on import": "raise SystemExit(0)",
    "constructor": "import zoo\nclass Recorder(zoo.Tracker):\n def __init__(self): raise KeyError('TOKEN')",
    "exit": "import zoo\nclass Recorder(zoo.Tracker):\n def __init__(self): raise SystemExit(2)",
    "no tracker": "class Recorder: ...",
    "every step": "import zoo\nclass Recorder(zoo.Tracker):\n def on_step(self, step): 1 / 0",
}


def add_hook(site, name, source=RECORDER, api=1):
    record = f"import zoo\nHOOK = zoo.Hook('{name}', 'Follows runs', '{name}_tracker:Recorder', api={api})"
    modules = {f"{name}_record": record, f"{name}_tracker": source}
    site.add(f"{name}-package", {"zoo.hooks": {name: f"{name}_record:HOOK"}}, **modules)


def events(name, kind):
    return [value for event, value in sys.modules[f"{name}_tracker"].EVENTS if event == kind]


@pytest.fixture(autouse=True)
def toy(site):
    add_toy(site)


def test_a_hook_hears_of_everything_under_one_id_across_a_resume(cli, site, tmp_path):
    add_hook(site, "diary")
    cli("train", "toy", "--epochs", 1, "--out", "run")
    cli("resume", "run", "--epochs", 2)

    first, second = events("diary", "start")
    assert first.id == second.id and (first.step, second.step) == (0, 4)
    assert events("diary", "step") == list(range(1, 9))
    assert events("diary", "epoch") == [1, 2]
    assert events("diary", "end") == ["finished", "finished"]
    rows = [json.loads(line) for line in (tmp_path / "run/metrics.jsonl").read_text().splitlines()]
    assert rows and all(row in events("diary", "metrics") for row in rows)


@pytest.mark.parametrize("source", FAULTS.values(), ids=FAULTS)
def test_a_failing_hook_is_reported_once_and_the_run_and_other_hooks_go_on(cli, site, source):
    add_hook(site, "clumsy", source)
    add_hook(site, "diary")
    outcome = cli("train", "toy", "--steps", 2)
    assert len([line for line in outcome.err.splitlines() if "clumsy" in line]) == 1
    assert events("diary", "end") == ["finished"]


def test_a_hook_for_another_api_is_left_out(cli, site):
    add_hook(site, "future", api=2)
    assert "future-package: it needs API version 2" in cli("train", "toy", "--steps", 1).err
    assert "future_tracker" not in sys.modules


def test_hooks_can_be_chosen_or_switched_off(cli, site):
    add_hook(site, "diary")
    add_hook(site, "other")
    cli("train", "toy", "--steps", 1, "--out", "none", "--set", "hooks=[]")
    assert not {"diary_record", "other_record"} & sys.modules.keys()
    cli("train", "toy", "--steps", 1, "--out", "one", "--set", 'hooks=["diary", "diary-package:diary"]')
    assert events("diary", "step") == [1] and "other_record" not in sys.modules
    assert "Did you mean diary?" in cli("train", "toy", "--set", 'hooks=["dairy"]', fails=True).err
