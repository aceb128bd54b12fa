"""What makes a run faster leaves its results alone. The GPU's logic is tested here on a CPU."""

import json
import random

import numpy as np
import pytest
import torch
import toys
from torch import nn
from torch.overrides import TorchFunctionMode

import zoo
from zoo_trainer.batching.batches import BatchRequest, LoadedBatch
from zoo_trainer.hardware.devices import Placement
from zoo_trainer.loop.stepper import Stepper
from zoo_trainer.speed import kernels, winograd
from zoo_trainer.speed.wide_convolutions import quicker_weight_gradients


@pytest.fixture
def run_ahead(monkeypatch):
    """From the call on, a step's numbers are read a step later, as on a GPU."""
    usual = Placement.__init__

    def ahead(self, *arguments, **options):
        usual(self, *arguments, **options)
        self.runs_ahead = True

    return lambda: monkeypatch.setattr(Placement, "__init__", ahead)


class Diary(zoo.Tracker):
    def __init__(self):
        self.events = []

    def on_step(self, step):
        self.events.append(("step", step.step, dict(step.values)))

    def on_metrics(self, row):
        self.events.append((row["split"], row["step"]))

    def on_epoch(self, epochs_done):
        self.events.append(("epoch", epochs_done))


@pytest.mark.parametrize("model", [toys.CLASSIFIER, toys.GAN], ids=["classifier", "gan"])
def test_reading_numbers_a_step_late_changes_no_result_or_event(tmp_path, run_ahead, model):
    options, diaries = {"steps": 13, "log_every": 3, "save_every": 4}, (Diary(), Diary())
    zoo.train(model, toys.blobs(), out=tmp_path / "prompt", trackers=diaries[:1], **options)
    run_ahead()
    with pytest.raises(zoo.Interrupted, match="at step 8"):
        zoo.train(
            model, toys.blobs(), out=tmp_path / "late", trackers=[diaries[1], toys.StopAt(7)], **options
        )
    zoo.train(model, toys.blobs(), out=tmp_path / "late", resume=True, trackers=diaries[1:], **options)
    toys.assert_same_run(tmp_path / "prompt", tmp_path / "late")
    assert diaries[0].events == diaries[1].events


@pytest.mark.parametrize("broken", [3, 4])
def test_a_loss_that_is_read_late_names_its_own_step_and_is_never_saved(tmp_path, run_ahead, broken):
    class Breaking(toys.Classifier):
        def loss(self, batch):
            return super().loss(batch) | {
                "extra": torch.tensor(np.inf if self.progress.step + 1 == broken else 0.0)
            }

    run_ahead()
    with pytest.raises(zoo.ZooError, match=f"'extra' is inf at step {broken}.*of step 2, is intact"):
        zoo.train(toys.toy(Breaking), toys.blobs(), out=tmp_path, steps=9, save_every=2)
    assert toys.summary(tmp_path)["step"] == broken - 1


@pytest.mark.parametrize("optimizer", ["sgd", "adamw"])
def test_a_classifiers_step_asks_the_device_for_no_number(tmp_path, monkeypatch, optimizer):
    asked, launch = [], Stepper.launch

    class Listener(TorchFunctionMode):
        def __torch_function__(self, func, types, args=(), kwargs=None):
            if func.__name__ in {"item", "tolist", "numpy", "nonzero", "__bool__", "__float__", "__int__"}:
                asked.append(func.__name__)
            return func(*args, **kwargs or {})

    def listened_to(self, stream):
        micro_batch = next(stream)
        with Listener():
            return launch(self, iter([micro_batch]))

    monkeypatch.setattr(Stepper, "launch", listened_to)
    run = zoo.train(
        "timm/test_resnet",
        out=tmp_path / "run",
        steps=2,
        batch_size=4,
        image_size=32,
        val_samples=4,
        optimizer=optimizer,
        clip_norm=1,
        mixup=0.2,
    )
    assert run.step == 2
    assert asked == []


def test_fused_sgd_equals_plain_sgd_when_a_parameter_starts_late(tmp_path):
    class LateStarter(toys.Classifier):
        def __init__(self, options, facts):
            super().__init__(options, facts)
            self.late = nn.Parameter(torch.ones(2, 2))

        def loss(self, batch):
            return super().loss(batch) | {
                "late": self.late.square().sum() if self.progress.step > 1 else torch.zeros(())
            }

    for fused in (True, False):
        zoo.train(
            toys.toy(LateStarter),
            toys.blobs(),
            out=tmp_path / str(fused),
            steps=5,
            optimizer="sgd",
            fused=fused,
        )
    assert toys.weights(tmp_path / "True")["late"].max() < 1
    torch.testing.assert_close(toys.weights(tmp_path / "True"), toys.weights(tmp_path / "False"))


@pytest.mark.parametrize("draw", [lambda: random.random(), lambda: np.random.rand()], ids=["python", "numpy"])
def test_a_sample_that_draws_only_now_and_then_still_gets_its_own_numbers(tmp_path, draw):
    class Rare(toys.Blobs):
        def __getitem__(self, index):
            picture, label = super().__getitem__(index)
            return picture + (draw() if index % 19 == 7 else 0), label

    class Plain(toys.Classifier):
        transform = zoo.Task.transform

    model, options = toys.toy(Plain), {"steps": 20, "batch_size": 4}
    zoo.train(model, Rare(40), out=tmp_path / "whole", **options)
    with pytest.raises(zoo.Interrupted):
        zoo.train(model, Rare(40), out=tmp_path / "cut", trackers=[toys.StopAt(9)], **options)
    zoo.train(model, Rare(40), out=tmp_path / "cut", resume=True, **options | {"workers": 2})
    toys.assert_same_run(tmp_path / "whole", tmp_path / "cut")


def test_compile_trains_compiled_nets_and_saves_plain_names(tmp_path):
    graphs = []

    def backend(graph, inputs):
        graphs.append(graph)
        return graph.forward

    class Wrapped(toys.Classifier):
        def __init__(self, options, facts):
            super().__init__(options, facts)
            self.conv = nn.Sequential(Doubling(), self.conv)

    class Doubling(nn.Module):
        def forward(self, x):
            return 2 * x

    zoo.train(toys.toy(Wrapped), toys.blobs(), out=tmp_path / "eager", epochs=2)
    with pytest.MonkeyPatch.context() as patch:  # the real backend needs a C++ compiler, and a minute
        compile_ = torch.compile
        patch.setattr(torch, "compile", lambda function, **_: compile_(function, backend=backend))
        zoo.train(toys.toy(Wrapped), toys.blobs(), out=tmp_path / "compiled", epochs=2, compile=True)
    assert graphs
    torch.testing.assert_close(toys.weights(tmp_path / "compiled"), toys.weights(tmp_path / "eager"))


def test_autotuning_stops_when_the_shapes_keep_changing():
    def flags(sides):
        batches = ((torch.zeros(1, 1, side, 2), torch.zeros(boxes, 4)) for boxes, side in enumerate(sides))
        return [
            torch.backends.cudnn.benchmark
            for _ in kernels.autotuned(LoadedBatch(BatchRequest([], []), b) for b in batches)
        ]

    assert flags([3, 4] * 4) == [True] * 8
    assert flags([1, 2, 3, 4, 5, 1]) == [True] * 4 + [False] * 2
    assert not torch.backends.cudnn.benchmark


def test_profile_shows_phases_and_operators_and_changes_nothing(tmp_path, cli):
    settings = ["--steps", "4", "--batch-size", "4", "--set", "image_size=32", "--set", "val_samples=4"]
    cli("train", "timm/test_resnet", "--out", tmp_path / "plain", *settings)
    shown = cli("train", "timm/test_resnet", "--out", tmp_path / "timed", "--profile", *settings).err
    phases = shown.split("(the mean of 2):\n")[1].split("Its slowest operators:")[0].splitlines()
    assert [line.split()[0] for line in phases] == [
        "data",
        "forward",
        "backward",
        "optimizer",
        "EMA",
        "logging",
    ]
    assert sum(int(line.split()[-1].rstrip("%")) for line in phases) == pytest.approx(100, abs=3)
    assert "convolution" in shown
    assert json.loads((tmp_path / "timed" / "profile.json").read_text())["traceEvents"]
    torch.testing.assert_close(
        toys.weights(tmp_path / "timed"), toys.weights(tmp_path / "plain"), rtol=0, atol=0
    )


@pytest.mark.parametrize(("name", "kind"), [("adam", torch.optim.Adam), ("adamw", torch.optim.AdamW)])
def test_fused_adam_has_torchs_bits_while_parameters_come_and_go(tmp_path, name, kind):
    class Branching(zoo.Task):
        def __init__(self):
            super().__init__()
            self.weights = nn.ParameterList(torch.full((2, 3), 1.0 + number) for number in range(3))

        def loss(self, batch):
            used = self.weights[: 1 + self.progress.step // 3 % 3]
            return {"size": sum(weight.sin().sum() for weight in used)}

    options = {"lr": 0.1, "weight_decay": 0.1, "betas": (0.8, 0.9)}
    zoo.train(
        Branching, toys.Blobs(40), out=tmp_path, steps=14, optimizer=name, schedule="constant", **options
    )
    plain = Branching()
    optimizer = kind(plain.parameters(), fused=True, **options)
    for plain.progress.step in range(14):
        plain.loss(None)["size"].backward()
        optimizer.step()
        optimizer.zero_grad()
    torch.testing.assert_close(toys.weights(tmp_path), dict(plain.state_dict()), rtol=0, atol=0)


@pytest.mark.parametrize(
    ("kernel", "stride", "padding", "bias"),
    [(3, 1, 1, False), (3, 2, 1, True), (1, 1, 0, False), (1, 2, 0, False), ((1, 4), (2, 1), (0, 2), True)],
)
def test_a_wide_convolution_has_torchs_own_gradients_of_first_and_second_order(
    monkeypatch, kernel, stride, padding, bias
):
    monkeypatch.setattr(torch.backends.cpu, "get_cpu_capability", lambda: "AVX2")
    monkeypatch.setattr("zoo_trainer.speed.wide_convolutions._PATCH_NUMBERS", 50_000)
    task = zoo.Task()
    task.conv = nn.Conv2d(256, 260, kernel, stride, padding, bias=bias).double()
    images = torch.randn(3, 256, 5, 4).double().contiguous(memory_format=torch.channels_last).requires_grad_()

    def gradients():
        output, leaves = task.conv(images), [images, *task.parameters()]
        kind = type(output.grad_fn)
        first = torch.autograd.grad(output.relu_().sin().sum(), leaves, create_graph=True)
        return kind, first, torch.autograd.grad(sum(each.square().sum() for each in first), leaves)

    with quicker_weight_gradients(task):
        ours, *found = gradients()
    torchs, *expected = gradients()
    assert ours is not torchs
    torch.testing.assert_close(found, expected)


@pytest.mark.parametrize(
    ("shape", "bias"),
    [((1, 64, 16, 16), False), ((3, 65, 14, 17), True), ((11, 128, 7, 7), False), ((32, 128, 4, 4), True)],
)
def test_winograds_convolution_has_torchs_results_and_gradients(monkeypatch, shape, bias):
    monkeypatch.setattr(torch.backends.cpu, "get_cpu_capability", lambda: "AVX2")
    monkeypatch.setattr(winograd, "_NUMBERS", 32_000)  # two images at a time
    torch.manual_seed(0)
    task = zoo.Task()
    task.conv = nn.Conv2d(shape[1], 72, 3, padding=1, bias=bias)
    images = torch.randn(shape).contiguous(memory_format=torch.channels_last).requires_grad_()
    leaves = [images, *task.parameters()]

    def results():
        output = task.conv(images).mul_(2)
        first = torch.autograd.grad(output.sin().sum(), leaves, create_graph=True)
        return output, *first, *torch.autograd.grad(sum(each.square().sum() for each in first), leaves)

    with quicker_weight_gradients(task):
        found = results()
    assert found[0].is_contiguous(memory_format=torch.channels_last)
    for ours, torchs in zip(found, results(), strict=True):
        assert 0 < (ours - torchs).abs().max() < 1e-4 * torchs.abs().max()
