"""`zoo data check` finds what would spoil a run, in any plugin's data."""

import shutil

import numpy as np
import pytest
from fake_packages import site as site
from PIL import Image
from toy_plugin import add_toy

import zoo

COUNTS = {"train": {"cat": 4, "dog": 3}, "val": {"cat": 2, "dog": 1}}


@pytest.fixture
def pets(tmp_path):
    random = np.random.default_rng(0)
    for split, classes in COUNTS.items():
        for label, count in classes.items():
            (folder := tmp_path / "pets" / split / label).mkdir(parents=True)
            for number in range(count):
                blobs = Image.fromarray(random.integers(256, size=(5, 5, 3), dtype=np.uint8))
                blobs.resize((96, 96), Image.Resampling.BICUBIC).save(folder / f"{split}-{label}{number}.png")
    return tmp_path / "pets"


def check(cli, *arguments, **expected):
    return cli(
        "data", "check", "resnet18", "--data", "pets", "--set", "image_size=32", *arguments, **expected
    )


def stems(groups):
    return [sorted(member["name"].rpartition("/")[2] for member in group) for group in groups]


def test_clean_data_passes_with_its_class_counts(cli, pets):
    findings = check(cli, "--json").json
    assert {name: split["classes"] for name, split in findings.pop("splits").items()} == COUNTS
    assert not any(findings.values())
    assert ["dog", "3", "1"] in [line.split() for line in check(cli).out.splitlines()]


@pytest.mark.parametrize("workers", [0, 2])
def test_every_unreadable_file_is_listed_however_many_there_are(cli, pets, workers):
    whole = (pets / "train/cat/train-cat0.png").read_bytes()
    damaged = {f"train/dog/cut{number}.png": whole[: 200 + number] for number in range(20)}
    damaged |= {"val/cat/empty.jpg": b"", "train/cat/empty too.jpg": b"", "val/dog/page.jpg": b"<html>"}
    for name, content in damaged.items():
        (pets / name).write_bytes(content)
    (pets / "train/cat/notes.txt").write_text("Not a photo.")

    outcome = check(cli, "--workers", workers, fails=True)
    assert all(name.rpartition("/")[2] in outcome.out for name in [*damaged, "/notes.txt"])
    assert "23 samples cannot be read" in outcome.err and "Duplicates" not in outcome.out
    assert len(check(cli, "--json", fails=True).json["unreadable"]) == len(damaged)


def test_copies_across_splits_are_found_under_any_name_class_or_size(cli, pets):
    shutil.copy(pets / "train/cat/train-cat0.png", pets / "val/dog/copy.png")
    shutil.copy(pets / "train/cat/train-cat1.png", pets / "train/cat/same-split.png")
    Image.open(pets / "train/dog/train-dog0.png").resize((64, 64)).save(
        pets / "val/dog/small.jpg", quality=90
    )

    findings = zoo.check_data("resnet18", pets, image_size=32)
    assert stems(findings["duplicates"]) == [["copy.png", "train-cat0.png"]]
    assert stems(findings["near_duplicates"]) == [["small.jpg", "train-dog0.png"]]
    assert "Duplicates across splits: 1" in check(cli).out


def test_data_without_files_is_compared_by_its_contents(cli, site, tmp_path):
    add_toy(site)
    (tmp_path / "train.txt").write_text("1 plus\n2 plus\n-1 minus\nmany plus\n")
    (tmp_path / "val.txt").write_text("3 plus\n-1 minus\n")
    findings = cli("data", "check", "toy", "--data", ".", "--json", fails=True).json
    assert findings["splits"]["train"] == {"samples": 4, "classes": {"minus": 1, "plus": 2}}
    assert findings["unreadable"] == [
        {"split": "train", "name": "train.txt:4", "error": "many is not a number"}
    ]
    assert stems(findings["duplicates"]) == [["train.txt:3", "val.txt:2"]]


def test_a_file_of_many_samples_may_serve_two_splits_but_its_copy_may_not(tmp_path):
    from zoo.datasets import leaks

    for name, content in {"a.mp4": "one", "copy.mp4": "one", "b.mp4": "two"}.items():
        (tmp_path / name).write_text(content)

    def found(val_file):
        splits = {
            name: zoo.Split([0, 1], [f"{file}#{start}", f"{file}#{start + 1}"], files=[tmp_path / file] * 2)
            for name, file, start in [("train", "a.mp4", 0), ("val", val_file, 2)]
        }
        return leaks.duplicates(splits, {"train": {0: b"0", 1: b"1"}, "val": {0: b"2", 1: b"3"}})

    assert found("a.mp4") == found("b.mp4") == []
    assert found("copy.mp4") == [[("train", 0), ("val", 0)]]


def one_model_per_data_source():
    from zoo.catalog import discovery

    models = (
        discovery.find_model(model["name"])
        for model in zoo.list_models()[::-1]
        if model["installed"] and not model["error"]
    )
    return list({record.data: record for record in models}.values())


@pytest.mark.parametrize("record", one_model_per_data_source(), ids=lambda record: record.name)
def test_every_plugins_own_sample_is_readable(record, tmp_path):
    from zoo.catalog import discovery

    source = discovery.import_target(discovery.find_data(record.data, beside=record))
    findings = zoo.check_data(record.name, source.sample(tmp_path), recipe="quick", **record.check)
    assert findings["splits"]["train"]["samples"] > 0
    assert findings["unreadable"] == []
