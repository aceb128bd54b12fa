"""The loop on one device, against plain PyTorch where that can say what is right."""

import copy
import math
import random
import tomllib

import numpy as np
import pytest
import torch
from torch import nn
from toys import CLASSIFIER, Blobs, Classifier, ToyOptions, blobs, rows, summary, toy, weights

import zoo
from zoo_trainer.storage.files import read_tensors, save_tensors


def fixed_task():
    torch.manual_seed(0)
    task = Classifier(ToyOptions(noise=False), {"classes": list(Blobs.classes)})
    task.transform = lambda training: lambda sample: sample
    return task


def train_whole_batches(task, tmp_path, **options):
    """Every step sees all the data, so a plain loop can repeat it without knowing the order."""
    settings = {"batch_size": 12, "steps": 4, "lr": 0.05, "schedule": "constant", "val_fraction": 0}
    return zoo.train(task, Blobs(12), out=tmp_path / "run", device="cpu", **settings | options)


def plain_step(task, optimizer, clip=0):
    data = Blobs(12)
    optimizer.zero_grad()
    nn.functional.cross_entropy(task.predict((data.pictures,)), torch.tensor(data.targets)).backward()
    if clip:
        nn.utils.clip_grad_norm_(task.parameters(), clip)
    optimizer.step()


def test_a_classifier_learns_and_fills_its_run_folder(tmp_path):
    run = zoo.train(CLASSIFIER, blobs(), out=tmp_path / "run", epochs=6)
    assert (run.status, run.step) == ("finished", 30)
    assert run.metrics["top1"] > 0.8
    assert summary(run.folder)["samples"] == 21
    names = {path.name for path in run.folder.iterdir()}
    assert names >= {"config.toml", "model.safetensors", "last.safetensors", "checkpoints", "metrics.jsonl"}
    assert names >= {"summary.json", "samples", "report.html", "log.txt"}
    assert [row["epoch"] for row in rows(run.folder, "val")] == list(range(6))
    assert zoo.evaluate(CLASSIFIER, blobs(), load=run.folder)["metrics"] == run.metrics


@pytest.mark.parametrize(
    ("name", "kind", "arguments"),
    [
        ("sgd", torch.optim.SGD, {"momentum": 0.9}),
        ("adam", torch.optim.Adam, {"eps": 1e-3}),
        ("adamw", torch.optim.AdamW, {"eps": 1e-3}),
        ("rmsprop", torch.optim.RMSprop, {"momentum": 0.9, "eps": 1e-2}),
    ],
)
def test_optimizers_groups_and_clipping_equal_a_plain_loop(tmp_path, name, kind, arguments):
    task, plain = fixed_task(), fixed_task()
    groups = [
        {"params": [plain.conv.weight]},
        {"params": [plain.conv.bias, *plain.norm.parameters()], "weight_decay": 0},
        {"params": [plain.fc.weight], "lr": 0.15},
        {"params": [plain.fc.bias], "lr": 0.15, "weight_decay": 0},
    ]
    optimizer = kind(groups, lr=0.05, weight_decay=0.1, **arguments)
    for _ in range(4):
        plain_step(plain, optimizer, clip=0.1)
    options = {"optimizer": name, "weight_decay": 0.1, "clip_norm": 0.1, "lr_multipliers": {"fc": 3}}
    run = train_whole_batches(task, tmp_path, **options, **arguments)
    torch.testing.assert_close(weights(run.folder), plain.state_dict(), rtol=1e-3, atol=1e-4)


def test_the_average_warms_up_and_follows_buffers(tmp_path):
    plain = fixed_task()
    optimizer, average = torch.optim.SGD(plain.parameters(), 0.05, 0.9), copy.deepcopy(plain.state_dict())
    for step in range(4):
        plain_step(plain, optimizer)
        decay = min(0.2, (1 + step) / (10 + step))
        for name, value in plain.state_dict().items():
            blend = decay * average[name] + (1 - decay) * value
            average[name] = blend if value.is_floating_point() else value.clone()
    run = train_whole_batches(fixed_task(), tmp_path, optimizer="sgd", ema_decay=0.2)
    assert summary(run.folder)["best"] == {"step": 4, "weights": "ema"}
    torch.testing.assert_close(weights(run.folder, "model"), average)
    torch.testing.assert_close(weights(run.folder, "last"), plain.state_dict())


@pytest.mark.parametrize("lr", [0.003, 3.0])
def test_the_better_of_live_and_averaged_weights_is_kept(tmp_path, lr):
    run = zoo.train(CLASSIFIER, blobs(val=90), out=tmp_path / "run", epochs=8, lr=lr, schedule="constant")
    scored = [
        (row[f"{prefix}top1"], -row[f"{prefix}loss"], row["step"], kind)
        for row in rows(run.folder, "val")
        for prefix, kind in (("", "live"), ("ema_", "ema"))
    ]
    top1, _, step, kind = max(scored)
    assert (run.metrics["top1"], run.summary["best"]) == (top1, {"step": step, "weights": kind})
    assert (
        zoo.evaluate(CLASSIFIER, blobs(val=90), load=run.folder / "model.safetensors")["metrics"]
        == run.metrics
    )


@pytest.mark.parametrize("micro_batches", [2, 3, 8])
def test_accumulation_equals_one_batch(tmp_path, micro_batches):
    options = {"steps": 6, "norm": False, "noise": False, "optimizer": "sgd"}
    whole = zoo.train(CLASSIFIER, blobs(), out=tmp_path / "whole", **options)
    cut = zoo.train(CLASSIFIER, blobs(), out=tmp_path / "cut", accumulate=micro_batches, **options)
    torch.testing.assert_close(weights(cut.folder), weights(whole.folder))
    assert rows(cut.folder)[0]["loss"] == pytest.approx(rows(whole.folder)[0]["loss"])


@pytest.mark.parametrize("precision", ["bf16", "fp16"])
def test_half_precision_learns(tmp_path, precision):
    run = zoo.train(CLASSIFIER, blobs(), out=tmp_path / "run", epochs=6, precision=precision)
    assert run.metrics["top1"] > 0.8
    assert weights(run.folder)["fc.weight"].dtype == torch.float32


@pytest.mark.parametrize(
    ("options", "still"),
    [
        ({"freeze": ["conv"]}, ("conv.",)),
        ({"freeze": ["*.bias"]}, ("conv.bias", "norm.bias", "fc.bias")),
        ({"freeze": ["norm"]}, ("norm.",)),
        ({"frozen_bn": True}, ("norm.running", "norm.num")),
        ({"head_only": True}, ("conv.", "norm.")),
    ],
)
def test_frozen_parts_stay_and_the_rest_moves(tmp_path, options, still):
    before = fixed_task().state_dict()
    after = weights(train_whole_batches(fixed_task(), tmp_path, weight_decay=0.1, **options).folder)
    unchanged = {name for name in before if torch.equal(before[name], after[name])}
    assert unchanged - {"conv.bias"} == {name for name in before if name.startswith(still)} - {"conv.bias"}


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"freeze": ["conw"]}, "'conw' matches no parameter. Did you mean conv"),
        ({"freeze": ["*"]}, "Every parameter is frozen"),
        ({"lr_multipliers": {"head": 2}}, "lr_multipliers: 'head' matches no parameter"),
        ({"schedule": "milestones"}, "needs the option `milestones`"),
        ({"accumulate": 9}, "A batch of 8 is too small"),
        ({"batch_size": 1, "flat": True}, "BatchNorm needs at least two samples"),
        ({"loss_weights": {"classification": 0}}, "every term weighs 0"),
        ({"batch_budget": 10}, "needs sample lengths"),
        ({"data_weights": [1, 2]}, "one weight for each"),
        ({"losses": {"pixel": "l1"}}, "no loss called 'pixel'"),
        ({"losses": {"classification": "wgan"}}, "These fit: .*cross-entropy"),
        ({"loss_weights": {"clasification": 2}}, "no term 'clasification'. Did you mean classification"),
    ],
)
def test_a_mistaken_option_is_explained_and_leaves_the_folder_free(tmp_path, options, message):
    with pytest.raises(zoo.ZooError, match=message):
        zoo.train(CLASSIFIER, blobs(), out=tmp_path / "run", steps=2, **options)
    assert zoo.train(CLASSIFIER, blobs(), out=tmp_path / "run", steps=1).status == "finished"


def test_a_loss_is_reweighted_and_swapped_from_a_config(tmp_path):
    config = tmp_path / "config.toml"
    config.write_text(
        "loss_weights = {classification = 3}\n"
        '[losses.classification]\nname = "cross-entropy"\nlabel_smoothing = 0.5\n'
    )
    run = train_whole_batches(fixed_task(), tmp_path, config=config, log_every=1)
    data = Blobs(12)
    logits = fixed_task().predict((data.pictures,))
    expected = nn.functional.cross_entropy(logits, torch.tensor(data.targets), label_smoothing=0.5).item()
    first = rows(run.folder)[0]
    assert (first["classification"], first["loss"]) == pytest.approx((expected, 3 * expected))


class Fragile(Classifier):
    def loss(self, batch):
        penalty = self.fc.weight.square().mean() * (math.nan if self.progress.step == 7 else 1)
        return {**super().loss(batch), "penalty": penalty}


def test_a_loss_that_is_not_finite_stops_the_run_and_keeps_good_weights(tmp_path):
    with pytest.raises(zoo.ZooError, match=r"'penalty' is nan at step 8.*checkpoint, of step 6, is intact"):
        zoo.train(toy(Fragile), blobs(), out=tmp_path / "run", steps=20, save_every=3)
    assert summary(tmp_path / "run")["status"] == "failed"
    for name in ("model", "last"):
        assert all(tensor.isfinite().all() for tensor in weights(tmp_path / "run", name).values())


class NanGradient(Classifier):
    def loss(self, batch):
        return {**super().loss(batch), "root": (self.fc.weight * 0).sum().sqrt()}


def test_weights_that_a_finite_loss_has_ruined_are_never_saved(tmp_path):
    with pytest.raises(zoo.ZooError, match=r"At step 1 these weights are not finite: fc\.weight"):
        zoo.train(toy(NanGradient), blobs(), out=tmp_path / "run", steps=1)
    assert weights(tmp_path / "run", "model")["fc.weight"].isfinite().all()


def test_early_stopping_acts_unless_a_length_is_given(tmp_path):
    impatient = toy(Classifier, patience=2, epochs=30, lr=0.0, frozen_bn=True)
    stopped = zoo.train(impatient, blobs(), out=tmp_path / "stopped")
    assert (stopped.status, stopped.step, stopped.summary["stopped_early"]) == ("finished", 15, True)
    assert zoo.train(impatient, blobs(), out=tmp_path / "whole", epochs=5).step == 25
    assert zoo.train(impatient, blobs(), out=tmp_path / "asked", epochs=5, patience=1).step == 10


def test_a_plateau_lowers_the_rate(tmp_path):
    options = {"schedule": "plateau", "plateau_patience": 2, "gamma": 0.5, "lr": 1e-12, "frozen_bn": True}
    run = zoo.train(CLASSIFIER, blobs(), out=tmp_path / "run", epochs=6, **options)
    rates = [row["lr"] / 1e-12 for row in rows(run.folder, "train")[::5]]
    assert rates == pytest.approx([1, 1, 1, 0.5, 0.5, 0.25])


def test_data_smaller_than_a_batch_trains_on_full_batches(tmp_path):
    sizes = []

    class Watcher(zoo.Tracker):
        def on_step(self, step):
            sizes.append(step.samples)

    run = zoo.train(CLASSIFIER, blobs(train=6), out=tmp_path / "run", steps=120, trackers=[Watcher()])
    assert sizes == [8] * 120
    assert run.metrics["top1"] > 0.7
    assert len(rows(run.folder, "val")) == 6  # not after each of 120 one-step epochs


def test_damaged_samples_are_named_counted_and_bounded(tmp_path, caplog):
    data = {"train": Blobs(40, damaged={3, 4}), "val": Blobs(21, damaged={20})}
    run = zoo.train(CLASSIFIER, data, out=tmp_path / "run", epochs=2, workers=1)
    assert sorted(run.summary["bad_samples"]) == ["sample 3", "sample 4", "val sample 20"]
    assert run.summary["samples"] == 20
    assert caplog.text.count("Skipping sample 3: picture 3 is torn") == 1
    for damaged in ({3, 14, 25}, set(range(40))):
        with pytest.raises(zoo.ZooError, match=r"of the 40 training samples could not be read.*is torn"):
            zoo.train(
                CLASSIFIER, blobs() | {"train": Blobs(40, damaged=damaged)}, out=tmp_path / f"{len(damaged)}"
            )


def test_a_stream_is_refused_with_the_reason(tmp_path):
    with pytest.raises(zoo.ZooError, match=r"stream or a loader\. An exact resume must jump"):
        zoo.train(CLASSIFIER, torch.utils.data.DataLoader(Blobs(9)), out=tmp_path / "run")


def test_a_stored_config_repeats_its_run(tmp_path):
    first = zoo.train(
        CLASSIFIER, blobs(), out=tmp_path / "first", steps=5, batch_schedule={1: 4}, warmup="20%"
    )
    again = zoo.train(CLASSIFIER, blobs(), out=tmp_path / "again", config=first.folder / "config.toml")
    configs = [tomllib.loads((run.folder / "config.toml").read_text()) for run in (first, again)]
    assert configs[0] == configs[1]
    assert configs[0].keys() == {"format_version", "model", *ToyOptions.__struct_fields__}
    torch.testing.assert_close(weights(first.folder), weights(again.folder), rtol=0, atol=0)


def test_a_class_from_python_brings_its_own_options_and_predicts_without_labels(tmp_path):
    class Annotated(Classifier):
        def __init__(self, options: ToyOptions, facts):
            super().__init__(options, facts)

    run = zoo.train(Annotated, blobs(), out=tmp_path, norm=False, steps=40, batch_size=8, lr=0.05)
    assert "norm.weight" not in weights(tmp_path)
    (record,) = zoo.load(Annotated, load=run).predict([(torch.eye(3)[2].view(3, 1, 1).expand(3, 4, 4), None)])
    assert torch.tensor(record["prediction"]).argmax() == 2


def test_the_callers_random_numbers_go_on_undisturbed(tmp_path):
    def draws(between):
        random.seed(1), np.random.seed(1), torch.manual_seed(1)
        between()
        return random.random(), np.random.rand(), torch.rand(()).item()

    def use_the_zoo():
        run = zoo.train(CLASSIFIER, blobs(), out=tmp_path, steps=2)
        zoo.evaluate(CLASSIFIER, blobs(), load=run)
        assert len(zoo.predict(CLASSIFIER, iter([Blobs(1)[0]] * 2), load=run)) == 2

    assert draws(use_the_zoo) == draws(lambda: None)


def test_the_average_keeps_the_infinities_of_a_mask(tmp_path):
    task = fixed_task()
    task.register_buffer("mask", torch.tensor([0, -math.inf]))
    assert weights(train_whole_batches(task, tmp_path).folder, "model")["mask"].tolist() == [0, -math.inf]


def test_samples_without_names_are_not_taken_for_those_of_another_data_set(tmp_path):
    run = zoo.train(CLASSIFIER, Blobs(40), out=tmp_path / "first", steps=1)
    scored = [zoo.evaluate(CLASSIFIER, data, load=run) for data in (Blobs(40), Blobs(30, 9), Blobs(50, 9))]
    assert [result["samples"] for result in scored] == [6, 30, 50]
    assert (
        zoo.finetune(CLASSIFIER, Blobs(30, 7), load=run, out=tmp_path / "second", steps=1).summary["samples"]
        == 6
    )


def test_a_model_predicts_without_the_package_of_its_loss(tmp_path):
    run = zoo.train(CLASSIFIER, blobs(), out=tmp_path, steps=1)
    tensors, metadata = read_tensors(tmp_path / "model.safetensors")
    metadata["options"]["losses"] = {"classification": "a-strangers-loss"}
    save_tensors(tmp_path / "model.safetensors", tensors, metadata)
    assert len(zoo.predict(CLASSIFIER, [Blobs(1)[0]], load=run)[0]["prediction"]) == 3


@pytest.mark.parametrize("command", [zoo.train, zoo.evaluate])
def test_an_empty_list_does_not_stand_for_the_default_data(command):
    with pytest.raises(zoo.ZooError, match="`data` is an empty list"):
        command(CLASSIFIER, [])
