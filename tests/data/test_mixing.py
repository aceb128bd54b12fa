"""Parts from different packages, and from none, work together."""

import json
from pathlib import Path

import pytest
import torch
from plugin_folders import install  # noqa: F401
from safetensors.torch import load_file
from torch import nn

import zoo
from zoo import new_plugin
from zoo.catalog import discovery

TINY_RESNET = {**discovery.find_model("resnet18").check, "recipe": "quick", "steps": 1}


@pytest.fixture(autouse=True)
def _two_plugins(tmp_path, monkeypatch, install):  # noqa: F811
    monkeypatch.chdir(tmp_path)
    install(new_plugin("okapi", out=tmp_path / "okapi"))
    install(new_plugin("gnu", out=tmp_path / "gnu", template="gan"))


def first_row(run):
    return json.loads((run.folder / "metrics.jsonl").read_text().splitlines()[0])


def test_a_plugins_loss_trains_the_cores_model(monkeypatch, tmp_path):
    from zoo_okapi.model import FocalLoss

    values, focal = [], FocalLoss.__call__
    monkeypatch.setattr(FocalLoss, "__call__", lambda *given: values.append(focal(*given)) or values[-1])
    (tmp_path / "sample").mkdir()
    sample = discovery.import_target(discovery.find_data("image-folders")).sample(tmp_path / "sample")
    run = zoo.train("resnet18", sample, losses={"classification": "okapi-loss"}, **TINY_RESNET)
    assert first_row(run)["loss"] == pytest.approx(values[0].item())


def test_the_cores_losses_train_a_plugins_models():
    focal, plain = (
        first_row(zoo.train("okapi", steps=1, losses=losses))["loss"]
        for losses in ({}, {"classification": "cross-entropy"})
    )
    assert focal < plain / 2
    run = zoo.train("gnu", steps=2, settings=["losses.adversarial=wgan"])
    tensors = load_file(run.folder / "last.safetensors")
    assert max(t.abs().max() for name, t in tensors.items() if name.startswith("discriminator")) <= 0.01


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (
            ["resnet18", "--set", "data_source=okapi-data"],
            "gives okapi-rows, but resnet18 needs labelled-images",
        ),
        (["okapi", "--set", "data_source=image-folders"], "These fit: okapi-data"),
        (["okapi", "--data", "gnu"], "none of the layouts that okapi reads"),
        (["okapi", "--set", "losses.classification=gnu-loss"], "of the kind 'adversarial'"),
    ],
)
def test_a_misfit_is_refused_before_training(cli, arguments, message):
    assert message in cli("train", *arguments, fails=True).err
    assert not Path("runs").exists()


class Signs(torch.utils.data.Dataset):
    classes = ("negative", "positive")

    def __len__(self):
        return 100

    def __getitem__(self, index):
        return torch.tensor([index - 49.5]), int(index >= 50)


class Threshold(zoo.Task):
    main_metric = "top1"

    def __init__(self, options, facts):
        super().__init__(options, facts)
        self.fc = nn.Linear(1, len(facts["classes"]))

    def loss(self, batch):
        return {"loss": nn.functional.cross_entropy(self.predict(batch), batch[1])}

    def predict(self, batch):
        return self.fc(batch[0])

    def metrics(self):
        return [zoo.metrics.Classification(self.facts["classes"])]


def test_a_task_from_python_trains_scores_and_loads_on_a_torch_dataset():
    run = zoo.train(Threshold, Signs(), steps=30, lr=0.1)
    assert run.metrics["top1"] > 0.9
    assert zoo.evaluate(Threshold, Signs(), load=run.folder)["metrics"] == run.metrics
    (record,) = zoo.load(Threshold, load=run.folder).predict([Signs()[99]])
    assert record["prediction"][1] > record["prediction"][0]


def test_a_task_from_python_reads_a_plugins_data_source():
    class TwoColumns(Threshold):
        def __init__(self, options, facts):
            super().__init__(options, facts)
            self.fc = nn.Linear(len(facts["columns"]), len(facts["classes"]))

    assert zoo.train(TwoColumns, data_source="okapi-data", steps=60, lr=0.2).metrics["top1"] > 0.9
