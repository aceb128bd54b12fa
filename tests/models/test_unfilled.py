"""A net that is built only to be loaded draws no weights, unless that could show."""

import pytest
import timm
import torch
from striped_images import write_classes
from torch import nn

import zoo
from zoo.models.trained import Trained
from zoo.models.unfilled import built_unfilled


def drawn_aside():
    with torch.random.fork_rng([]):
        return torch.randn(4)


def as_in_a_vit():
    layer = nn.Linear(4, 4)
    timm.layers.trunc_normal_(layer.weight)
    return layer


@pytest.mark.parametrize("build", [lambda: timm.create_model("test_resnet"), as_in_a_vit])
def test_timm_s_nets_draw_nothing(build):
    state = torch.get_rng_state()
    assert built_unfilled(build) is not None
    assert torch.equal(state, torch.get_rng_state())


@pytest.mark.parametrize(
    "extra",
    [
        lambda net: torch.randn(4),
        lambda net: drawn_aside(),
        lambda net: net.weight.sum(),
        lambda net: net.weight.data.clone(),
        lambda net: torch.cat([net.bias, net.bias]),
        lambda net: [nn.Linear(4, 4)],
    ],
    ids=["a projection", "one drawn aside", "a sum", "a copy", "a join", "a hidden layer"],
)
def test_a_net_that_keeps_random_values_out_of_a_load_s_reach_is_refused(extra):
    def build():
        net = nn.Linear(4, 4)
        net.extra = extra(net)
        return net

    assert built_unfilled(build) is None


def test_a_run_predicts_as_with_a_usual_build_and_what_is_not_loaded_stays_seeded(tmp_path, monkeypatch):
    data = write_classes(tmp_path / "data", ["red", "blue"], train=4, val=2)
    run = zoo.train("timm/test_resnet", data, out=tmp_path / "run", steps=1, device="cpu")

    def records(**options):
        return zoo.predict(run, data / "val", device="cpu", **options)

    partly = {"load_exclude": ["*.layer1.*"], "load_strict": False}
    quick_in_part = records(**partly)
    with monkeypatch.context() as patch:
        patch.delattr(Trained, "build")
        quick = records()
    monkeypatch.setattr(Trained, "build_quickly", Trained.build)
    assert quick == records()
    assert quick_in_part == records(**partly) != quick
