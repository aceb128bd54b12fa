"""The nets, the loss and the preprocessing, against the published figures, torchvision and timm."""

import math

import numpy as np
import pytest
import timm
import torch
import torchvision
from PIL import Image
from torch import nn
from torch.nn import functional as F

from zoo import Weights, ZooError
from zoo.catalog.discovery import find_model
from zoo.models.recognition import identify
from zoo_classification.options import ClassifierOptions
from zoo_classification.task import TimmClassifier
from zoo_classification.transforms import Preparation, mix
from zoo_trainer.weights.matching import load_weights

PARAMETERS = {
    "resnet18": 11_689_512,
    "resnet34": 21_797_672,
    "resnet50": 25_557_032,
    "resnet101": 44_549_160,
    "resnet152": 60_192_808,
    "resnext50": 25_028_904,
    "se-resnet50": 28_088_024,
    "se-resnext50": 27_559_896,
}


def settled(facts=None, **values):
    return ClassifierOptions(**values | TimmClassifier.settle(ClassifierOptions(**values), facts or {}))


def classifier(architecture, classes=1000, **values):
    task = TimmClassifier(settled(architecture=architecture, **values), {"unnamed_classes": classes})
    task.criterion.update(task.criteria())
    return task


@pytest.mark.parametrize("name", PARAMETERS)
def test_each_net_has_its_published_size_and_is_recognised_by_its_shapes(name):
    record = find_model(name)
    with torch.device("meta"):
        task = classifier(**record.defaults | record.recipes["paper"])
        assert task(torch.empty(2, 3, 224, 224)).shape == (2, 1000)
    assert sum(parameter.numel() for parameter in task.parameters()) == PARAMETERS[name]
    assert identify(Weights("bare.pth", task.state_dict())) == name
    assert task.net.drop_rate == 0
    pool = next(module for module in task.modules() if isinstance(module, nn.MaxPool2d))
    assert (pool.padding, pool.ceil_mode) == ((1, False) if name.startswith("resnet") else (0, True))


@pytest.mark.parametrize("name", ["resnet18", "resnext50_32x4d"])
def test_torchvision_weights_load_strictly_and_give_its_logits(name):
    reference, task = torchvision.models.get_model(name).eval(), classifier(name).eval()
    report = load_weights(task, Weights(name, reference.state_dict()))
    assert report.share == 1 and not report.unused
    images = torch.randn(2, 3, 48, 48)
    with torch.no_grad():
        torch.testing.assert_close(task(images), reference(images))


def test_the_published_init_has_fan_in_variance_and_no_zeroed_norm():
    net = classifier("resnet18", init="he").net
    assert net.layer4[0].conv1.weight.var().item() == pytest.approx(2 / (256 * 9), rel=0.02)
    assert net.layer1[0].bn2.weight.eq(1).all()
    assert 0.99 < net.fc.weight.abs().max() * math.sqrt(512) <= 1


def loss_of(logits, targets, **values):
    task = classifier("test_resnet", logits.shape[1], **values)
    task.net = nn.Flatten()
    return task.loss((logits[:, :, None, None], targets))["classification"]


def test_the_loss_is_smoothed_cross_entropy():
    logits, targets = torch.randn(6, 1000), torch.arange(6)
    torch.testing.assert_close(
        loss_of(logits, targets), F.cross_entropy(logits, targets, label_smoothing=0.1)
    )
    assert loss_of(0 * logits, targets).item() == pytest.approx(math.log(1000))
    ideal = (0.9 * F.one_hot(targets, 1000) + 0.1 / 1000).log()
    assert loss_of(ideal, targets).item() == pytest.approx(1.015, abs=5e-4)


def test_mixup_draws_a_share_for_each_sample_and_smooths_afterwards(monkeypatch):
    logits, targets, shares = torch.randn(5, 5), torch.arange(5), torch.rand(5, 1)
    monkeypatch.setattr(torch.distributions.Beta, "sample", lambda beta: shares.view(beta.batch_shape))
    inputs, soft = (shares * rows + (1 - shares) * rows.flip(0) for rows in (logits, torch.eye(5)))
    expected = F.cross_entropy(inputs, soft, label_smoothing=0.1)
    torch.testing.assert_close(loss_of(logits, targets, mixup=0.2), expected)


def test_mixed_labels_sum_to_one_and_a_whole_share_changes_nothing():
    images, labels = torch.rand(4, 3, 2, 2), torch.eye(4)
    torch.testing.assert_close(mix(images, labels, torch.rand(4))[1].sum(1), torch.ones(4))
    assert all(map(torch.equal, mix(images, labels, torch.ones(4)), (images, labels)))


def noise(width, height):
    return Image.fromarray(np.random.default_rng(0).integers(0, 256, (height, width, 3), np.uint8))


@pytest.mark.parametrize("mode", ["center", "squash", "border"])
@pytest.mark.parametrize("fraction", [0.875, 0.95, 1.0, 1.15])
def test_evaluation_sees_the_pixels_that_timm_does(mode, fraction):
    theirs = timm.data.create_transform(40, interpolation="bicubic", crop_pct=fraction, crop_mode=mode)
    options = settled(
        architecture="resnet18",
        image_size=40,
        interpolation="bicubic",
        crop_fraction=fraction,
        crop_mode=mode,
    )
    for size in [(40, 40), (101, 67), (53, 120), (17, 30), (211, 50)]:
        ours, _ = Preparation(options, {}, training=False)((noise(*size), 0))
        torch.testing.assert_close(ours, theirs(noise(*size)))


@pytest.mark.parametrize("training", [True, False])
@pytest.mark.parametrize("size", [(1, 1), (1, 30_000), (5000, 2)])
def test_an_image_of_any_shape_becomes_a_square(size, training):
    image, target = Preparation(settled(channels=1), {}, training)((noise(*size), 2))
    assert image.shape == (1, 224, 224) and target == 2


@pytest.mark.parametrize(
    ("architecture", "side", "size", "flip"),
    [("resnet18", 28, 32, False), ("resnet18", 3000, 128, True), ("vit_tiny_patch16_224", 28, 224, False)],
)
def test_auto_follows_the_images_and_never_mirrors_small_signs(architecture, side, size, flip):
    options = settled({"image_side": side}, architecture=architecture)
    assert (options.image_size, options.flip) == (size, flip)


@pytest.mark.parametrize("architecture", ["test_resnet", "test_convnext", "test_vit", "test_efficientnet"])
def test_head_inputs_are_what_the_head_of_any_net_sees(architecture):
    task = classifier(architecture, 3, image_size=32).eval()
    images = torch.randn(2, 3, 32, 32)
    head = task.get_submodule(*task.heads)
    torch.testing.assert_close(head(task.head_inputs((images, None))[0]), task(images))


def test_a_transformer_loads_at_another_image_size():
    source, task = classifier("test_vit", 3, image_size=64), classifier("test_vit", 3, image_size=32)
    assert load_weights(task, Weights("vit", source.state_dict())).share == 1
    assert torch.equal(task.net.pos_embed[:, 0], source.net.pos_embed[:, 0])


def test_an_unknown_net_gets_near_matches():
    with pytest.raises(ZooError, match="Did you mean convnext_tiny"):
        classifier("convnext_tini")


def test_images_of_a_size_that_a_net_refuses_get_one_that_works():
    with pytest.raises(ZooError, match="test_vit cannot take images of 50 px"):
        classifier("test_vit", image_size=50)(torch.zeros(2, 3, 50, 50))
    with torch.device("meta"), pytest.raises(ZooError, match=r"inception_v3 cannot take.*image_size=299"):
        classifier("inception_v3")(torch.empty(2, 3, 32, 32))


@pytest.mark.parametrize(
    "layers",
    [["fc"], ["head.fc", "head.pre_logits.fc"], ["head.fc2", "head.fc1"], ["classifier", "conv_head"]],
)
def test_a_bare_file_s_class_count_is_read_from_its_last_layer(layers):
    tensors = {f"model.{name}.weight": torch.ones(7 + index, 4) for index, name in enumerate(layers)}
    assert TimmClassifier.interpret(Weights("bare.pth", tensors)).facts == {"unnamed_classes": 7}


def test_a_timm_checkpoint_keeps_its_tag_s_normalisation_and_its_net_s_arguments():
    script = {"model": "mobilenetv3_large_100.miil_in21k", "img_size": 64, "gp": "max"}
    config = {"args": script | {"model_kwargs": {"act_layer": "silu"}}}
    options = TimmClassifier.interpret(Weights("last.pth.tar", {}, config=config)).options
    assert (options["mean"], options["image_size"]) == ([0, 0, 0], 64)
    assert options["timm_args"] == {"global_pool": "max", "act_layer": "silu"}


@pytest.mark.parametrize(
    "config", [{"hyper_parameters": {"class_names": ["b", "a"]}}, {"idx_to_class": {"1": "a", "0": "b"}}]
)
def test_class_names_are_found_where_scripts_keep_them(config):
    weights = Weights("run.ckpt", {"fc.weight": torch.ones(2, 4)}, config=config)
    assert TimmClassifier.interpret(weights).facts["classes"] == ["b", "a"]


def test_a_twin_net_with_the_same_tensors_gets_a_warning(caplog):
    facts = TimmClassifier.interpret(Weights("folder", {}, config={"architecture": "resnetblur18"})).facts
    TimmClassifier(settled(architecture="test_resnet"), facts)
    assert "for timm/resnetblur18, not test_resnet" in caplog.text


def test_training_a_tagged_name_says_that_it_starts_from_random_weights(caplog):
    settled({"image_side": 100}, architecture="resnet18.a1_in1k")
    assert "zoo finetune --load timm/resnet18.a1_in1k" in caplog.text
