"""ViT and DINOv2, as the transformers library saves them, give its scores in timm's nets."""

import sys
from pathlib import Path

import pytest
import timm
import torch
import transformers
from hub_folders import NAMES, save_family, smooth_photo
from PIL import Image
from safetensors.torch import load_file
from striped_images import write_classes

import zoo


@pytest.fixture
def photo(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    return smooth_photo(tmp_path / "photo.png")


def scores_of(top):
    return {each["label"]: each["score"] for each in top}


@pytest.mark.parametrize("family", ["vit", "dinov2", "dinov2-gated", "dinov2-registers"])
def test_a_folder_gives_the_pipeline_s_scores_and_the_net_s_logits_at_any_size(family, photo):
    net, processor = save_family(family, "net")
    wanted = transformers.pipeline("image-classification", net, image_processor=processor)(str(photo))
    predictor = zoo.load("net")
    assert predictor.model.startswith("timm/vit_") and predictor.task.classes == NAMES
    assert scores_of(predictor.predict(photo)[0]["top"]) == pytest.approx(scores_of(wanted), abs=1e-4)
    for side in (42, 112):
        images, more = (
            torch.randn(2, 3, side, side),
            {"interpolate_pos_encoding": True} if family == "vit" else {},
        )
        found = zoo.load("net", image_size=side).task(images)
        torch.testing.assert_close(found, net(images, **more).logits, atol=1e-4, rtol=0)


def test_transformers_is_not_needed(photo, monkeypatch):
    save_family("vit", "net")
    for name in [name for name in sys.modules if name.partition(".")[0] == "transformers"]:
        monkeypatch.setitem(sys.modules, name, None)  # so that importing it fails
    assert zoo.predict("net", photo)[0]["label"] in NAMES


@pytest.mark.parametrize(("family", "kind"), [("vit", "ViTModel"), ("dinov2", "Dinov2Model")])
def test_a_headless_one_is_fine_tuned_and_its_export_loads_in_timm(family, kind, cli, photo):
    save_family(family, "net", kind=kind)
    assert "zoo finetune" in cli("predict", "net", photo, fails=True).err
    data = write_classes(Path("data"), ["blue", "red"], train=4, val=2)
    run = zoo.finetune("net", data, head_only=True, image_size=48, out="run")
    assert run.summary["loads"][0]["unused"] == run.summary["loads"][0]["missing"] == []
    task = zoo.load(run).task
    zoo.export(run, "timm.safetensors")
    net = timm.create_model(task.options.architecture, num_classes=2, img_size=48, **task.options.timm_args)
    net.load_state_dict(load_file("timm.safetensors"))
    images = torch.randn(2, 3, 48, 48)
    torch.testing.assert_close(net.eval()(images), task(images), atol=0.02, rtol=1e-3)


def test_one_that_timm_would_get_wrong_goes_to_the_library(photo):
    save_family("vit", "net", hidden_act="relu")
    assert zoo.load("net").model == "transformers-classifier"


def test_the_wrong_model_gets_the_right_name_and_no_advice_to_rename(cli, photo):
    save_family("vit", "net")
    message = cli("predict", "resnet18", "--load", "net", photo, fails=True).err
    assert "for timm/vit_base_patch16_224" in message and "load_rename" not in message
    save_family("swin", "swin")
    message = cli("predict", "resnet18", "--load", "swin", photo, fails=True).err
    assert "a swin net" in message and "load_rename" not in message


@pytest.mark.hub
def test_google_s_vit_is_within_a_thousandth_of_the_pipeline(cli, real_data):
    name, photos = "google/vit-base-patch16-224", sorted(real_data.glob("coco_tiny/val2017/*"))[:3]
    theirs = transformers.pipeline("image-classification", name)
    for photo, record in zip(photos, cli("predict", name, *photos, "--json").lines, strict=True):
        assert scores_of(record["top"]) == pytest.approx(scores_of(theirs(str(photo))), abs=0.001)


@pytest.mark.hub
def test_dinov2_gives_the_library_s_features(photo):
    name = "facebook/dinov2-small"
    task = zoo.load(name, load_strict=False).task
    assert task.options.timm_args == {} and task.options.image_size == 224
    pixels = transformers.AutoImageProcessor.from_pretrained(name)(Image.open(photo), return_tensors="pt")
    ours = task.transform(training=False)((photo, None))[0][None]
    torch.testing.assert_close(ours, pixels.pixel_values, atol=1e-4, rtol=0)
    with torch.no_grad():
        wanted = transformers.AutoModel.from_pretrained(name)(ours).last_hidden_state
        torch.testing.assert_close(task.net.forward_features(ours), wanted, atol=2e-3, rtol=0)
