"""`zoo features`, against what timm's own methods give."""

import json
import shutil
from functools import partial

import numpy as np
import pytest
import torch
from PIL import Image
from safetensors import safe_open
from striped_images import write_classes
from torch import nn

import zoo
from zoo.inspection import drawing


@pytest.fixture(scope="module")
def photos(tmp_path_factory):
    return write_classes(tmp_path_factory.mktemp("photos"), ["red", "blue"], train=4, val=3)


def trained(name, photos, out, **options):
    return zoo.train(f"timm/{name}", photos, out=out, steps=2, batch_size=4, ema=False, **options)


@pytest.fixture(scope="module")
def run(photos, tmp_path_factory):
    return trained(
        "test_resnet",
        photos,
        tmp_path_factory.mktemp("run"),
        image_size=96,
        crop_fraction=1,
        interpolation="bicubic",
    )


@pytest.fixture
def drawn(monkeypatch):
    """The arguments of the two pictures."""
    calls = {}

    def watch(function, *arguments):
        calls[function.__name__] = arguments
        return function(*arguments)

    for name in ("overlay", "channel_grid"):
        monkeypatch.setattr(drawing, name, partial(watch, getattr(drawing, name)))
    return calls


def net_and_inputs(run, *files):
    task = zoo.load(run).task
    return task.net, torch.stack([task.transform(False)((file, None))[0] for file in files])


def read_embeddings(result):
    with safe_open(result["embeddings"]["output"], "pt") as file:
        return file.get_tensor("embeddings"), json.loads(file.metadata()["names"])


@torch.no_grad()
def test_the_overlay_is_the_class_activation_map_of_the_picture_that_the_net_saw(cli, run, photos, drawn):
    image = photos / "val/red/0.png"
    net, inputs = net_and_inputs(run, image)
    for index, label in enumerate(["blue", "red"]):
        result = cli("features", run.folder, image, "--label", label, "--json").json
        picture, heat, _ = drawn["overlay"]
        features = net.forward_features(inputs)[0]
        expected = torch.einsum("c,chw->hw", net.fc.weight[index], features)
        expected = expected.relu() if expected.max() > 0 else expected - expected.min()
        torch.testing.assert_close(heat / heat.max(), expected / expected.max(), atol=1e-3, rtol=0)
        assert (result["activation"]["layer"], result["activation"]["label"]) == ("layer4", label)
        assert result["activation"]["score"] == pytest.approx(net(inputs).softmax(1)[0, index].item())
    assert np.array_equal(picture, Image.open(image).resize((96, 96), Image.Resampling.BICUBIC))
    assert result["channels"]["layer"] == "layer1"
    assert all(
        Image.open(result[name]["output"]).getextrema()[0][0] < 50 for name in ("channels", "activation")
    )


@torch.no_grad()
def test_a_named_layer_is_shown_as_it_was_before_the_next_changed_it_in_place(cli, run, photos, drawn):
    image = photos / "val/red/0.png"
    shown = cli("features", run.folder, image, "--layer", "net.bn1").out
    net, inputs = net_and_inputs(run, image)
    torch.testing.assert_close(drawn["channel_grid"][0], net.bn1(net.conv1(inputs))[0])
    assert drawn["channel_grid"][0].min() < 0
    assert "of bn1, 48 x 48" in shown and "0-activation.png" in shown


@pytest.mark.parametrize(
    ("name", "arguments", "layer", "stage"),
    [
        ("test_vit", {"depth": 3}, "blocks.1", 1),
        ("test_vit", {"depth": 2, "reg_tokens": 4, "patch_size": 32}, "blocks.0", 0),
        (
            "swin_tiny_patch4_window7_224",
            {"embed_dim": 12, "depths": [1, 1], "num_heads": [1, 1]},
            "layers.0",
            0,
        ),
    ],
)
@torch.no_grad()
def test_a_transformers_tokens_are_laid_over_the_image(
    photos, tmp_path, drawn, name, arguments, layer, stage
):
    with torch.enable_grad():
        run = trained(
            name, photos, tmp_path / "run", image_size=56 if "swin" in name else 64, timm_args=arguments
        )
    image = photos / "val/red/0.png"
    net, inputs = net_and_inputs(run, image)
    result = zoo.features(run, image, out=tmp_path)
    assert result["activation"]["layer"] == ("norm" if "swin" in name else layer)
    assert result["activation"]["label"] == zoo.predict(run, image)[0]["label"]
    zoo.features(run, image, layer=layer, out=tmp_path)
    (expected,) = net.forward_intermediates(inputs, indices=[stage], intermediates_only=True)
    torch.testing.assert_close(drawn["channel_grid"][0], expected[0])
    embeddings, _ = read_embeddings(zoo.features(run, image.parent, out=tmp_path))
    torch.testing.assert_close(
        embeddings[:1], net.forward_head(net.forward_features(inputs), pre_logits=True)
    )


@torch.no_grad()
def test_embeddings_keep_to_their_names_around_an_unreadable_file(cli, run, photos, tmp_path):
    folder = shutil.copytree(photos / "val", tmp_path / "mine")
    for name in "0 first.png", "blue/1 broken.png":
        (folder / name).write_text("no picture")
    outcome = cli("features", run.folder, folder, "--batch-size", 3, "--json", fails=True)
    assert "No embedding for 2 files" in outcome.err and len(outcome.json["bad_samples"]) == 2
    embeddings, names = read_embeddings(outcome.json)
    assert names == [f"{colour}/{number}.png" for colour in ("blue", "red") for number in range(3)]
    net, inputs = net_and_inputs(run, *(folder / name for name in names))
    torch.testing.assert_close(embeddings, net.forward_head(net.forward_features(inputs), pre_logits=True))

    with pytest.raises(zoo.ZooError, match="another model or layer"):
        zoo.features(run, folder, layer="conv1")
    early, _ = read_embeddings(zoo.features(run, folder, layer="conv1", out="early"))
    torch.testing.assert_close(early, net.conv1(inputs).mean((2, 3)))


def pixels(sample):
    return zoo.images.to_tensor(zoo.images.read_image(sample[0])), sample[1]


class Outsider(zoo.Task):
    """Declares nothing, predicts probabilities, and finds red."""

    def __init__(self, options, facts):
        super().__init__(options, facts)
        self.body = nn.Sequential(nn.Conv2d(3, 6, 4, stride=4), nn.ReLU(inplace=True))
        self.last = nn.Linear(6, 2)
        with torch.no_grad():
            self.body[0].weight.copy_(torch.tensor([1.0, -1, -1]).view(1, 3, 1, 1))
            self.last.weight.copy_(torch.tensor([[-0.1], [0.1]]))

    def transform(self, training):
        return pixels

    def predict(self, batch):
        return self.last(self.body(batch[0]).mean((2, 3))).softmax(1)

    def loss(self, batch):
        return {"miss": -self.predict(batch).log().mean()}


class OneByOne(Outsider):
    def predict(self, batch):
        return [self.body(image[None])[0] for image in batch[0].flip(0)][::-1]

    def loss(self, batch):
        return {"size": self.body(batch[0]).mean()}


def test_an_outsiders_model_shows_where_its_class_is(photos, tmp_path, drawn):
    image = Image.new("RGB", (48, 32), "grey")
    image.paste("red", (32, 0, 48, 16))
    image.save(tmp_path / "corner.png")
    for kind, label in (Outsider, "red"), (OneByOne, None):
        model = zoo.Model("outsider", "", kind, api=1, data="image-folders")
        run = zoo.train(model, photos, out=tmp_path / kind.__name__, steps=1, batch_size=4, lr=1e-9)
        result = zoo.features(model, tmp_path / "corner.png", load=run.folder, out=tmp_path)
        heat = drawn["overlay"][1]
        assert (result["activation"]["label"], result["channels"]["shape"]) == (label, [6, 8, 12])
        assert heat[:4, 8:].min() > 0 == heat[4:].max() == heat[:, :8].max()

        embeddings, names = read_embeddings(
            zoo.features(model, photos / "val", load=run.folder, out=run.folder)
        )
        body = zoo.load(model, load=run.folder).task.body
        inputs = torch.stack([pixels((photos / "val" / name, None))[0] for name in names])
        torch.testing.assert_close(embeddings, body(inputs).mean((2, 3)))


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["0.png", "--layer", "layer5"], "no layer 'layer5'. Did you mean layer4"),
        (["0.png", "--layer", "xyz"], "There are conv1, bn1"),
        (["0.png", "--layer", "fc"], "1 x 2 values, which are no map of the image. Try layer1"),
        (["0.png", "--label", "rde"], "no class 'rde'. Did you mean red?"),
        (["0.png", "--out", "0.png"], "is a file"),
        ([".", "--label", "red"], "Give an image"),
        (["absent.png"], "There is no file"),
        (["broken/a.png"], "Cannot read broken/a.png"),
        (["broken"], "None of the 1 files"),
    ],
)
def test_mistakes_are_explained_and_write_nothing(cli, run, photos, tmp_path, arguments, message):
    shutil.copy(photos / "val/red/0.png", tmp_path)
    (tmp_path / "broken").mkdir()
    (tmp_path / "broken/a.png").write_text("no picture")
    assert message in cli("features", run.folder, *arguments, fails=True).err
    assert not (tmp_path / "features").exists()
