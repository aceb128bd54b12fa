"""`zoo finetune --data D`, with no model named."""

import json
import os
import shlex
import subprocess
import sys
from pathlib import Path

import pytest
import timm
import torch
from PIL import Image
from safetensors.torch import load_file, save_file
from striped_images import write_classes

import zoo
import zoo_classification
from zoo.catalog import discovery
from zoo.config.arguments import Arguments
from zoo.training.offers import choose_start
from zoo.training.plans import plan_new_run
from zoo.training.setup import open_data


def sample_of(source, folder):
    return discovery.import_target(discovery.find_data(source)).sample(folder)


def chosen_for(data, **options):
    model, arguments, _ = choose_start(Arguments((), {"data": [str(data)], "device": "cpu", **options}), None)
    return model, *arguments.options["load"]


@pytest.mark.parametrize(
    ("source", "model"),
    [
        ("image-folders", "timm/vit_small_patch14_dinov2"),
        ("image-masks", "encoder-unet"),
        ("video-folders", "frame-features"),
    ],
)
def test_the_labels_decide_the_task(tmp_path, source, model):
    assert chosen_for(sample_of(source, tmp_path))[0] == model


def write_boxes(folder, count, side, **more):
    Image.new("RGB", (200, 200)).save(folder / "photo.png")
    boxes = [
        {"id": at, "image_id": 1, "category_id": 1, "bbox": [5 * at, 10, side, side], **more}
        for at in range(count)
    ]
    images, categories = [{"id": 1, "file_name": "photo.png"}], [{"id": 1, "name": "cell"}]
    (folder / "labels.json").write_text(
        json.dumps({"images": images, "annotations": boxes, "categories": categories})
    )
    return folder


def test_few_large_objects_go_to_detr_and_many_small_ones_to_a_light_detector(tmp_path):
    assert chosen_for(write_boxes(tmp_path, 2, 80)) == ("transformers-detector", "detr-resnet50-coco")
    assert chosen_for(write_boxes(tmp_path, 30, 8)) == ("fasterrcnn", "backbone=resnet18-imagenet")


def test_data_for_two_tasks_gives_a_command_for_each(cli, tmp_path):
    write_boxes(tmp_path, 2, 80, segmentation=[[10, 10, 80, 10, 80, 80]])
    message = cli("finetune", "--data", tmp_path, fails=True).err
    assert "data_source=coco" in message and "data_source=polygons" in message
    assert chosen_for(tmp_path, data_source="polygons")[0] == "encoder-unet"


@pytest.mark.parametrize(("options", "times"), [({}, 1), ({"labels": "classes"}, 2)])
def test_the_data_is_indexed_again_only_if_the_offer_reads_it_otherwise(
    tmp_path, monkeypatch, caplog, options, times
):
    monkeypatch.chdir(tmp_path)
    write_classes(Path("data"), ["red", "blue"], train=3, val=2)
    for number, name in enumerate(["red", "blue"]):
        for split in ("train", "val"):
            Path("data", split, name).rename(Path("data", split, str(number)))
    Path("data/classes.txt").write_text("red\nblue\n")
    save_file(timm.create_model("test_resnet").state_dict(), "start.safetensors")
    offer = zoo.Offer(model="timm/test_resnet", load=["start.safetensors"], reason="", options=options)
    monkeypatch.setattr(zoo_classification, "offer", lambda situation: offer)
    kind, indexed = discovery.import_target(discovery.find_data("image-folders")), []
    index = kind.index
    monkeypatch.setattr(kind, "index", lambda source: indexed.append(source.path) or index(source))

    caplog.set_level("INFO", "zoo")
    plan = plan_new_run(None, "data", None, False, Arguments(), finetune=True)
    assert "classes.txt" not in caplog.text
    data = open_data(plan, plan.take_loads(), None)
    assert indexed == [Path("data").absolute()] * times
    assert caplog.text.count("classes.txt") == 1
    assert sorted(data.assembly.facts["classes"]) == ["blue", "red"] and len(data.training.train.samples) == 6


def test_with_no_network_it_names_what_to_download(tmp_path):
    write_classes(tmp_path / "data", ["red", "blue"], train=2)
    offline = os.environ | {"HF_HUB_OFFLINE": "1", "HF_HUB_CACHE": str(tmp_path / "hub")}
    command = [sys.executable, "-m", "zoo", "finetune", "--data", "data"]
    result = subprocess.run(command, cwd=tmp_path, env=offline, capture_output=True, text=True)
    assert result.returncode and "facebook/dinov2-small" in result.stderr and "Traceback" not in result.stderr


@pytest.mark.hub
def test_the_printed_command_gives_the_same_model_which_timm_loads(cli):
    write_classes(Path("my data"), ["red", "blue", "green"], noise=15, train=6)
    said = cli("finetune", "--data", "my data", "--set", "image_size=56", "--out", "chosen").err
    command = shlex.split(next(line for line in said.splitlines() if line.strip().startswith("zoo finetune")))
    cli(*command[1:-1], "typed")
    tensors = load_file("chosen/model.safetensors")
    torch.testing.assert_close(tensors, load_file("typed/model.safetensors"), rtol=0, atol=0)
    assert zoo.evaluate("chosen")["metrics"]["top1"] > 0.8

    cli("export", "chosen", "--format", "safetensors", "--out", "plain.safetensors")
    net = timm.create_model("vit_small_patch14_dinov2", num_classes=3, img_size=56).eval()
    net.load_state_dict(load_file("plain.safetensors"))
    images = torch.randn(2, 3, 56, 56)
    torch.testing.assert_close(net(images), zoo.load("chosen").task(images), atol=1e-3, rtol=0)
