"""Folded BatchNorm gives the net's own outputs, whatever the net's wiring."""

import threading
import weakref

import pytest
import timm
import torch
from torch import nn
from torch.nn import functional as F
from torch.utils._python_dispatch import TorchDispatchMode

from zoo_trainer.speed.folding import folded_norms


class NormCounter(TorchDispatchMode):
    count = 0

    def __torch_dispatch__(self, func, types, args=(), kwargs=None):
        self.count += "batch_norm" in func.__name__
        return func(*args, **kwargs or {})


class Wired(nn.Module):
    def __init__(self, wiring):
        super().__init__()
        self.conv, self.other = nn.Conv2d(3, 3, 3, padding=1), nn.Conv2d(3, 3, 1, bias=False)
        self.norm, self.second = nn.BatchNorm2d(3), nn.BatchNorm2d(3, affine=False)
        self.wiring = wiring

    def forward(self, x):
        return self.wiring(self, x)


def with_statistics(net):
    torch.manual_seed(0)
    for module in net.modules():
        if getattr(module, "running_var", None) is not None:
            module.running_mean.normal_(0, 0.2), module.running_var.uniform_(0.5, 2)
            if module.affine:
                module.weight.data.uniform_(0.5, 1.5), module.bias.data.normal_(0, 0.2)
    return net.eval()


@torch.no_grad()
def norms_left(net, x):
    folded = folded_norms(with_statistics(net), lambda: net(x[:1]))
    with folded, NormCounter() as counter:
        found = net(x)
    torch.testing.assert_close(found, net(x), rtol=1e-4, atol=1e-4)
    return counter.count


WIRINGS = {
    "plain": (0, lambda m, x: m.second(m.other(m.norm(m.conv(x)).relu_()))),
    "twice": (0, lambda m, x: m.norm(m.conv(m.norm(m.conv(x))))),
    "looks at the shape": (0, lambda m, x: m.norm(y := m.conv(x)) * y.shape[1] * y.size(2)),
    "skips the norm": (1, lambda m, x: m.norm(y := m.conv(x)) + y),
    "joins both": (1, lambda m, x: torch.cat([m.norm(y := m.conv(x)), y])),
    "returns both": (1, lambda m, x: {"raw": (y := m.conv(x)), "normed": m.norm(y)}),
    "changed in place": (1, lambda m, x: m.norm(m.conv(x).relu_())),
    "one conv, two norms": (2, lambda m, x: m.norm(m.conv(x)) + m.second(m.conv(-x))),
    "one norm, two convs": (2, lambda m, x: m.norm(m.conv(x)) + m.norm(m.other(x))),
    "conv also alone": (1, lambda m, x: m.norm(m.conv(x)) + m.conv(-x)),
    "norm also alone": (2, lambda m, x: m.norm(m.conv(x)) + m.norm(x)),
    "computed weight": (1, lambda m, x: m.norm(F.conv2d(x, m.other.weight * x.mean(), None))),
    "batch statistics": (1, lambda m, x: F.batch_norm(m.conv(x), None, None, training=True)),
}


@pytest.mark.parametrize("name", WIRINGS)
def test_only_a_norm_that_alone_reads_a_convolution_is_folded(name):
    left, wiring = WIRINGS[name]
    assert norms_left(Wired(wiring), torch.randn(3, 3, 5, 5)) == left


@pytest.mark.parametrize("name", ["test_resnet", "test_efficientnet", "tf_mobilenetv3_small_minimal_100"])
def test_timms_norms_with_their_activations_are_folded(name):
    net = timm.create_model(name, num_classes=3).to(memory_format=torch.channels_last)
    assert norms_left(net, torch.randn(2, 3, 32, 32)) == 0


@pytest.mark.parametrize("dimensions", [1, 3])
def test_sound_and_video_convolutions_are_folded(dimensions):
    conv, norm = getattr(nn, f"Conv{dimensions}d"), getattr(nn, f"BatchNorm{dimensions}d")
    assert (
        norms_left(nn.Sequential(conv(2, 4, 1, groups=2), norm(4)), torch.randn(2, 2, *[3] * dimensions)) == 0
    )


def test_watching_keeps_no_activation_alive():
    net, outputs = with_statistics(Wired(WIRINGS["plain"][1])), []
    net.conv.register_forward_hook(lambda _, __, output: outputs.append(weakref.ref(output)))

    def trial():
        net(torch.randn(1, 3, 5, 5))
        outputs.append(outputs.pop()() is None)

    folded_norms(net, trial)
    assert outputs == [True]


@torch.no_grad()
def test_another_thread_sees_the_net_as_it_is():
    net, x = with_statistics(Wired(WIRINGS["plain"][1])), torch.randn(2, 3, 5, 5)
    expected, found = net.conv(x), []
    with folded_norms(net, lambda: net(x)):
        assert not torch.equal(net.conv(x), expected)
        thread = threading.Thread(target=lambda: found.append(net.conv(x)))
        thread.start(), thread.join()
    assert torch.equal(found[0], expected)


@pytest.mark.parametrize(("stride", "dilation"), [(1, 1), (2, 1), (1, 2)])
def test_a_folded_convolution_of_a_large_map_is_winograds_where_that_fits(monkeypatch, stride, dilation):
    monkeypatch.setattr(torch.backends.cpu, "get_cpu_capability", lambda: "AVX2")
    monkeypatch.setattr("zoo_trainer.speed.winograd._NUMBERS", 12_000)  # two rows of tiles at a time
    torch.manual_seed(0)
    net = nn.Sequential(nn.Conv2d(64, 70, 3, stride, 1, dilation), nn.BatchNorm2d(70), nn.ReLU(True)).eval()
    net[1].running_mean.normal_()
    images = torch.randn(2, 64, 19, 17).contiguous(memory_format=torch.channels_last)
    with torch.no_grad(), folded_norms(net, lambda: net(images)), torch.profiler.profile() as profile:
        found = net(images)
    assert any("conv" in event.name for event in profile.events()) == (stride * dilation > 1)
    torch.testing.assert_close(found, net(images), atol=1e-4, rtol=0)
