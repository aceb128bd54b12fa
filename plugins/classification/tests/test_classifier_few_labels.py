"""Cross-validation, added classes, regression and the stronger augmentations."""

import json
import shutil
from pathlib import Path

import numpy as np
import onnxruntime
import pytest
import torch
from labelled_images import read, write_files
from PIL import Image
from striped_images import write_classes
from toys import StopAt, assert_same_run, rows

import zoo
from zoo_classification.transforms import cut_mix

NET = "timm/test_resnet"
ALL = ["blue", "cyan", "green", "red"]


@pytest.fixture(scope="module")
def start(tmp_path_factory):
    folder = tmp_path_factory.mktemp("start")
    data = write_classes(folder / "data", [*ALL, "yellow"], train=12, val=2)
    return zoo.train(NET, data, out=folder / "run", min_steps=60, val_every=0).folder


def test_tiny_data_is_cross_validated_and_all_of_it_is_learnt_from(cli, start):
    write_classes(Path("data"), ALL[:3], seed=1, train=8)
    said = cli("finetune", "--load", start, "--data", "data", "--out", "run").err
    assert "too few to hold some out" in said and "To train it anyway, give --epochs" in said
    scored = cli("eval", "run", "--json").json
    assert (scored["split"], scored["samples"]) == ("cross-validation", 24) and scored["metrics"][
        "top1"
    ] > 0.9
    assert zoo.finetune(load=start, data="data", epochs=2).step > 0


def test_cross_validation_does_not_flatter_labels_that_are_noise(tmp_path, start):
    write_classes(tmp_path, ["red"], train=40)
    for at, file in enumerate(sorted(tmp_path.glob("train/red/*"))):
        (tmp_path / f"data/{'ab'[at % 2]}").mkdir(parents=True, exist_ok=True)
        shutil.move(file, tmp_path / f"data/{'ab'[at % 2]}")
    assert zoo.finetune(load=start, data=tmp_path / "data", out=tmp_path / "run").metrics["top1"] < 0.75


def test_classes_are_added_one_by_one_from_their_own_folders(cli, start):
    write_classes(Path("data"), ALL, seed=2, train=10, val=15)
    for name in ALL[:2]:
        shutil.copytree(f"data/train/{name}", f"old/{name}")
    cli("finetune", "--load", start, "--data", "old", "--out", "cyan")
    for last, name in (("cyan", "green"), ("green", "red")):
        model = f"{last}/model.safetensors"
        cli(
            "finetune",
            "--load",
            model,
            "--data",
            f"data/train/{name}",
            "--out",
            name,
            "--set=keep_classes=true",
        )
    assert zoo.load("red").task.classes == ALL
    assert cli("eval", "red", "--data", "data/val", "--json").json["metrics"]["top1"] > 0.9
    adding = ["finetune", "--load", "cyan", "--data", "data/train/red", "--set", "keep_classes=true"]
    assert "would forget" in cli(*adding, "--epochs", 3, fails=True).err


def write_weights(folder, count=60, spell=str, separator=","):
    """Images whose brightness gives their number, which lies far from 0."""
    generator, values = np.random.default_rng(0), {}
    folder.mkdir()
    for at in range(count):
        shade = generator.uniform(40, 210)
        pixels = generator.normal(shade, 15, (32, 32, 3)).clip(0, 255).astype(np.uint8)
        Image.fromarray(pixels).save(folder / f"{at}.png")
        values[f"{at}.png"] = round(500 + shade, 2)
    lines = [
        f"file{separator}weight",
        *(f"{name}{separator}{spell(value)}" for name, value in values.items()),
    ]
    (folder / "labels.csv").write_text("\n".join(lines))
    return values


def test_a_column_of_real_numbers_is_regression(cli, start):
    truth = write_weights(Path("data"))
    assert not cli("data", "check", NET, "--data", "data/labels.csv", "--json").json["splits"]["train"][
        "classes"
    ]
    run = zoo.finetune(load=start, data="data/labels.csv", out="run", val_fraction=0.3, steps=5)
    assert run.metrics["r2"] > 0.9 and "Predictions and true values" in Path("run/report.html").read_text()

    found = {
        Path(each["input"]).name: each["value"] for each in cli("predict", "run", "data", "--json").lines
    }
    held = json.loads(Path("run/split.json").read_text())["sources"][0]["val"]["names"]
    true, predicted = np.array([(truth[name], found[name]) for name in held]).T
    assert run.metrics["mae"] == pytest.approx(np.abs(true - predicted).mean(), abs=0.01)
    assert run.metrics["r2"] == pytest.approx(1 - ((true - predicted) ** 2).mean() / true.var(), abs=1e-3)

    cli("export", "run", "--out", "model.onnx")
    pixels = zoo.load("run").task.transform(training=False)((Path("data/0.png"), None))[0]
    (values,) = onnxruntime.InferenceSession("model.onnx").run(["values"], {"images": pixels[None].numpy()})
    assert values.item() == pytest.approx(found["0.png"], abs=0.05)


def test_a_decimal_comma_gives_the_same_numbers(tmp_path):
    truth = write_weights(tmp_path / "data", 30, lambda value: str(value).replace(".", ","), ";")
    split = read(tmp_path / "data/labels.csv").splits["train"]
    assert {split.names[at]: split.samples[at][1] for at in range(30)} == pytest.approx(truth)


def test_whole_numbers_are_classes_unless_the_option_says_otherwise(tmp_path):
    write_files(tmp_path, "a.png", "b.png", "c.png", labels_csv="file,age\na.png,3\nb.png,40\nc.png,7")
    assert len(read(tmp_path / "labels.csv").facts["classes"]) == 3
    assert read(tmp_path / "labels.csv", labels="numbers").facts["regression"]


def test_a_mistyped_number_is_named(tmp_path):
    write_weights(tmp_path / "data", 30)
    table = tmp_path / "data/labels.csv"
    table.write_text(table.read_text() + "O")
    with pytest.raises(zoo.ZooError, match=r"\dO"):
        read(table)


def test_cutmix_gives_each_class_the_share_of_its_pixels():
    np.random.seed(0)
    images = torch.arange(2.0).view(2, 1, 1, 1).expand(2, 3, 20, 30)
    mixed, targets = cut_mix(images, torch.eye(2), 0.6)
    assert 0 < targets[0, 1] < 1
    torch.testing.assert_close(mixed.mean((1, 2, 3)), targets[:, 1])


def test_each_augmentation_changes_a_run_and_a_resume_stays_exact(tmp_path):
    data = write_classes(tmp_path / "data", ALL[:2], train=6, val=2)
    options, strong = {"steps": 4, "batch_size": 6}, {"cutmix": 1, "rand_augment": 9, "random_erasing": 0.9}
    changes = [strong, {}, *({key: value} for key, value in strong.items())]
    runs = [
        zoo.train(NET, data, out=tmp_path / f"run{at}", **options, **more) for at, more in enumerate(changes)
    ]
    assert len({rows(run.folder, "train")[-1]["loss"] for run in runs}) == 5
    with pytest.raises(zoo.Interrupted):
        zoo.train(NET, data, out=tmp_path / "stopped", trackers=[StopAt(2)], **options, **strong)
    assert_same_run(zoo.resume(tmp_path / "stopped").folder, tmp_path / "run0")
