"""The commands of docs/tutorial.md work, by the usual route and by the one that needs no network."""

import os
import shutil
import sys

import pytest
import tutorial

pytestmark = pytest.mark.skipif(not shutil.which("curl") or os.name == "nt", reason="needs curl and signals")


def follow(work, offline):
    path = {"PYTHONPATH": os.environ.get("PYTHONPATH", "")}
    return tutorial.check(work, tutorial.follow([sys.executable, "-m", "zoo"], work, offline, path))


def test_the_routes_differ_only_in_the_training():
    pairs = zip(tutorial.commands(offline=False), tutorial.commands(offline=True), strict=True)
    assert [(a.split()[1], b.split()[1]) for a, b in pairs if a != b] == [("finetune", "train")]


def test_the_offline_route(tmp_path):
    tutorial.lay_out(tmp_path)
    assert follow(tmp_path, offline=True) in ("green", "red")  # ten steps promise no more


@pytest.mark.hub
def test_from_a_folder_of_photos_to_a_served_model(tmp_path, real_data):
    truth = tutorial.lay_out(tmp_path, real_data / "flowers/train")
    assert follow(tmp_path, offline=False) == truth
