"""The backbones that the transformers library saves start a detector."""

import pytest
import torch
from hub_folders import save_family

import zoo
from zoo.catalog import discovery


@pytest.mark.parametrize(("family", "model"), [("dinov2", "retinanet"), ("vit", "fasterrcnn")])
def test_a_vit_is_a_backbone_at_any_size(family, model, tmp_path):
    net, _ = save_family(family, tmp_path / "net")
    options = {k: v for k, v in discovery.find_model(model).check.items() if k != "backbone"}
    options |= {"image_size": 90, "steps": 2, "load": [f"backbone={tmp_path / 'net'}"]}
    run = zoo.train(model, out=tmp_path / "run", **options)
    (load,) = run.summary["loads"]
    assert load["share"] == 1 and not load["unused"]
    backbone = zoo.load(run).task.backbone
    images = torch.randn(1, 3, *backbone.patch_embed.img_size)
    more = {"interpolate_pos_encoding": True} if family == "vit" else {}
    wanted = net.base_model(images, **more).last_hidden_state
    torch.testing.assert_close(backbone.forward_features(images), wanted, atol=1e-3, rtol=0)


@pytest.mark.hub
@pytest.mark.parametrize(
    ("source", "backbone"),
    [("microsoft/resnet-50", "resnet50"), ("facebook/dinov2-small", "vit_small_patch14_dinov2")],
)
def test_a_hub_name_says_which_backbone_it_is(source, backbone, tmp_path):
    small = {
        "pyramid_width": 8,
        "image_size": 64,
        "steps": 1,
        "batch_size": 1,
        "val_samples": 1,
        "ema": False,
    }
    run = zoo.train("retinanet", out=tmp_path / "run", load=[f"backbone={source}"], **small)
    assert zoo.info(run, depth=0)["options"]["backbone"] == backbone and run.summary["loads"][0]["share"] == 1
