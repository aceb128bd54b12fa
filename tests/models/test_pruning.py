import json
import logging
import shutil

import pytest
import torch
import toys
from prunable import NET, NETS, Net, NetOptions
from torch import nn

import zoo
from zoo_trainer.storage.files import read_metadata, read_tensors, save_tensors

DATA = toys.blobs(48, 30)
PICTURES = (DATA["val"].pictures, None)


def trained(folder, **options):
    return zoo.train(NET, DATA, out=folder, **options).folder


def logits(run):
    with torch.no_grad():
        return zoo.load(NET, load=str(run)).task.predict(PICTURES)


def pruned_entry(run):
    return read_metadata(run / "model.safetensors").get("pruned")


@pytest.fixture(scope="module")
def base(tmp_path_factory):
    return trained(tmp_path_factory.mktemp("base") / "run")


@pytest.mark.parametrize("net", sorted(NETS.keys() - {"shuffled", "shortcut", "fixed"}))
def test_every_inner_layer_is_halved_and_reloads(tmp_path, net):
    run = zoo.train(NET, DATA, out=tmp_path / "run", net=net, prune=0.5, steps=2)
    whole = Net(NetOptions(net=net), {"classes": list("abc")})
    task = zoo.load(NET, load=str(run.folder / "model.safetensors")).task
    for full, narrow in zip(whole.body.modules(), task.body.modules(), strict=True):
        for name in ("out_channels", "out_features", "num_features", "num_channels"):
            assert getattr(narrow, name, 0) == getattr(full, name, 0) // 2
    assert task.fc.weight.shape == (3, 8)
    assert zoo.evaluate(NET, DATA, load=str(run.folder))["metrics"] == pytest.approx(run.metrics)


@pytest.mark.parametrize("net", ["plain", "residual", "concatenated", "grouped", "flattened"])
def test_channels_that_nothing_reads_go_first_and_change_nothing(tmp_path, net):
    run = trained(tmp_path / "run", net=net, steps=5)
    tensors, metadata = read_tensors(run / "model.safetensors")
    for name, tensor in tensors.items():  # silence every other channel of each BatchNorm
        if name.removesuffix("bias").removesuffix("weight") + "running_mean" in tensors:
            tensor[::2] = 0
    if net == "flattened":  # its LayerNorm mixes channels, so only the convolution's can be compared
        tensors["body.3.weight"][:] = 0
    save_tensors(tmp_path / "sparse.safetensors", tensors, metadata)
    slim = trained(tmp_path / "slim", load=str(tmp_path / "sparse.safetensors"), prune=0.5, steps=0)
    first = next(name for name in tensors if name.endswith("running_mean"))
    torch.testing.assert_close(toys.weights(slim, "model")[first], tensors[first][1::2])
    if net != "flattened":
        torch.testing.assert_close(logits(slim), logits(tmp_path / "sparse.safetensors"))


def test_a_removed_channel_is_made_up_for_by_its_twin(base, tmp_path):
    tensors, metadata = read_tensors(base / "model.safetensors")
    for name, tensor in tensors.items():
        if name.startswith("body") and tensor.ndim:
            tensor[8:] = tensor[:8]
    save_tensors(tmp_path / "twins.safetensors", tensors, metadata)
    slim = trained(tmp_path / "slim", load=str(tmp_path / "twins.safetensors"), prune=0.5, steps=0)
    expected = logits(tmp_path / "twins.safetensors")
    assert (logits(slim) - expected).norm() < 0.05 * expected.norm()


def test_channels_whose_order_the_code_changes_are_left_whole(tmp_path, caplog):
    with caplog.at_level(logging.INFO, "zoo"):
        run = trained(tmp_path / "run", net="shuffled", prune=0.5, steps=0)
    assert pruned_entry(run) == {"body.2.0": {"out": 8}, "body.2.1": {"out": 8}, "fc": {"in": 8}}
    assert "Left whole: the channels of body.0.0" in caplog.text


def test_a_strided_shortcut_keeps_the_inputs_that_torch_needs(tmp_path):
    run = trained(tmp_path / "run", net="shortcut", prune=0.9, steps=1, channels_last=True)
    assert pruned_entry(run)["body.1"] == {"in": 16, "out": 2}


def test_two_devices_prune_and_learn_as_one(base, tmp_path):
    options = {"load": str(base), "prune": 0.5, "teacher": str(base), "steps": 3, "frozen_bn": True}
    one, two = (trained(tmp_path / str(n), devices=n, optimizer="sgd", **options) for n in (1, 2))
    torch.testing.assert_close(toys.weights(one), toys.weights(two), rtol=1e-4, atol=1e-5)


def test_a_net_with_nothing_to_prune_says_why_and_leaves_no_run(tmp_path):
    with pytest.raises(zoo.ZooError, match=r"cannot be pruned: the channels of body\.1, as the net's code"):
        trained(tmp_path / "run", net="fixed", prune=0.5)
    assert not (tmp_path / "run").exists()


def test_recovery_resumes_exactly_and_only_with_its_own_teacher(base, tmp_path):
    teacher = shutil.copytree(base, tmp_path / "teacher")
    options = {"load": str(base), "prune": 0.5, "teacher": str(teacher), "steps": 9, "resume": True}
    whole = trained(tmp_path / "whole", **options)
    assert all(row["distillation"] > 0 for row in toys.rows(whole, "train"))
    with pytest.raises(zoo.Interrupted):
        trained(tmp_path / "broken", trackers=[toys.StopAt(7)], **options)
    moved = teacher.rename(tmp_path / "moved")
    with pytest.raises(zoo.ZooError, match="teacher cannot be loaded"):
        trained(tmp_path / "broken", **options)
    with pytest.raises(zoo.ZooError, match="not the one that this run began with"):
        trained(tmp_path / "broken", **options | {"teacher": str(whole)})
    toys.assert_same_run(whole, trained(tmp_path / "broken", **options | {"teacher": str(moved)}))


def test_a_pruned_model_is_fine_tuned_on_other_classes_and_pruned_again(base, tmp_path):
    once = trained(tmp_path / "once", load=str(base), prune=0.25, steps=1)
    other = toys.blobs()
    for split in other.values():
        split.classes = ("red", "green", "cyan", "pink")
    tuned = zoo.finetune(NET, other, load=str(once), out=tmp_path / "tuned", steps=1).folder
    assert toys.weights(tuned)["fc.weight"].shape == (4, 12)
    assert pruned_entry(tuned) == pruned_entry(once)
    twice = trained(tmp_path / "twice", load=str(once), prune=0.5, steps=1)
    assert pruned_entry(twice)["body.1.0"] == {"in": 6, "out": 6}
    assert logits(twice).shape == (30, 3)


@pytest.mark.parametrize(
    "entry", [[1], {"fc": {"in": 99}}, {"fc": {"in": "8"}}, {"gone": {"out": 8}}, {"fc": {"up": 8}}]
)
def test_a_damaged_description_is_refused(base, tmp_path, entry):
    tensors, metadata = read_tensors(base / "model.safetensors")
    save_tensors(tmp_path / "bad.safetensors", tensors, metadata | {"pruned": entry})
    with pytest.raises(zoo.ZooError, match=r"bad\.safetensors is (damaged|pruned to)"):
        logits(tmp_path / "bad.safetensors")


def test_a_student_follows_a_teacher_of_another_shape_and_class_order(tmp_path):
    order, shuffled = [2, 0, 1], toys.blobs(96)
    for split in shuffled.values():
        split.classes = ("green", "blue", "red", "unused")
        split.targets = [order[target] for target in split.targets]
    teacher = zoo.train(NET, shuffled, out=tmp_path / "teacher", net="residual", steps=40).folder
    student = zoo.train(
        NET,
        DATA,
        out=tmp_path / "student",
        teacher=str(teacher),
        loss_weights={"classification": 0},
        steps=40,
    )
    assert student.metrics["top1"] > 0.75  # with no label to learn from
    assert str(tmp_path) not in json.dumps(read_metadata(student.folder / "model.safetensors"))


@pytest.mark.parametrize("probabilities", [False, True])
def test_the_term_is_the_divergence_of_softened_scores(tmp_path, probabilities):
    class Fixed(Net):
        def __init__(self, options: NetOptions, facts):
            super().__init__(options, facts)
            self.body, self.fc = nn.Identity(), nn.Identity()
            self.scores = nn.Parameter(torch.tensor([1.0, 0.0, -2.0]) * options.seed)

        def predict(self, batch):
            return (self.scores.softmax(0) if probabilities else self.scores).expand(len(batch[0]), 3)

    teacher = zoo.train(Fixed, DATA, out=tmp_path / "teacher", seed=3, steps=0).folder
    student = zoo.train(Fixed, DATA, out=tmp_path / "student", seed=1, steps=1, teacher=str(teacher)).folder
    theirs, ours = (torch.distributions.Categorical(logits=torch.tensor([1, 0, -2]) * s / 2) for s in (3, 1))
    expected = 4 * torch.distributions.kl_divergence(theirs, ours).item()
    assert toys.rows(student, "train")[0]["distillation"] == pytest.approx(expected, rel=1e-5)


def test_an_unfit_teacher_is_refused(base, tmp_path):
    with pytest.raises(zoo.ZooError, match=r"prepare samples differently \(these options differ: scale\)"):
        trained(tmp_path / "scaled", teacher=str(base), scale=2.0)
    other = toys.blobs()
    for split in other.values():
        split.classes = ("red", "green", "pink")
    with pytest.raises(zoo.ZooError, match="does not know the classes pink"):
        zoo.train(NET, other, out=tmp_path / "pink", teacher=str(base))
