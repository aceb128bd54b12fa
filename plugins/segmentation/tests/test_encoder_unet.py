"""The segmenter on an encoder of timm."""

from pathlib import Path

import pytest
import timm
import torch
from PIL import Image
from safetensors.torch import load_file, save_file
from toys import StopAt, assert_same_run, rows

import zoo

VIT = {"backbone": "test_vit", "load": "backbone=test_vit.safetensors"}
SHORT = {"image_size": 32, "width": 4, "batch_size": 4, "steps": 4, "patience": 0, "sample_every": 0}


@pytest.fixture(autouse=True)
def _encoders(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    torch.manual_seed(0)
    for name in ("test_vit", "test_resnet"):
        save_file(timm.create_model(name).state_dict(), f"{name}.safetensors")


@pytest.mark.parametrize(("backbone", "bands"), [("test_resnet", 1), ("test_resnet", 5), ("test_vit", 4)])
def test_an_encoder_takes_any_bands_and_the_decoder_betters_the_head_fit(write_scene, backbone, bands):
    write_scene(Path("data"), "scene", (160, 160), bands)
    options = SHORT | {"steps": 60, "lr": 0.02, "backbone": backbone, "val_every": 0}
    run = zoo.finetune("encoder-unet", "data", load=f"backbone={backbone}.safetensors", out="run", **options)
    fitted, trained = rows(run.folder, "val")
    assert fitted["step"] == 0 and 0.3 < fitted["miou"] < trained["miou"] and run.metrics["miou"] > 0.8
    assert not zoo.load(run).task.options.resize


def test_photos_are_resized_remembered_features_change_nothing_and_it_exports(cli, write_scene):
    for at in range(6):
        pixels, _ = write_scene(Path("data"), f"photo{at}", (40, 56), seed=at)
        Image.fromarray((pixels // 16).astype("uint8").transpose(1, 2, 0)).save(f"data/images/photo{at}.jpg")
        Path(f"data/images/photo{at}.tif").unlink()
    options = SHORT | VIT | {"recipe": "fixed-photos", "val_fraction": 0.3}
    whole = zoo.finetune("encoder-unet", "data", out="whole", **options)
    with pytest.raises(zoo.Interrupted):
        zoo.finetune("encoder-unet", "data", out="stopped", trackers=[StopAt(2)], **options)
    assert_same_run(zoo.resume("stopped").folder, whole.folder)
    uncached = zoo.finetune("encoder-unet", "data", out="uncached", cache_mb=0, **options)
    assert rows(uncached.folder) == rows(whole.folder)

    name = "blocks.0.mlp.fc1.weight"
    kept = zoo.load(whole).task.net.backbone.get_parameter(name)
    assert torch.equal(kept, load_file("test_vit.safetensors")[name])
    assert cli("eval", "whole", "--json").json["metrics"] == pytest.approx(whole.metrics, abs=1e-3)
    cli("predict", "whole", "data/images/photo0.jpg", "--out", "masks")
    assert {Image.open(file).size for file in Path("masks").glob("*.png")} == {(56, 40)}
    cli("export", "whole", "--out", "model.onnx")


@pytest.mark.parametrize(
    "backbone", ["convnext_atto", "mobilenetv3_small_050", "swin_tiny_patch4_window7_224"]
)
def test_other_families_of_timm_are_encoders_too(write_scene, backbone):
    write_scene(Path("data"), "scene", (64, 64))
    options = {"steps": 1, "batch_size": 2, "pretrained": False, "val_fraction": 0, "ema": False}
    run = zoo.train("encoder-unet", "data", backbone=backbone, sample_every=0, **options)
    assert zoo.load(run).task(torch.rand(1, 3, 50, 70)).shape == (1, 2, 50, 70)
