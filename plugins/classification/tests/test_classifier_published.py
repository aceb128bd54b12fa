"""Other people's weights give their own scores, however they were saved."""

import argparse
import json
from pathlib import Path

import numpy as np
import pytest
import safetensors.torch
import timm
import torch
from PIL import Image
from striped_images import write_classes
from timm.data import ImageNetInfo

import zoo

NET = "test_resnet"


@pytest.fixture(scope="module")
def photo(tmp_path_factory):
    """Large enough that decoding at a reduced size would show."""
    path = tmp_path_factory.mktemp("photo") / "photo.jpg"
    coarse = np.random.default_rng(0).integers(0, 256, (30, 40, 3), np.uint8)
    Image.fromarray(coarse).resize((1300, 1000), Image.Resampling.NEAREST).save(path)
    return path


def random_net(name=NET, **arguments):
    torch.manual_seed(0)
    net = timm.create_model(name, zero_init_last=False, **arguments).eval()
    net.get_classifier().weight.data *= 30  # so that its scores are far from uniform
    return net


@torch.no_grad()
def timm_says(net, photo, **config):
    transform = timm.data.create_transform(**timm.data.resolve_model_data_config(net) | config)
    score, index = net(transform(Image.open(photo))[None]).softmax(1)[0].max(0)
    return int(index), pytest.approx(score.item(), rel=1e-4)


def imagenet(index, score):
    return ImageNetInfo().index_to_description(index), score


def zoo_says(cli, *arguments):
    (line,) = cli("predict", *arguments, "--json").lines
    return line["label"], line["score"]


def test_a_hub_folder_brings_its_net_preprocessing_and_names(cli, photo):
    net = random_net(num_classes=3, output_stride=16)
    settings = {
        "input_size": (3, 48, 48),
        "mean": (0.1, 0.2, 0.3),
        "crop_pct": 0.7,
        "interpolation": "bilinear",
    }
    net.pretrained_cfg = net.pretrained_cfg | settings
    timm.models._hub.save_for_hf(
        net, "folder", {"label_names": ["x", "y", "z"]}, {"output_stride": 16}, safe_serialization=True
    )
    index, score = timm_says(net, photo)
    assert zoo_says(cli, "folder", photo) == ("xyz"[index], score)
    assert zoo_says(cli, f"timm/{NET}", "--load", "folder/model.safetensors", photo) == ("xyz"[index], score)


def under(prefix, state):
    return {prefix + name: tensor for name, tensor in state.items()}


WAYS = {
    "bare.pth": lambda state: state,
    "compiled.pt": lambda state: under("_orig_mod.module.", state),
    "timm.pth.tar": lambda state: {"arch": NET, "state_dict": state, "args": argparse.Namespace(mean=None)},
    "lightning.ckpt": lambda state: {"state_dict": under("model.", state), "hyper_parameters": {"lr": 0.1}},
    "torchvision.pth": lambda state: {"model": state, "args": argparse.Namespace(model=NET), "epoch": 3},
}


@pytest.mark.parametrize("name", WAYS)
def test_a_bare_thousand_class_file_is_taken_for_imagenet_and_says_so(name, cli, photo):
    net = random_net()
    torch.save(WAYS[name](net.state_dict()), name)
    outcome = cli("predict", f"timm/{NET}", "--load", name, photo, "--json")
    assert (outcome.json["label"], outcome.json["score"]) == imagenet(*timm_says(net, photo))
    assert "Assuming the 1,000 classes of ImageNet and timm's usual preprocessing" in outcome.err


def test_a_training_script_s_arguments_and_classes_are_followed(cli, photo):
    net = random_net(num_classes=2)
    arguments = argparse.Namespace(model=NET, val_crop_size=40, val_resize_size=64, interpolation="bilinear")
    torch.save({"model": net.state_dict(), "args": arguments, "class_to_idx": {"b": 1, "a": 0}}, "run.pth")
    index, score = timm_says(net, photo, input_size=40, crop_pct=40 / 64, interpolation="bilinear")
    assert zoo_says(cli, "run.pth", photo) == ("ab"[index], score)


def test_a_head_without_names_predicts_indexes_and_is_scored_in_sorted_order(cli, photo, tmp_path):
    net = random_net(num_classes=2)
    safetensors.torch.save_file(net.state_dict(), "two.safetensors")
    model = (f"timm/{NET}", "--load", "two.safetensors")
    index, score = timm_says(net, photo)
    assert zoo_says(cli, *model, photo) == (str(index), score)
    data = write_classes(tmp_path / "data", ["blue", "red"], train=1, val=3)
    right = [timm_says(net, file)[0] == (file.parent.name == "red") for file in data.glob("val/*/*")]
    assert cli("eval", *model, "--data", data, "--json").json["metrics"]["top1"] == pytest.approx(
        np.mean(right)
    )


def test_a_head_inside_a_sequential_is_pointed_out_and_a_rule_rescues_it(cli, photo):
    net = random_net(num_classes=3)
    index, score = timm_says(net, photo)
    net.fc = torch.nn.Sequential(torch.nn.Dropout(), net.fc)
    torch.save({"arch": NET, "model": net.state_dict()}, "own.pth")
    assert "but fc.1; load_rename can map it" in cli("predict", "own.pth", photo, fails=True).err
    assert zoo_says(cli, "own.pth", photo, "--set", "load_rename=^fc.1=fc") == (str(index), score)


def test_finetune_infers_the_model_and_strips_the_head_of_a_local_file(cli, tmp_path):
    torch.save({"state_dict": under("model.", random_net("resnet18").state_dict())}, "r18.ckpt")
    data = write_classes(tmp_path / "data", ["blue", "red"], train=4, val=2)
    flags = ("--data", data, "--set", "image_size=32", "--head-only", "--out", "run")
    assert "reset on purpose     1  net.fc" in cli("finetune", "--load", "r18.ckpt", *flags).err
    summary = json.loads(Path("run/summary.json").read_text())
    assert (summary["model"], summary["metrics"]["top1"]) == ("resnet18", 1)
    assert summary["loads"][0]["prefix"] == "model." and summary["loads"][0]["share"] > 0.999


def test_files_that_are_not_this_model_are_refused_with_the_cause(cli, photo):
    torch.save(torch.nn.LSTM(3, 3).state_dict(), "lstm.pth")
    torch.save(random_net(layers=(1, 2, 1, 1)).state_dict(), "deeper.pth")
    torch.save(timm.create_model(NET, num_classes=0).state_dict(), "headless.pth")
    torch.save({"arch": "test_byobnet", "model": timm.create_model("test_byobnet").state_dict()}, "other.pth")
    Path("folder").mkdir()
    safetensors.torch.save_file(random_net().state_dict(), "folder/model.safetensors")
    Path("folder/config.json").write_text(json.dumps({"architecture": NET, "pretrained_cfg": [224]}))
    causes = {
        "lstm.pth": "weight_ih_l0",
        "deeper.pth": "no place in the model",
        "other.pth": "These are weights of timm/test_byobnet",
        "headless.pth": "zoo finetune",
        "folder": "config.json",
        photo: "a JPEG image",
    }
    for source, cause in causes.items():
        assert cause in cli("predict", f"timm/{NET}", "--load", source, photo, fails=True).err


@pytest.mark.hub
def test_published_resnet18_gives_timm_s_own_scores(cli, photo):
    net = timm.create_model("resnet18.a1_in1k", pretrained=True).eval()
    expected = imagenet(*timm_says(net, photo))
    assert zoo_says(cli, "resnet18", "--load", "timm/resnet18.a1_in1k", photo) == expected
    torch.save(WAYS["lightning.ckpt"](net.state_dict()), "lightning.ckpt")
    assert zoo_says(cli, "lightning.ckpt", photo) == expected


@pytest.mark.hub
def test_microsoft_s_resnet50_is_timm_s_under_other_names(photo):
    net = timm.create_model("resnet50.a1_in1k", pretrained=True).eval()
    predictor = zoo.load("microsoft/resnet-50")
    (record,) = predictor.predict(photo)
    assert predictor.model == "resnet50" and predictor.task.classes.count("crane") == 2
    assert (record["label"], record["score"]) == imagenet(*timm_says(net, photo, crop_pct=0.875))
