"""The layers, parameters and cost in `zoo info`."""

import pytest
import torch
import torchvision
from fake_packages import site as site
from torch import nn
from toy_plugin import add_toy

import zoo
from zoo.inspection.cost import count_cost


def test_resnet50_has_its_published_size_and_cost(cli):
    published = torchvision.models.ResNet50_Weights.IMAGENET1K_V1.meta
    network = cli("info", "resnet50", "--json").json["network"]
    assert network["parameters"] == published["num_params"]
    assert network["multiply_adds"] / 1e9 == pytest.approx(published["_ops"], abs=0.001)
    assert (network["inputs"], network["vocabularies"]) == ({"images": [1, 3, 224, 224]}, {"classes": 1000})
    for column in "parameters", "multiply_adds":
        assert sum(layer[column] for layer in network["layers"]) == network[column]


def test_options_and_depth_change_what_is_shown(cli):
    lines = cli("info", "resnet18", "--set", "image_size=32", "--depth", 2).out.splitlines()
    assert ["layer1.0", "BasicBlock", "1x64x8x8", "73,984", "4.72", "M"] in [line.split() for line in lines]
    assert "  parameters     11.69 M (11,689,512), with 1,000 classes" in lines
    assert zoo.info("resnet18", depth=0)["network"] is zoo.info("timm")["network"] is None


def test_an_outsiders_model_run_and_file_are_counted(cli, site):
    add_toy(site)
    cli("train", "toy", "--out", "run", "--steps", 1, "--set", "width=7")
    for target, width in ("toy", 4), ("run", 7), ("run/model.safetensors", 7):
        network = zoo.info(target)["network"]
        assert (network["parameters"], network["multiply_adds"]) == (4 * width + 2, 3 * width)
        assert [(row["name"], row["output"]) for row in network["layers"]] == [
            ("body", [1, width]),
            ("head", [1, 2]),
        ]


def test_a_net_that_cannot_be_built_leaves_the_rest_and_says_why(cli, site):
    site.add_model("half-broken", "okapi", task="import absent_dependency")
    shown = cli("info", "okapi").out
    assert "Options of every model" in shown and "absent_dependency" in shown


class Deformed(nn.Module):
    def __init__(self):
        super().__init__()
        self.conv = torchvision.ops.DeformConv2d(2, 4, 3, padding=1)

    def forward(self, images):
        return self.conv(images, torch.zeros(1, 18, 5, 5))


@pytest.mark.parametrize(
    ("layer", "shape", "expected"),
    [
        (nn.LSTM(8, 16, batch_first=True), (5, 8), 5 * 4 * 16 * (8 + 16)),
        (nn.TransformerEncoderLayer(8, 2, 16, batch_first=True), (5, 8), 5 * 8 * (4 * 8 + 2 * 5 + 2 * 16)),
        (nn.Conv2d(4, 4, 3, padding=1, groups=4), (4, 5, 5), 4 * 25 * 9),
        (Deformed(), (2, 5, 5), 4 * 25 * 2 * 9),
    ],
    ids=["recurrent", "attention", "depthwise", "deformable"],
)
def test_fused_and_foreign_kernels_are_counted_for_one_sample(layer, shape, expected):
    graph = zoo.Graph(layer.eval(), {"x": torch.randn(3, *shape)}, ["y"])
    assert count_cost(graph, {"layer": layer}).own["layer"] == expected
    assert torch.backends.mkldnn.enabled and torch.backends.mha.get_fastpath_enabled()


def test_a_detector_costs_what_its_image_size_does(cli):
    settings = ["--set", "backbone=resnet18", "--set", "image_size=250"]
    assert cli("info", "retinanet", *settings, "--json").json["network"]["inputs"]["images"] == [
        1,
        3,
        256,
        256,
    ]
