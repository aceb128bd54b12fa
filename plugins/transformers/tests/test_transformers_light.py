"""What makes DETR quick: folded norms, and a frozen backbone that runs once for each image."""

from pathlib import Path

import pytest
import torch
from hub_folders import save_family
from safetensors.torch import load_file
from toys import StopAt

import zoo
from zoo_detection.data.coco import CocoSource
from zoo_trainer.speed.folding import folded_norms

LIGHT = {"recipe": "light", "image_size": 48, "batch_size": 8, "workers": 0}


@pytest.fixture
def data(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("data").mkdir()
    return CocoSource.sample(Path("data").absolute())


def test_no_frozen_norm_is_left_in_a_folded_pass(data):
    net, _ = save_family("detr", "net")
    task, images = zoo.load("net").task, torch.randn(2, 3, 64, 96)
    with (
        torch.no_grad(),
        folded_norms(task, lambda: task.net(images).logits),
        torch.profiler.profile() as profile,
    ):
        found = task.net(images).logits
    assert not any("batch_norm" in event.name or "rsqrt" in event.name for event in profile.events())
    torch.testing.assert_close(found, net(images).logits, atol=1e-4, rtol=1e-4)


def test_in_a_batch_of_kept_features_each_image_gives_what_the_library_gives_for_it_alone(data):
    net, _ = save_family("detr", "net")
    task = zoo.load("net", cache_mb=10).task.requires_grad_(False)
    task.progress.total_steps, sizes = 1, [(64, 41), (37, 96)]
    images = torch.randn(2, 3, 64, 96)
    answer, _ = task.call_net(images, sizes=torch.tensor(sizes))
    for at, (height, width) in enumerate(sizes):
        wanted = net(images[at : at + 1, :, :height, :width])
        torch.testing.assert_close(answer.logits[at], wanted.logits[0], atol=1e-4, rtol=1e-4)
        torch.testing.assert_close(answer.pred_boxes[at], wanted.pred_boxes[0], atol=1e-4, rtol=1e-4)


def test_the_backbone_sees_each_image_once_and_a_resume_is_exact(data):
    save_family("detr", "net")
    passes = []

    def count(module, inputs):
        passes.extend(inputs[0] if type(module).__name__ == "ResNetEmbeddings" else ())

    with torch.nn.modules.module.register_module_forward_pre_hook(count):
        whole = zoo.finetune("net", data, out="whole", steps=7, val_fraction=0.25, **LIGHT)
    assert len(passes) == len(list(data.glob("images/*")))
    with pytest.raises(zoo.Interrupted):
        zoo.finetune("net", data, out="stopped", steps=7, val_fraction=0.25, trackers=[StopAt(2)], **LIGHT)
    ends = [load_file(run.folder / "last.safetensors") for run in (whole, zoo.resume("stopped"))]
    assert all(torch.equal(tensor, ends[1][name]) for name, tensor in ends[0].items())


@pytest.mark.parametrize(("family", "frozen"), [("rt-detr", ["*backbone*"]), ("yolos", [])])
def test_the_recipe_suits_other_families_and_sets_its_own_size(data, family, frozen):
    save_family(family, "net")
    run = zoo.finetune("net", data, recipe="light", steps=1, batch_size=1, val_samples=1, head_fit=False)
    options = zoo.load(run).task.options
    assert (options.freeze, options.image_size) == (frozen, 384)
