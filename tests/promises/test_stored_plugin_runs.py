"""Each plugin's stopped run, as a release wrote it, opens in every later one. The files never change."""

import json
import shutil
from pathlib import Path

import pytest
from prediction_numbers import prediction_numbers
from toys import rows, summary

TESTS = Path(__file__).parents[1]
STORED = sorted(TESTS.glob("formats/*/plugins/*/"))
RUN = Path("run")

# Pixels are in 0..255, and a share may be off by two pixels of its patch.
PREDICTED = {"boxes": 0.1, "classes": 0, "loudness": 1e-3, "pixels": 0.25, "scores": 1e-3, "shares": 0.015}
SCORED = {"rel": 1e-3, "abs": 1e-4}
SCORED_BY_PIXEL = {"abs": 5e-3}  # pixels on a border between classes may change sides
# In training, another CPU's rounding can tip a ReLU over, which changes a gradient outright. These leave
# room for that, and are still below what a lost optimizer state does.
PREDICTED_AT_THE_END = PREDICTED | {"boxes": 0.5, "loudness": 2e-3, "pixels": 1, "scores": 5e-3}
LOGGED = {"rel": 1e-2, "abs": 1e-5}
# One near tie in the pitch tracker would move these by a twentieth.
UNSTEADY = {"pitch_accuracy", "ema_pitch_accuracy"}


@pytest.fixture(params=STORED, ids=lambda folder: f"{folder.parents[1].name}-{folder.name}")
def name(request, cli, tmp_path):
    """Copies that run, its data and its expected.json to the current folder."""
    shutil.copytree(request.param, tmp_path, dirs_exist_ok=True)
    return request.param.name


@pytest.fixture
def expected(name, tmp_path):
    return json.loads((tmp_path / "expected.json").read_text())


def assert_predicts(name, target, wanted, tolerances):
    found = prediction_numbers(name, target, "data")
    for kind, numbers in wanted.items():
        assert found[kind] == pytest.approx(numbers, abs=tolerances[kind]), kind


def assert_holds(found, wanted, tolerance):
    """A later version may report more."""
    for key in wanted.keys() - UNSTEADY:
        value = wanted[key]
        assert found[key] == (pytest.approx(value, **tolerance) if isinstance(value, float) else value), key


def test_each_plugin_has_a_run_in_the_newest_format():
    newest = max(TESTS.glob("formats/[0-9]*/"), key=lambda folder: [*map(int, folder.name.split("."))])
    plugins = {file.parent.name for file in TESTS.parent.glob("plugins/*/pyproject.toml")}
    missing = plugins - {folder.name for folder in STORED if folder.parents[1] == newest}
    assert not missing, "Add each to tests/formats/plugin_runs.py, then run tests/formats/make.py."


def test_a_run_predicts_as_it_did(name, expected):
    assert_predicts(name, RUN, expected["predictions"], PREDICTED)


def test_a_run_is_scored_as_it_was(cli, name, expected):
    scored = cli("eval", RUN, "--data", "data", "--json").json
    assert_holds(
        scored["metrics"], expected["metrics"], SCORED_BY_PIXEL if name == "segmentation" else SCORED
    )


def test_a_stopped_run_resumes_to_the_same_end(cli, name, expected):
    before, later = rows(RUN), expected["later_rows"]
    assert summary(RUN)["status"] == "interrupted"
    cli("resume", RUN, "--data", "data")
    assert (summary(RUN)["status"], summary(RUN)["step"]) == ("finished", later[-1]["step"])
    assert rows(RUN)[: len(before)] == before
    for found, wanted in zip(rows(RUN)[len(before) :], later, strict=True):
        assert_holds(found, wanted, LOGGED)
    assert_predicts(name, RUN / "last.safetensors", expected["resumed"], PREDICTED_AT_THE_END)
