"""Fixtures for every test, the plugins' included."""

import json
import os
from dataclasses import dataclass
from pathlib import Path

import pytest

# Tests run side by side, and their tensors are too small to gain from threads.
os.environ.setdefault("OMP_NUM_THREADS", "1")


def pytest_runtest_setup(item):
    if item.get_closest_marker("hub") and os.environ.get("ZOO_TEST_HUB") != "1":
        pytest.skip("downloads published weights; set ZOO_TEST_HUB=1")


@pytest.fixture(scope="session", autouse=True)
def _private_cache(tmp_path_factory):
    os.environ["ZOO_CACHE"] = str(tmp_path_factory.mktemp("cache"))


@pytest.fixture(scope="session")
def real_data():
    """The folder of real samples (flowers, bccd, video, ...), which is not part of the project."""
    if not os.environ.get("ZOO_TEST_DATA"):
        pytest.skip("needs real samples; set ZOO_TEST_DATA to their folder")
    return Path(os.environ["ZOO_TEST_DATA"])


@dataclass
class Outcome:
    code: int
    out: str
    err: str

    @property
    def json(self):
        return json.loads(self.out)

    @property
    def lines(self):
        return [json.loads(line) for line in self.out.splitlines()]


@pytest.fixture
def cli(capsys, tmp_path, monkeypatch):
    """Run the `zoo` command in this process, from an empty folder. It must succeed, unless `fails`."""
    from zoo.cli import run

    monkeypatch.chdir(tmp_path)

    def invoke(*arguments, fails=False):
        capsys.readouterr()
        outcome = Outcome(run([str(argument) for argument in arguments]), *capsys.readouterr())
        assert bool(outcome.code) == fails, outcome.err
        return outcome

    return invoke
