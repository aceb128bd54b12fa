"""LoRA trains adapters and heads, and leaves files that need no peft."""

import sys

import pytest
import torch
import toys
from torch import nn

import zoo
from zoo.catalog import discovery

pytest.importorskip("peft")


class Attending(toys.Classifier):
    def __init__(self, options, facts):
        super().__init__(options, facts)
        self.layer = nn.TransformerEncoderLayer(6, 2, 8, 0, batch_first=True)

    def predict(self, batch):
        return self.fc(self.layer(self.norm(self.conv(batch[0])).flatten(2).mT).mean(1))


MODEL = toys.toy(Attending)


@pytest.fixture(scope="module")
def start(tmp_path_factory):
    return zoo.train(MODEL, toys.blobs(), out=tmp_path_factory.mktemp("start"), steps=2).folder


@pytest.mark.parametrize("ema", [False, True])
def test_the_model_file_is_the_adapted_net_without_peft(start, tmp_path, monkeypatch, ema):
    run = zoo.finetune(MODEL, toys.blobs(), out=tmp_path, load=str(start), lora_rank=2, steps=20, ema=ema)
    before, after = toys.weights(start, "model"), toys.weights(tmp_path, "model")
    assert before.keys() == after.keys() == toys.weights(tmp_path).keys()
    changes = {name: after[name] - before[name] for name in before if name.endswith(("weight", "bias"))}
    adapted = ["conv.weight", "layer.linear1.weight", "layer.linear2.weight"]
    assert {name for name, change in changes.items() if change.any()} == {*adapted, "fc.weight", "fc.bias"}
    assert [torch.linalg.matrix_rank(changes[name].flatten(1), atol=1e-5) for name in adapted] == [2, 2, 2]
    monkeypatch.setitem(sys.modules, "peft", None)
    # The run's own scores came from peft's layers.
    assert zoo.evaluate(MODEL, toys.blobs(), load=str(tmp_path))["metrics"] == pytest.approx(
        run.metrics, rel=1e-4
    )
    with pytest.raises(zoo.ZooError, match="needs the `lora` extra"):
        zoo.finetune(MODEL, toys.blobs(), load=str(start), lora_rank=2)


def test_a_resume_is_exact(start, tmp_path):
    options = {"load": str(start), "lora_rank": 2, "lora_targets": ["conv"], "steps": 8}
    zoo.finetune(MODEL, toys.blobs(), out=tmp_path / "whole", **options)
    with pytest.raises(zoo.Interrupted):
        zoo.finetune(MODEL, toys.blobs(), out=tmp_path / "broken", trackers=[toys.StopAt(3)], **options)
    zoo.resume(tmp_path / "broken", toys.blobs(), model=MODEL)
    toys.assert_same_run(tmp_path / "whole", tmp_path / "broken")
    name = "layer.linear1.weight"
    assert torch.equal(toys.weights(tmp_path / "whole")[name], toys.weights(start, "model")[name])
    with pytest.raises(zoo.ZooError, match="'convs' matches none of conv"):
        zoo.finetune(MODEL, toys.blobs(), **options | {"lora_targets": ["convs"]})


@pytest.mark.parametrize(
    "model",
    ["resnet18", "fasterrcnn", "unet", "r2plus1d-18", "cyclegan", "frvsr", "tacotron", "nsf", "formulanet"],
)
def test_every_kind_of_model_takes_it(tmp_path, model):
    options = discovery.find_model(model).check | {"batch_size": 2, "val_samples": 1, "pretrained": False}
    first = zoo.train(model, out=tmp_path / "first", **options | {"steps": 0}).folder
    run = zoo.train(model, out=tmp_path / "run", load=str(first), lora_rank=2, **options | {"steps": 2})
    before, after = toys.weights(first, "model"), zoo.load(run.folder).task.state_dict()
    assert any(not torch.equal(after[name], tensor) for name, tensor in before.items() if tensor.ndim > 1)
