"""Training and fine-tuning, through the command and its Python twin."""

import json
import shutil
import tomllib
from collections import Counter
from pathlib import Path

import numpy as np
import pytest
import torch
from striped_images import striped, write_classes

import zoo
from zoo.config.resolving import resolve
from zoo.models.building import build_task
from zoo_trainer.optimizing.optimizers import Optimizer
from zoo_trainer.timeline import Timeline

NET = "timm/test_resnet"
THREE = ["blue", "green", "red"]


def rows(run, split):
    records = map(json.loads, (Path(run) / "metrics.jsonl").read_text().splitlines())
    return [row for row in records if row["split"] == split]


@pytest.fixture(scope="module")
def data(tmp_path_factory):
    return write_classes(tmp_path_factory.mktemp("stripes"), THREE, train=8, val=6)


@pytest.fixture(scope="module")
def trained(data, tmp_path_factory):
    """24 images and the default batch of 64."""
    return zoo.train(NET, data, out=tmp_path_factory.mktemp("runs") / "base", min_steps=30, val_every="50%")


def test_a_set_smaller_than_a_batch_learns_with_the_defaults(trained):
    assert trained.step == 30 and trained.metrics["top1"] >= 0.9
    config = tomllib.loads((trained.folder / "config.toml").read_text())
    assert (config["image_size"], config["flip"], config["batch_size"]) == (32, False, 64)
    assert list(trained.folder.glob("samples/*/predictions.png"))


def test_one_sample_left_over_neither_breaks_batchnorm_nor_goes_unscored(tmp_path):
    data = write_classes(tmp_path / "data", THREE, train=3, val=3)
    run = zoo.train(NET, data, out=tmp_path / "run", epochs=2, batch_size=8)
    assert run.step == 2 and run.summary["samples"] == 9


def test_batches_of_one_image_are_explained(data, cli):
    assert (
        "--batch-size" in cli("train", NET, "--data", data, "--batch-size", 1, "--steps", 1, fails=True).err
    )


def test_the_model_file_alone_predicts_what_the_run_counted(cli, tmp_path):
    data = write_classes(tmp_path / "data", THREE, noise=400, train=8, val=10)
    run = zoo.train(NET, data, out="run", steps=6, image_size=40, mixup=0.2, channels=1, val_every=3)
    Path("elsewhere").mkdir()
    shutil.move("run/model.safetensors", "elsewhere")
    shutil.rmtree("run")
    lines = cli("predict", "elsewhere/model.safetensors", data / "val", "--json").lines
    pairs = Counter((Path(line["input"]).parent.name, line["label"]) for line in lines)
    assert [[pairs[true, guess] for guess in THREE] for true in THREE] == run.summary["details"]["confusion"][
        "matrix"
    ]
    scores = {"/".join(Path(line["input"]).parts[-2:]): line["score"] for line in lines}
    assert run.summary["details"]["mistakes"]
    for mistake in run.summary["details"]["mistakes"]:
        assert scores["/".join(Path(mistake["input"]).parts[-2:])] == pytest.approx(
            mistake["score"], abs=1e-4
        )


def test_adding_a_class_keeps_what_the_model_knew(trained, cli, tmp_path):
    more = write_classes(tmp_path / "data", [*THREE, "cyan"], seed=1, train=2, val=6)
    outcome = cli("finetune", "--load", trained.folder, "--data", more, "--head-only", "--out", "run")
    summary = json.loads(Path("run/summary.json").read_text())
    assert "3 of 4 classes carried over by name" in outcome.err
    assert (summary["model"], summary["step"]) == (NET, 0)
    assert min(summary["details"]["recall"][name] for name in THREE) >= 5 / 6
    assert summary["details"]["recall"]["cyan"] >= 0.5


def test_rows_follow_their_names_and_other_classes_reset_the_head(trained, tmp_path):
    def head(run):
        return zoo.load(run).task.net.fc.weight

    for name, classes in {"fewer": ["green", "red"], "other": ["cyan", "yellow"]}.items():
        data = write_classes(tmp_path / f"{name}-data", classes, train=2, val=1)
        zoo.train(NET, data, out=tmp_path / name, load=[str(trained.folder)], steps=0)
    assert torch.equal(head(tmp_path / "fewer"), head(trained)[1:])
    assert not torch.isin(head(tmp_path / "other"), head(trained)).any()


def test_finetune_never_ends_worse_than_the_head_fit(trained, data, tmp_path):
    run = zoo.finetune(data=data, load=[str(trained.folder)], out=tmp_path / "run", lr=1.0, warmup=0)
    fitted, ruined = rows(run, "val")
    assert fitted["step"] == 0 and ruined["top1"] < fitted["top1"]
    assert run.summary["stopped_early"] and run.summary["best"]["step"] == 0
    assert zoo.evaluate(run.folder)["metrics"]["top1"] == fitted["top1"] == run.metrics["top1"]


@pytest.mark.parametrize(
    ("settings", "held"),
    [
        ([], {"conv1", "bn1", "layer1"}),
        (["freeze="], set()),
        (["load_exclude=conv1"], set()),
        (["freeze=layer2"], {"layer2"}),
    ],
)
def test_finetune_holds_the_early_layers_that_it_loaded_unless_told_otherwise(
    trained, data, tmp_path, settings, held
):
    run = zoo.finetune(data=data, load=[str(trained.folder)], out=tmp_path, steps=2, settings=settings)
    before, after = (
        dict(zoo.load(file).task.net.named_parameters())
        for file in (trained, run.folder / "last.safetensors")
    )
    changed = {name.split(".")[0] for name in before if not torch.equal(before[name], after[name])}
    assert {name.split(".")[0] for name in before} - changed == held


def test_several_labels_per_image_are_fitted_trained_and_predicted(trained, tmp_path):
    generator, lines = np.random.default_rng(0), ["image,labels,split"]
    for index in range(60):
        labels = [name for bit, name in enumerate(THREE) if (index % 7 + 1) >> bit & 1]
        striped(labels, generator).save(tmp_path / f"{index}.png")
        lines.append(f"{index}.png,{'|'.join(labels)},{'train' if index < 42 else 'val'}")
    (tmp_path / "labels.csv").write_text("\n".join(lines))
    run = zoo.finetune(
        data=tmp_path / "labels.csv", load=[str(trained.folder)], out=tmp_path / "run", epochs=2, mixup=0.2
    )
    assert run.step == 2 and run.metrics["map"] > 0.9
    assert sorted(zoo.predict(run.folder, tmp_path / "44.png")[0]["labels"]) == ["blue", "green"]


def published(model, recipe, **options):
    task = build_task(
        resolve(model, recipe=recipe, options=options), {"unnamed_classes": 1000}, training=True
    )
    timeline = Timeline(task.options, {0: 10})
    return task, Optimizer("main", task.optimizers()["main"], task), timeline


@pytest.mark.parametrize(
    ("recipe", "batch", "rates"),
    [
        ("cos90", 768, {0: 0.048, 15: 0.768, 16: 0.768, 53: 0.384}),
        ("step90", 256, {0: 0.1 / 6, 4: 0.5 / 6, 5: 0.1, 29: 0.1, 30: 0.01, 60: 1e-3, 89: 1e-4}),
        ("finetune10", 128, {0: 0.128, 5: 0.064}),
    ],
)
def test_published_rates_change_once_an_epoch(recipe, batch, rates):
    _, optimizer, timeline = published(NET, recipe, batch_size=batch)
    for epoch, rate in rates.items():
        for step in (10 * epoch, 10 * epoch + 9):
            optimizer.set_rate(timeline, step, timeline.total_steps, 0, batch)
            assert optimizer.rate == pytest.approx(rate)


@pytest.mark.parametrize(("model", "undecayed"), [("resnet18", 9_600), ("resnet50", 53_120)])
def test_published_weight_decay_spares_only_batchnorm(model, undecayed):
    task, optimizer, timeline = published(model, "paper")
    optimizer.set_rate(timeline, 100, timeline.total_steps, 0, 256)
    before = {name: parameter.detach().clone() for name, parameter in task.named_parameters()}
    for parameter in task.parameters():
        parameter.grad = torch.zeros_like(parameter)
    optimizer.algorithm.step()
    kept = {name: p for name, p in task.named_parameters() if torch.equal(p, before[name])}
    assert sum(parameter.numel() for parameter in kept.values()) == undecayed
    assert all(isinstance(task.get_submodule(name.rpartition(".")[0]), torch.nn.BatchNorm2d) for name in kept)
    assert task.net.fc.bias.norm() < before["net.fc.bias"].norm()
