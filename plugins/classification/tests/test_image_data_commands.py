"""The data sources as a user meets them, through the command."""

import json
import shutil
from collections import Counter

import numpy as np
import pytest
from labelled_images import RECORDS, source_class
from PIL import Image

import zoo
from zoo.images import to_tensor
from zoo_classification.data.folders import ImageFolders

NET = "timm/test_resnet"


@pytest.fixture
def data(tmp_path):
    return ImageFolders.sample(tmp_path / "data")


@pytest.fixture(scope="module")
def trained(tmp_path_factory):
    folder = tmp_path_factory.mktemp("patterns")
    run = zoo.train(NET, ImageFolders.sample(folder / "data"), out=folder / "run", steps=40, batch_size=16)
    assert run.metrics["top1"] == 1
    return run.folder


def test_training_names_the_classes_and_the_damaged_and_hidden_files(cli, data):
    shutil.copytree(data / "train/rings", data / "train/.ipynb_checkpoints")
    damaged = data / "train/rings/größe.png"
    damaged.write_bytes((data / "train/rings/016.png").read_bytes()[:300])
    said = cli(
        "train",
        NET,
        "--data",
        data,
        "--epochs",
        2,
        "--batch-size",
        7,
        "--out",
        "run",
        "--set",
        "max_bad_share=0.1",
    ).err
    assert "3 classes (checks, rings, stripes)" in said
    assert "train/.ipynb_checkpoints" in said and "größe.png" in said
    assert "größe.png" in cli("data", "check", NET, "--data", data, fails=True).out


def test_a_class_absent_from_val_leaves_the_score_right_and_a_new_one_stops_it(cli, trained, data):
    shutil.rmtree(data / "val/checks")
    result = cli("eval", trained, "--data", data, "--json").json
    assert (result["samples"], result["metrics"]["top1"]) == (8, 1)
    (data / "val/rings").rename(data / "val/ring")
    assert "Did you mean rings" in cli("eval", trained, "--data", data, fails=True).err


def test_a_turned_photo_predicts_as_the_upright_one_and_a_damaged_one_is_named(cli, trained, data):
    upright, exif = data / "val/stripes/008.png", Image.Exif()
    exif[0x0112] = 6
    Image.open(upright).rotate(90, expand=True).save("turned.PNG", exif=exif)
    (data / "empty.jpg").touch()
    first, second, third = cli(
        "predict",
        trained,
        upright,
        "turned.PNG",
        data / "empty.jpg",
        "--json",
        "--set",
        "top_k=2",
        fails=True,
    ).lines
    assert first["label"] == second["label"] == "stripes"
    assert first["score"] == pytest.approx(second["score"], abs=1e-6)
    assert first["top"][0] == {"label": "stripes", "score": first["score"]} and len(first["top"]) == 2
    assert "empty.jpg: the file is empty" in third["error"]


def test_python_may_pass_images_arrays_and_tensors(trained, data):
    image = Image.open(data / "val/rings/004.png")
    results = zoo.load(trained).predict([image, np.asarray(image), to_tensor(image)])
    assert [result["label"] for result in results] == ["rings"] * 3


@pytest.mark.parametrize("record", RECORDS, ids=lambda record: record.name)
def test_every_layout_of_the_same_images_scores_alike(cli, trained, tmp_path, record):
    (tmp_path / "data").mkdir()
    result = cli("eval", trained, "--data", source_class(record).sample(tmp_path / "data"), "--json").json
    assert (result["samples"], result["metrics"]["top1"]) == (12, 1)


def test_a_table_from_excel_trains_with_its_groups_kept_together(cli, data, tmp_path):
    files = sorted(data.glob("train/*/*.png"))
    rows = [
        f"train\\{file.parent.name}\\{file.name};{file.parent.name};{at // 2},0"
        for at, file in enumerate(files)
    ]
    (data / "Etiketten.csv").write_bytes(
        "\r\n".join(["Muster;;", ";;", "Datei;Art;Übung", *rows]).encode("utf-8-sig")
    )
    command = ("train", NET, "--data", data / "Etiketten.csv", "--steps", 1, "--out", "run")
    assert "label_column" in cli(*command, fails=True).err
    cli(*command, "--set", "label_column=art", "--set", "group_column=Übung")
    held = json.loads((tmp_path / "run/split.json").read_text())["sources"][0]["val"]["names"]
    pairs = Counter(files.index(data / name) // 2 for name in held)
    assert list(pairs.values()) == [2, 2, 2]
