"""What a release wrote opens in every later one. The files in formats/ are never changed."""

import json
import shutil
from pathlib import Path

import pytest
from toys import rows, summary

import zoo
from zoo_trainer.storage.files import FORMAT_VERSION

RELEASES = sorted(Path(__file__).parents[1].glob("formats/[0-9]*/"))


@pytest.fixture(params=RELEASES, ids=lambda folder: folder.name)
def expected(request, tmp_path):
    """Copies that release's files to the current folder."""
    shutil.copytree(request.param, tmp_path, dirs_exist_ok=True)
    return json.loads((tmp_path / "expected.json").read_text())


def assert_predicts(cli, target, wanted, tolerance=1e-4):
    found = cli("predict", target, "data/val", "--json").lines
    assert [record["label"] for record in found] == [record["label"] for record in wanted], target
    assert [record["score"] for record in found] == pytest.approx(
        [r["score"] for r in wanted], abs=tolerance
    ), target
    for record, stored in zip(found, wanted, strict=True):
        assert stored.keys() <= record.keys(), target


def test_every_format_is_stored():
    assert {int(folder.name.partition(".")[0]) for folder in RELEASES} == set(range(1, FORMAT_VERSION + 1))


@pytest.mark.parametrize("release", RELEASES[1:], ids=lambda folder: folder.name)
def test_a_model_file_takes_a_new_class_by_its_stored_statistics(cli, release):
    shutil.copytree(release / "data/train/red", "green")
    model = release / "finished.safetensors"
    cli("finetune", "--load", model, "--data", "green", "--set=keep_classes=true", "--out", "more")
    assert sorted(zoo.load("more").task.classes) == ["blue", "green", "red"]


def test_runs_and_model_files_predict_as_they_did(cli, expected):
    for target, wanted in expected["predictions"].items():
        assert_predicts(cli, target, wanted)


def test_a_run_is_scored_described_and_reported(cli, expected):
    scored = cli("eval", "run", "--data", "data", "--json").json
    assert {name: scored["metrics"][name] for name in expected["metrics"]} == pytest.approx(
        expected["metrics"], abs=1e-4
    )
    assert "resnet18" in cli("info", "run").out
    cli("report", "run", "--out", "page.html")
    assert "top1" in Path("page.html").read_text()


def test_a_stopped_run_resumes_to_the_same_end(cli, expected):
    before = rows(Path("run"))
    assert summary(Path("run"))["status"] == "interrupted"
    cli("resume", "run", "--data", "data")
    assert (summary(Path("run"))["status"], summary(Path("run"))["step"]) == ("finished", 16)
    assert rows(Path("run"))[: len(before)] == before
    assert_predicts(
        cli, "run/last.safetensors", expected["resumed"], tolerance=2e-3
    )  # other CPUs round otherwise


def test_a_run_starts_new_ones(cli, expected):
    cli("finetune", "--load", "run", "--data", "data", "--steps", 1, "--out", "tuned")
    cli("train", "resnet18", "--config", "run/config.toml", "--data", "data", "--steps", 1, "--out", "again")
    assert [summary(Path(name))["status"] for name in ("tuned", "again")] == ["finished"] * 2
