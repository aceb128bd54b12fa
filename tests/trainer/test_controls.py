"""Hooks, branches of a run, optimizer state, the plateau, device lists, recomputation and sample losses."""

import json
import re
import shutil
from pathlib import Path

import pytest
import torch
import toys
from torch import nn

import zoo
from zoo_trainer.hardware import devices
from zoo_trainer.scoring.scoreboard import Scoreboard
from zoo_trainer.storage.checkpoints import Checkpoints

TINY = ["--batch-size", 4, "--set", "image_size=32", "--set", "val_samples=8"]


@pytest.mark.parametrize("count", [1, 2])
def test_hooks_hear_the_start_of_each_step_and_epoch(tmp_path, count):
    heard = []

    class Listener(zoo.Tracker):
        def on_epoch_start(self, epoch):
            heard.append(f"epoch {epoch}")

        def on_step_start(self, step):
            heard.append(f"<{step}")

        def on_step(self, step):
            heard.append(f"{step.step}> {step.rates['main']}")

    options = {"epochs": 2, "schedule": "constant", "devices": count}
    zoo.train(toys.CLASSIFIER, toys.blobs(16), out=tmp_path, trackers=[Listener()], **options)
    assert ", ".join(heard) == "epoch 0, <1, 1> 0.02, <2, 2> 0.02, epoch 1, <3, 3> 0.02, <4, 4> 0.02"


def test_the_console_shows_the_rate_and_the_pace_of_eval(cli, monkeypatch):
    monkeypatch.setattr("zoo.cli.progress.SECONDS_BETWEEN_LINES", 0)
    flags = ["--steps", 1, "--lr", 0.0123, "--set", "warmup=0", "--out", "run"]
    assert "lr 0.0123 " in cli("train", "timm/test_resnet", *flags, *TINY).err
    for count in 1, 2:
        scored = cli("eval", "run", "--devices", count, "--batch-size", 16, "--json")
        total = scored.json["samples"]
        assert f"Scoring {16 * count}/{total}" in scored.err
        assert re.search(rf"Scoring {total}/{total}  [\d,.]+ samples/s", scored.err)
        assert re.search(rf"Scored {total} in .* samples/s", scored.err)


def files_of(folder):
    return {file: file.read_bytes() for file in folder.rglob("*") if file.is_file()}


@pytest.mark.parametrize("count", [1, 2])
def test_a_branch_ends_as_its_run_did_and_leaves_it_alone(tmp_path, count):
    old, new, data = tmp_path / "old", tmp_path / "new", toys.blobs()
    zoo.train(toys.CLASSIFIER, data, out=old, steps=20, save_every=4, keep_checkpoints=9, devices=count)
    before = files_of(old)
    zoo.resume(old, data, model=toys.CLASSIFIER, checkpoint=12, out=new)
    assert files_of(old) == before
    toys.assert_same_run(old, new)
    assert toys.summary(old)["id"] != toys.summary(new)["id"]


def test_branches_from_the_command_line(cli):
    flags = ["--steps", 6, "--save-every", 2, "--set", "keep_checkpoints=9", "--set", "log_every=1"]
    cli("train", "timm/test_resnet", "--out", "old", *flags, *TINY)
    cli("resume", "old/checkpoints/step-00000002", "--out", "slower", "--lr", 1e-5, "--steps", 4)
    rates = [row["lr"] for row in toys.rows(Path("slower"), "train")]
    assert rates[:2] == [row["lr"] for row in toys.rows(Path("old"), "train")[:2]]
    assert len(rates) == 4 and max(rates[2:]) <= 1e-5
    cli("resume", "old", "--from", "best", "--steps", 7)
    assert [toys.summary(folder)["step"] for folder in Path("runs").iterdir()] == [7]
    assert "one of the steps 0, 2, 4, 6" in cli("resume", "old", "--from", 3, fails=True).err
    assert "already holds a run" in cli("resume", "old", "--from", 2, "--out", "old", fails=True).err
    assert "more than the 3" in cli("resume", "old", "--from", 4, "--steps", 3, "--out", "x", fails=True).err
    assert (
        "a checkpoint already" in cli("resume", "old/checkpoints/step-00000002", "--from", 4, fails=True).err
    )
    assert not Path("x").exists()


class Bowl(zoo.Task):
    """Its gradients depend on no data, so torch's own optimizer can follow it."""

    def __init__(self):
        super().__init__()
        self.weights = nn.ParameterList(
            torch.full(shape, 1.0 + len(shape)) for shape in [(2, 3), (3,), (3, 2)]
        )

    def loss(self, batch):
        return {"size": sum((number + 1) * weight.sin().sum() for number, weight in enumerate(self.weights))}


@pytest.mark.parametrize("source", ["", "last.safetensors", "checkpoints/step-00000005"])
@pytest.mark.parametrize(("name", "kind"), [("adam", torch.optim.Adam), ("sgd", torch.optim.SGD)])
def test_a_load_can_take_the_optimizers_state(tmp_path, source, name, kind):
    options = {"optimizer": name, "lr": 0.1, "schedule": "constant", "ema": False, "steps": 5}
    # The factor changes nothing but the optimizer's groups, and with them its numbering.
    zoo.train(Bowl, toys.Blobs(40), out=tmp_path / "a", lr_multipliers={"*.1": 1 + 1e-12}, **options)
    load = {"load": str(tmp_path / "a" / source), "load_optimizer": True}
    zoo.train(Bowl, toys.Blobs(40), out=tmp_path / "b", **load, **options)
    plain = Bowl()
    optimizer = kind(plain.parameters(), 0.1, **({"momentum": 0.9} if name == "sgd" else {}))
    for _ in range(10):
        optimizer.zero_grad()
        plain.loss(None)["size"].backward()
        optimizer.step()
    torch.testing.assert_close(toys.weights(tmp_path / "b"), dict(plain.state_dict()))


def test_optimizer_state_that_cannot_be_taken_is_refused(tmp_path):
    zoo.train(Bowl, toys.Blobs(40), out=tmp_path / "a", steps=1)
    shutil.copy(tmp_path / "a/model.safetensors", tmp_path)
    for options, cause in [
        ({}, "names no run"),
        ({"load": str(tmp_path / "a"), "optimizer": "sgd"}, "used adamw, not sgd"),
        ({"load": str(tmp_path / "model.safetensors")}, "not in a run folder"),
    ]:
        with pytest.raises(zoo.ZooError, match=cause):
            zoo.train(Bowl, toys.Blobs(40), out=tmp_path / "b", load_optimizer=True, **options)


def test_a_new_head_starts_without_the_old_ones_state(tmp_path):
    zoo.train(toys.CLASSIFIER, toys.blobs(), out=tmp_path / "a", steps=5)
    data = toys.Blobs(40)
    data.classes = ("red", "blue", "green")
    zoo.train(
        toys.CLASSIFIER, data, out=tmp_path / "b", steps=1, load=str(tmp_path / "a"), load_optimizer=True
    )
    state = Checkpoints(tmp_path / "b/checkpoints").read(1, torch.device("cpu"))["engine"]["optimizers"][
        "main"
    ]
    assert [int(each["step"]) for each in state.values()] == [6, 6, 6, 6, 1, 1]


ERRORS = [5, 4, 4, 4, 4, 4, 4, 3, 3.5, 3, 3, 3, 3, 3, 3, 3]


class Scripted(zoo.Metric):
    def __init__(self, step):
        self.step = step

    def update(self, output, batch, names): ...

    def merge(self, other): ...

    def compute(self):
        return {"flat": 1.0, "error": ERRORS[self.step - 1], "gain": -ERRORS[self.step - 1]}


class Stalling(Bowl):
    main_metric = "flat"

    def evaluate(self, batch): ...

    def metrics(self):
        return [Scripted(self.progress.step)]


PLATEAU = {"schedule": "plateau", "steps": len(ERRORS), "val_every": 1, "lr": 1, "gamma": 0.5, "ema": False}


@pytest.mark.parametrize(
    ("metric", "patience", "cooldown"), [("error", 2, 0), ("gain", 1, 2), ("error", 2, 3)]
)
def test_the_plateau_is_torchs_also_across_a_resume(tmp_path, metric, patience, cooldown):
    options = PLATEAU | {"plateau_metric": metric, "plateau_patience": patience, "plateau_cooldown": cooldown}
    with pytest.raises(zoo.Interrupted):
        zoo.train(Stalling, toys.blobs(), out=tmp_path, trackers=[toys.StopAt(5)], **options)
    zoo.resume(tmp_path, toys.blobs(), model=Stalling)
    optimizer, expected = torch.optim.SGD(Bowl().parameters(), 1), []
    schedule = torch.optim.lr_scheduler.ReduceLROnPlateau(
        optimizer, "min", 0.5, patience - 1, 0, cooldown=cooldown
    )
    for error in ERRORS:
        expected.append(optimizer.param_groups[0]["lr"])
        schedule.step(error)
    assert [row["lr"] for row in toys.rows(tmp_path, "train")] == expected


@pytest.mark.parametrize(
    ("options", "rates"),
    [({}, [1] * 4 + [0.5]), ({"plateau_cooldown": 2}, [1] * 4 + [0.5] * 3), ({"lr_floor": 1}, [1, 1])],
)
def test_early_stopping_waits_for_a_lower_rate(tmp_path, options, rates):
    run = zoo.train(Stalling, toys.blobs(), out=tmp_path, patience=1, **PLATEAU, **options)
    assert run.summary["stopped_early"] and [row["lr"] for row in toys.rows(tmp_path, "train")] == rates


def test_a_checkpoint_without_the_plateaus_own_entry_resumes_exactly(tmp_path, monkeypatch):
    class Erring(Stalling):
        main_metric, higher_is_better = "error", False

    def as_released(board):
        """It counted all validations since the last gain: those of steps 3 to 5."""
        return {"results": state_dict(board)["results"], "stale": 3, "plateaus": board.plateaus}

    options, state_dict = PLATEAU | {"plateau_patience": 2}, Scoreboard.state_dict
    zoo.train(Erring, toys.blobs(), out=tmp_path / "whole", **options)
    with monkeypatch.context() as patch, pytest.raises(zoo.Interrupted):
        patch.setattr(Scoreboard, "state_dict", as_released)
        zoo.train(Erring, toys.blobs(), out=tmp_path / "old", trackers=[toys.StopAt(6)], **options)
    zoo.resume(tmp_path / "old", toys.blobs(), model=Erring)
    assert toys.rows(tmp_path / "old") == toys.rows(tmp_path / "whole")


def test_a_list_of_devices_gives_each_rank_its_own(monkeypatch):
    monkeypatch.setattr(torch.cuda, "device_count", lambda: 4)
    monkeypatch.setattr(torch.cuda, "set_device", lambda index: None)
    for rank, indexes in enumerate([(3, 0, 1), (1, 2, 2)]):
        monkeypatch.setenv("LOCAL_RANK", str(rank))
        names = "cuda:3,1", "cuda:0, cuda:2", "cuda:1"
        assert tuple(devices.choose_device(name).index for name in names) == indexes


def test_a_list_of_devices_starts_as_many_processes(cli):
    cli("train", "timm/test_resnet", "--device", "cpu:0,1", "--steps", 1, "--out", "run", *TINY)
    assert Path("run/log-rank1.txt").exists()
    for flags, cause in [
        (["cuda:0,0"], "twice"),
        (["cuda:0,2", "--devices", 3], "lists 2 devices"),
        (["0,2"], "as cuda:0,2"),
    ]:
        assert cause in cli("train", "resnet18", "--device", *flags, fails=True).err


def test_recomputed_blocks_run_twice_and_change_nothing(tmp_path):
    calls = []

    class Counting(nn.Sequential):
        def forward(self, x):
            calls.append(torch.is_grad_enabled())
            return super().forward(x)

    class Blocks(toys.Classifier):
        checkpoint_blocks = ("conv.*",)

        def __init__(self, options, facts):
            super().__init__(options, facts)
            self.conv = nn.Sequential(Counting(self.conv, nn.BatchNorm2d(6), nn.Dropout(0.3), nn.Tanh()))

    for name, asked, passes in [("plain", False, 4), ("own", True, 8), ("named", ["conv"], 8)]:
        calls.clear()
        zoo.train(
            toys.toy(Blocks), toys.blobs(), out=tmp_path / name, steps=4, activation_checkpointing=asked
        )
        assert sum(calls) == passes
        toys.assert_same_run(tmp_path / "plain", tmp_path / name)
    for asked, cause in [(True, "names no blocks"), (["convs"], "matches no module")]:
        with pytest.raises(zoo.ZooError, match=cause):
            zoo.train(toys.CLASSIFIER, toys.blobs(), out=tmp_path / "x", activation_checkpointing=asked)


@pytest.mark.parametrize("model", ["resnet18", "retinanet", "unet", "nsf"])
def test_bundled_models_name_their_blocks(tmp_path, model):
    from zoo.catalog import discovery

    options = discovery.find_model(model).check | {"steps": 1, "batch_size": 2, "val_samples": 1}
    for name, asked in ("plain", False), ("twice", True):
        zoo.train(model, out=tmp_path / name, activation_checkpointing=asked, **options)
    torch.testing.assert_close(toys.weights(tmp_path / "plain"), toys.weights(tmp_path / "twice"))


def test_a_models_own_options_of_the_same_names_stay_its_own(tmp_path):
    class Options(toys.ToyOptions, frozen=True):
        activation_checkpointing: bool = True
        lora_rank: int = 4

    record = zoo.Model("own", "", toys.Classifier, api=1, data="", options=Options)
    zoo.train(record, toys.blobs(), out=tmp_path / "a", steps=1, lora_rank=8)
    assert "lora" not in json.loads((tmp_path / "a/split.json").read_text())
    zoo.finetune(record, toys.blobs(), out=tmp_path / "b", load=str(tmp_path / "a"), steps=1)
    assert [zoo.load(record, load=str(tmp_path / run)).task.options.lora_rank for run in "ab"] == [8, 8]


def sample_losses(folder):
    return [json.loads(line) for line in (folder / "sample_losses.jsonl").read_text().splitlines()]


@pytest.mark.parametrize("hardware", [{}, {"devices": 2}, {"workers": 1, "accumulate": 2}], ids=str)
def test_sample_losses_add_up_to_the_steps(tmp_path, hardware):
    options = {"epochs": 2, "norm": False, "noise": False, "loss_weights": {"classification": 2}, **hardware}
    zoo.train(toys.CLASSIFIER, toys.blobs(16), out=tmp_path, log_sample_losses=True, **options)
    logged = sample_losses(tmp_path)
    assert sorted(row["sample"] for row in logged) == sorted([f"sample {n}" for n in range(16)] * 2)
    for step in toys.rows(tmp_path, "train"):
        own = [row["loss"] for row in logged if row["step"] == step["step"]]
        assert sum(own) / 8 == pytest.approx(step["loss"], rel=1e-5)


def test_sample_losses_change_nothing_and_survive_a_resume(tmp_path):
    plain, whole, again = tmp_path / "plain", tmp_path / "whole", tmp_path / "again"
    options = {"steps": 8, "save_every": 4, "keep_checkpoints": 9}
    zoo.train(toys.CLASSIFIER, toys.blobs(), out=plain, **options)
    zoo.train(toys.CLASSIFIER, toys.blobs(), out=whole, log_sample_losses=True, **options)
    toys.assert_same_run(plain, whole)
    assert not (plain / "sample_losses.jsonl").exists()
    zoo.resume(whole, toys.blobs(), model=toys.CLASSIFIER, checkpoint=4, out=again)
    assert sample_losses(again) == sample_losses(whole)
    with pytest.raises(zoo.ZooError, match="only a `step`"):
        zoo.train(toys.GAN, toys.blobs(), out=tmp_path / "gan", log_sample_losses=True)
