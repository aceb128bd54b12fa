"""Runs the code of docs/plugins.md. A block whose first line is a comment with a path is that file."""

import json
import re
import runpy
import shlex
from pathlib import Path

import pytest
from plugin_folders import install  # noqa: F401

import zoo
from zoo.catalog import discovery
from zoo.config.resolving import resolve

DOCS = Path(__file__).parents[2] / "docs"
GUIDE = (DOCS / "plugins.md").read_text()
FILES = dict(re.findall(r"```\w+\n# (\S+)\n(.*?)```", GUIDE, re.DOTALL))


@pytest.fixture(autouse=True)
def _the_readers_folder(tmp_path, monkeypatch, install):  # noqa: F811
    monkeypatch.chdir(tmp_path)
    for name, text in FILES.items():
        Path(name).parent.mkdir(parents=True, exist_ok=True)
        Path(name).write_text(text)
    install(tmp_path / "tapir")


def sample_of(source, folder):
    Path(folder).mkdir()
    return discovery.import_target(discovery.find_data(source)).sample(Path(folder))


def test_no_python_block_is_left_out():
    assert GUIDE.count("```python") == sum(name.endswith(".py") for name in FILES)


def test_the_guide_lists_the_kits_checks():
    table = GUIDE.partition("| Checks |")[2].partition("\n\n")[0]
    first_cells = "".join(re.findall(r"^\| (.*?) \|", table, re.MULTILINE))
    assert tuple(re.findall(r"`(\w+)`", first_cells)) == zoo.testing.CHECKS


def test_a_net_in_a_file(cli):
    sample = sample_of("image-folders", "sample")
    (sample / "train").rename("photos")
    *_, direct, _, exported = (cli(*shlex.split(line)[1:]) for line in FILES["bare.sh"].splitlines())
    assert [line.split()[:2] for line in exported.out.splitlines()] == [
        line.split()[:2] for line in direct.out.splitlines()
    ]
    assert len(direct.out.splitlines()) == len(list(Path("photos").glob("*/*")))


def test_a_net_on_a_base_class(cli):
    assert "1 model passed" in cli("plugin", "check", "cells.py:Cells").err


def test_the_record_of_a_subclass():
    (code,) = re.findall(r"```python\n(.*?)```", (DOCS / "bases.md").read_text(), re.DOTALL)
    Path("record.py").write_text(code)
    values = resolve(runpy.run_path("record.py")["OKAPI"], recipe="quick").values
    assert (values["width"], values["lr"], values["steps"], values["batch_size"]) == (64, 2e-3, 450, 4)


def test_a_task_in_a_package(cli):
    sample = sample_of("image-folders", "sample")
    (sample / "train" if (sample / "train").is_dir() else sample).rename("photos")
    for command in FILES["try.sh"].splitlines():
        cli(*shlex.split(command)[1:])
    summary = json.loads(Path("runs/tapir/summary.json").read_text())
    assert summary["metrics"]["top1"] > 0.6
    assert len(Path("runs/tapir/loss.csv").read_text().splitlines()) == summary["step"]


def test_the_source_feeds_another_packages_model():
    arrays = sample_of("image-arrays", "sample")
    run = zoo.train("resnet18", arrays, **discovery.find_model("resnet18").check)
    picture = next(sample_of("image-folders", "pictures").rglob("*.png"))
    assert zoo.predict(run, picture)[0]["label"] in ("dark", "light")


def test_the_notebook():
    assert runpy.run_path("notebook.py")["line"].net.bias.item() == pytest.approx(1, abs=0.1)


def test_several_optimizers():
    folder = runpy.run_path("denoiser.py")["run"].folder
    first, *_, last = map(json.loads, (folder / "metrics.jsonl").read_text().splitlines())
    assert "critic" not in first and "critic" in last
    assert last["l1"] < first["l1"] / 2


def test_the_guides_own_test(tmp_path):
    tests = runpy.run_path("tapir/tests/test_tapir.py")
    tests["test_learns"]("tapir", sample_of("image-folders", "sample"), tmp_path / "run")


def test_the_tagger():
    assert runpy.run_path(str(DOCS.parent / "examples/tagger.py"))["run"].metrics["accuracy"] > 0.9
