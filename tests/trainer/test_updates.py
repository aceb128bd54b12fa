"""Several optimizers in one step, and the traps that come with them."""

import pytest
import torch
from torch import nn
from toys import GAN, Blobs, Gan, StopAt, assert_same_run, blobs, rows, summary, toy, weights

import zoo
from zoo import Update


class Pair(zoo.Task):
    """Two one-number nets. `script` is the body of `step`."""

    def __init__(self, script):
        super().__init__()
        self.a, self.b = nn.Linear(1, 1, bias=False), nn.Linear(1, 1, bias=False)
        nn.init.constant_(self.a.weight, 1)
        nn.init.constant_(self.b.weight, 2)
        self.script = script

    def optimizers(self):
        return {"a": zoo.Optim(self.a), "b": zoo.Optim(self.b)}

    def step(self, batch):
        return self.script(self, batch)


def train(task, folder, **options):
    plain = {
        "optimizer": "sgd",
        "momentum": 0,
        "lr": 0.25,
        "schedule": "constant",
        "batch_size": 4,
        "steps": 1,
    }
    run = zoo.train(task, list(torch.ones(4, 1)), out=folder, device="cpu", log_every=1, **plain | options)
    return [tensor.item() for tensor in weights(run.folder).values()]


def test_an_update_moves_only_the_nets_that_it_names(tmp_path):
    def script(self, x):
        yield Update("b", {"first": self.b(self.a(x)).mean()})
        yield Update("a", {"second": self.b(self.a(x)).mean()})
        yield Update(("a", "b"), {"third": (self.a(x) + self.b(x)).mean()})

    assert train(Pair(script), tmp_path) == [1 - 1.75 / 4 - 0.25, 1.75 - 0.25]


@pytest.mark.parametrize(
    "options", [{}, {"accumulate": 2}, {"precision": "fp16"}, {"precision": "fp16", "accumulate": 4}]
)
def test_a_repeated_optimizer_steps_each_time(tmp_path, options):
    def script(self, x):
        for size in (1 / 4, 1 / 8, 1 / 16):
            yield Update("a", {"size": self.a(x).float().mean() * size})

    assert train(Pair(script), tmp_path, **options) == [1 - 0.25 * 7 / 16, 2]


def test_a_later_update_sees_new_weights_under_autocast(tmp_path):
    seen = []

    def script(self, x):
        with torch.no_grad():
            self.b(x)  # must not leave a cast weight without a gradient behind
        yield Update("b", {"size": self.b(x).mean()})
        seen.append(self.b(x)[0])

    train(Pair(script), tmp_path, precision="bf16")
    assert (seen[0].item(), seen[0].dtype) == (1.75, torch.bfloat16)


@pytest.mark.parametrize("precision", ["fp32", "bf16"])
@pytest.mark.parametrize(
    ("name", "mode"), [("no_grad", torch.no_grad), ("autocast", lambda: torch.autocast("cpu"))]
)
def test_a_yield_inside_a_mode_is_refused(tmp_path, name, mode, precision):
    def script(self, x):
        loss = self.a(x).mean()
        with mode():
            yield Update("a", {"size": loss})

    with pytest.raises(zoo.ZooError, match=f"yields inside `{name}`"):
        train(Pair(script), tmp_path, precision=precision)
    assert torch.is_grad_enabled()
    assert not torch.is_autocast_enabled("cpu")


def test_one_nets_overflows_leave_the_others_scale_alone(tmp_path):
    def script(self, x):
        yield Update("a", {"huge": self.a(x).float().mean() * 1e4})
        yield Update("b", {"tiny": self.b(x).float().mean() * 2**-28})

    # The gradient of b survives half precision only at the full scale.
    assert train(Pair(script), tmp_path, precision="fp16", steps=8, lr=2**24) == [1, 2 - 8 / 16]


def test_a_graph_is_never_kept_for_a_second_update(tmp_path):
    def script(self, x):
        output = self.b(self.a(x)).mean()
        yield Update("b", {"first": output})
        yield Update("a", {"second": output})

    with pytest.raises(zoo.ZooError, match="Run the net again"):
        train(Pair(script), tmp_path)


def test_the_micro_batches_of_a_step_must_yield_the_same_updates(tmp_path):
    def script(self, x):
        if not self.progress.closes_step:
            yield Update("b", {"early": self.b(x).mean()})
        yield Update("a", {"always": self.a(x).mean()})

    with pytest.raises(zoo.ZooError, match="must yield the same Updates"):
        train(Pair(script), tmp_path, accumulate=2)


@pytest.mark.parametrize(
    ("update", "message"),
    [
        (lambda self, x: Update("c", {"size": self.a(x).mean()}), "unknown optimizer 'c'"),
        (lambda self, x: Update("a", {"size": self.a(x)}), r"'size' has shape \(4, 1\)"),
        (lambda self, x: Update("a", {"size": self.a(x).mean().detach()}), "No gradient flows from size"),
        (lambda self, x: Update("a", {"size": 1.0}), "must be a tensor"),
        (lambda self, x: Update("a", self.a(x).mean()), "must give its losses by name"),
        (lambda self, x: Update("a", {"step": self.a(x).mean()}), "records 'step'"),
    ],
)
def test_a_faulty_update_is_explained(tmp_path, update, message):
    def script(self, x):
        yield update(self, x)

    with pytest.raises(zoo.ZooError, match=message):
        train(Pair(script), tmp_path)


def test_a_gradient_penalty_and_weight_clipping_act(tmp_path):
    class Clipped(Pair):
        def after_update(self, optimizer):
            getattr(self, optimizer).weight.clamp_(max=0.5 if optimizer == "a" else 9)

    def script(self, x):
        x = x.clone().requires_grad_()
        (slope,) = torch.autograd.grad(self.b(x).sum(), x, create_graph=True)
        yield Update(("a", "b"), {"penalty": (slope - 1).square().mean(), "size": self.a(x).mean()})

    assert train(Clipped(script), tmp_path) == [0.5, 1.5]


class Staged(Gan):
    """The generator alone, judged by a metric; then a GAN, in which `idle` is unfrozen and trains."""

    main_metric, higher_is_better = "error", False

    def stages(self):
        return [zoo.Stage("alone"), zoo.Stage("duel", start="50%", adversarial=True)]

    def enter_stage(self, name):
        self.idle.requires_grad_(name == "duel")

    def optimizers(self):
        return super().optimizers() | {"discriminator": zoo.Optim(self.discriminator, stage="duel")}

    def step(self, batch):
        if self.progress.stage == "duel":
            yield from super().step(batch)
        error = self.generator(batch[0]).square().mean() + self.idle(batch[0].mean().view(1)).square().sum()
        yield Update("generator", {"error": error * (1 if self.progress.stage == "alone" else -1)})

    def metrics(self):
        return [zoo.metrics.Means(lambda output, batch: {"error": output.square().mean((1, 2, 3))})]


def test_stages_start_on_time_and_an_adversarial_one_keeps_its_latest_weights(tmp_path):
    options = {"steps": 20, "val_every": 2, "patience": 3}
    run = zoo.train(toy(Staged), blobs(), out=tmp_path / "whole", **options)
    duel = [row for row in rows(run.folder, "train") if "fooling" in row]
    assert [row["step"] for row in duel] == list(range(11, 21))
    assert duel[0]["lr_discriminator"] == 0.02  # its schedule spans its own stage
    assert run.summary["best"]["step"] == 20
    assert run.metrics["error"] > min(row["error"] for row in rows(run.folder, "val"))
    for step in (10, 13):
        with pytest.raises(zoo.Interrupted):
            zoo.train(
                toy(Staged), blobs(), out=tmp_path / "run", resume=True, trackers=[StopAt(step)], **options
            )
    zoo.train(toy(Staged), blobs(), out=tmp_path / "run", resume=True, **options)
    assert_same_run(tmp_path / "run", run.folder)

    zoo.train(toy(Staged), blobs(), out=tmp_path / "run", resume=True, steps=60)
    assert all("fooling" in row for row in rows(tmp_path / "run", "train")[10:])


def test_the_model_file_leaves_out_what_only_training_needs(tmp_path):
    run = zoo.train(GAN, Blobs(16), out=tmp_path, steps=8)
    assert {name.split(".")[0] for name in weights(tmp_path, "model")} == {"generator", "idle"}
    assert "discriminator.0.weight" in weights(tmp_path, "last")
    assert {row["updated"] for row in rows(tmp_path)} == {0, 1}
    assert (summary(tmp_path)["best"]["step"], run.metrics) == (8, {})


class Shown(Gan):
    def metrics(self):
        return [zoo.metrics.Means(lambda output, batch: {"size": output.square().mean((1, 2, 3))})]

    def samples(self, batch):
        return {"../bias": repr(self.generator.bias.tolist())}


def test_scores_and_samples_are_those_of_the_weights_that_are_kept(tmp_path):
    run = zoo.train(toy(Shown), blobs(), out=tmp_path, steps=8)
    assert run.metrics["size"] == rows(tmp_path, "val")[-1]["ema_size"]
    shown = (tmp_path / "samples/step-00000008/bias.txt").read_text()
    assert shown == repr(weights(tmp_path, "model")["generator.bias"].tolist())
