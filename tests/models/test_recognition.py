"""A checkpoint is taken for what it states or plainly is, and never for something else."""

import json
from pathlib import Path
from types import SimpleNamespace

import huggingface_hub
import pytest
import torch
import torchvision
from PIL import Image
from safetensors.torch import save_file
from striped_images import write_classes

from zoo import Weights
from zoo.catalog import discovery
from zoo.models.recognition import identify


def resnet(prefix="", classes=1000):
    with torch.device("meta"):
        tensors = torchvision.models.resnet18(num_classes=classes).state_dict()
    return {prefix + name: tensor for name, tensor in tensors.items()}


def write_folder(architecture, tensors=None, **config):
    Path("net").mkdir()
    save_file(tensors or {"encoder.weight": torch.ones(2, 2)}, "net/model.safetensors")
    Path("net/config.json").write_text(json.dumps({"architectures": [architecture], **config}))


@pytest.fixture
def uninstall(monkeypatch):
    entries = discovery.entries
    return lambda package: monkeypatch.setattr(
        discovery, "entries", lambda group: [entry for entry in entries(group) if entry.package != package]
    )


def test_a_resnet_inside_a_larger_net_is_no_classifier():
    detr = {"model_type": "detr", "architectures": ["DetrForObjectDetection"]}
    assert identify(Weights("", resnet("model.backbone.model."), config=detr)) == "transformers-detector"
    assert identify(Weights("", resnet("encoder.") | {"decoder.0.weight": torch.ones(8, 8, 3, 3)})) == ""
    in_time = {name: each[:, :, None] if each.ndim == 4 else each for name, each in resnet().items()}
    assert "resnet" not in identify(Weights("", in_time))
    assert identify(Weights("", resnet("encoder_q.") | resnet("encoder_k."))) == "resnet18"


def test_a_checkpoint_that_needs_a_plugin_gives_its_install_command(cli, uninstall):
    write_folder("DetrForObjectDetection", model_type="detr")
    uninstall("zoo-plugin-transformers")
    message = cli("predict", "net", "net", fails=True).err
    assert "DetrForObjectDetection" in message and "plugins/detection" in message
    assert message.rstrip().endswith("plugins/transformers")
    uninstall("zoo-plugin-detection")
    torch.save({"roi_heads.box_predictor.cls_score.weight": torch.ones(3, 8)}, "boxes.pth")
    assert "plugins/detection" in cli("finetune", "--load", "boxes.pth", fails=True).err


def test_a_checkpoint_of_a_task_that_zoo_lacks_says_so(cli):
    write_folder("BertForMaskedLM", model_type="bert")
    assert "BertForMaskedLM, and zoo has no model for its task" in cli("predict", "net", "x", fails=True).err


def test_such_a_hub_model_is_refused_before_its_weights_are_fetched(cli, monkeypatch):
    write_folder("LlamaForCausalLM", model_type="llama")
    files = [SimpleNamespace(rfilename=name) for name in ("config.json", "model.safetensors")]
    asked = []
    monkeypatch.setattr(huggingface_hub, "model_info", lambda *_, **__: SimpleNamespace(siblings=files))
    monkeypatch.setattr(
        huggingface_hub, "hf_hub_download", lambda _, file, **__: asked.append(file) or f"net/{file}"
    )
    assert "no model for its task" in cli("predict", "acme/large", "x", fails=True).err
    assert asked == ["config.json"]


def test_one_logit_is_scored_by_a_sigmoid(cli):
    net = torchvision.models.resnet18(num_classes=1)
    torch.nn.init.zeros_(net.fc.weight), torch.nn.init.constant_(net.fc.bias, -3)
    chance = pytest.approx(torch.tensor(-3.0).sigmoid().item())
    Image.new("RGB", (40, 40)).save("photo.png")
    small = ("--set", "image_size=32", "--json")
    torch.save(net.state_dict(), "bare.pth")
    assert cli("predict", "bare.pth", "photo.png", *small).json["score"] == chance
    data = write_classes(Path("data"), ["blue", "red"], train=1, val=2)
    assert cli("eval", "bare.pth", "--data", data, *small).json["metrics"]["top1"] == 0.5
    torch.save({"model": net.state_dict(), "class_to_idx": {"cat": 0, "dog": 1}}, "named.pth")
    assert cli("predict", "named.pth", "photo.png", *small).json["top"][1] == {
        "label": "dog",
        "score": chance,
    }
