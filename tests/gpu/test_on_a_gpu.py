"""Every installed model on a GPU, at the conformance kit's sizes. `make test-gpu` runs these.

They run when ZOO_TEST_DEVICE names a device. With `cpu` they test only themselves.
"""

import dataclasses
import functools
import json
import os
import shutil
from collections.abc import Mapping
from unittest import mock

import numpy as np
import pytest
import torch
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves, tree_map_only

import zoo
from zoo.testing.trial import Training, Trial

DEVICE = os.environ.get("ZOO_TEST_DEVICE", "")
KIND = DEVICE.partition(":")[0]
PRECISIONS = ["fp32", "bf16", "fp16"]
DRAWS = {"rand", "randn", "randint", "randperm", "uniform", "normal", "bernoulli", "multinomial"}
DRAWS |= {"native_dropout"}

pytestmark = pytest.mark.skipif(not DEVICE, reason="needs a GPU; run `make test-gpu`")


class DrawsOnTheCpu(TorchDispatchMode):
    """A GPU has another generator, so its noise, dropout and samples would differ from the CPU's."""

    def __torch_dispatch__(self, operation, types, arguments=(), keywords=None):
        name, keywords = operation.overloadpacket.__name__, keywords or {}
        tensors = [each for each in tree_leaves(arguments) if torch.is_tensor(each)]
        device = keywords.get("device") or (tensors[0].device if tensors else None)
        if name.rstrip("_").removesuffix("_like") not in DRAWS or not device or device.type != "cuda":
            return operation(*arguments, **keywords)
        keywords = keywords | ({"device": torch.device("cpu")} if "device" in keywords else {})
        drawn = operation(*tree_map_only(torch.Tensor, torch.Tensor.cpu, arguments), **keywords)
        if name.endswith("_"):
            return arguments[0].copy_(drawn)

        def moved(tensor):
            return torch.empty_strided(
                tensor.shape, tensor.stride(), dtype=tensor.dtype, device=device
            ).copy_(tensor)

        return tree_map_only(torch.Tensor, moved, drawn)


@pytest.fixture
def exact(monkeypatch):
    """cuDNN would convolve with ten bits of precision."""
    monkeypatch.setattr(torch.backends.cudnn, "allow_tf32", False)


@pytest.fixture(scope="module")
def trained(zoo_model, tmp_path_factory):
    """The model's trial and its run, as a user's would go: fused, and tuned by cuDNN."""
    folder = tmp_path_factory.mktemp("runs")

    @functools.cache
    def train(device, precision, same_draws=False):
        if precision == "bf16" and KIND == "cuda" and not torch.cuda.is_bf16_supported(False):
            pytest.skip("this GPU has no bfloat16")
        (own := folder / f"{device.replace(':', '')}-{precision}-{same_draws}").mkdir(exist_ok=True)
        trial = Trial(zoo_model, own)
        return trial, Training(trial, device=device, precision=precision, fused=True, log_every=1)

    yield train
    shutil.rmtree(folder)


def losses_at(folder, step):
    rows = map(json.loads, (folder / "metrics.jsonl").read_text().splitlines())
    return next(row["loss"] for row in rows if (row["split"], row["step"]) == ("train", step))


def predict(trial, training, device, precision):
    """The numbers in all of the task's outputs for the inputs of its sample."""
    predictor = zoo.load(training.folder.model, device=device, precision=precision)
    outputs, usual = [], predictor.task.predict

    def noted(batch):
        outputs.append(usual(batch))
        return outputs[-1]

    with mock.patch.object(predictor.task, "predict", noted):
        inputs = trial.source_class.sample_inputs(trial.sample)
        records = predictor.predict(inputs, out=trial.new_folder("predictions"))
    assert records and not any("error" in record for record in records)
    json.dumps(records, allow_nan=False)
    return list(arrays_in([outputs, records]))


def arrays_in(value):
    if torch.is_tensor(value):
        yield value.cpu().double().numpy()
    elif isinstance(value, np.ndarray | float):
        yield np.asarray(value, float)
    elif dataclasses.is_dataclass(value):
        yield from arrays_in(vars(value))
    elif isinstance(value, Mapping | list | tuple):
        for item in value.values() if isinstance(value, Mapping) else value:
            yield from arrays_in(item)


@pytest.mark.parametrize("precision", PRECISIONS)
def test_it_trains_and_predicts(trained, precision):
    trial, training = trained(DEVICE, precision)
    assert training.run.summary["status"] == "finished"
    assert {parameter.device.type for parameter in training.task.parameters()} == {KIND}
    assert all(parameter.isfinite().all() for parameter in training.task.parameters())
    if precision != "fp16":  # whose first steps are skipped, until the loss's scale has come down
        start = next(iter(training.seen.stages.values())).weights
        assert any(not torch.equal(start[name], now) for name, now in training.task.named_parameters())
    assert not any(np.isnan(each).any() for each in predict(trial, training, DEVICE, precision))


@pytest.mark.parametrize("precision", PRECISIONS)
def test_a_stopped_run_goes_on_with_the_same_loss(trained, precision, tmp_path):
    """A GPU sums gradients in no fixed order, so later steps drift apart."""
    _, whole = trained(DEVICE, precision)
    resumed = zoo.resume(
        shutil.copytree(whole.stopped_folder, tmp_path / "run"), device=DEVICE, precision=precision
    )
    assert (resumed.summary["status"], resumed.step) == ("finished", whole.run.step)
    found, wanted = (losses_at(run.folder, whole.stopped_at + 1) for run in (resumed, whole.run))
    assert found == pytest.approx(wanted, rel=0.02 if precision == "fp32" else 0.1, abs=1e-3)
    shutil.rmtree(resumed.folder)


def test_a_stopped_run_goes_on_without_the_gpu(trained, tmp_path):
    _, whole = trained(DEVICE, "fp32")
    resumed = zoo.resume(shutil.copytree(whole.stopped_folder, tmp_path / "run"), device="cpu")
    assert (resumed.summary["status"], resumed.step) == ("finished", whole.run.step)
    shutil.rmtree(resumed.folder)


def test_the_first_loss_is_the_cpus(trained, exact):
    with DrawsOnTheCpu():
        runs = [trained(device, "fp32", same_draws=True)[1].run for device in (DEVICE, "cpu")]
    found, wanted = (losses_at(run.folder, 1) for run in runs)
    assert found == pytest.approx(wanted, rel=0.02, abs=1e-3)


def test_predictions_and_scores_are_the_cpus(trained, exact):
    trial, training = trained(DEVICE, "fp32")
    with DrawsOnTheCpu():
        found, wanted = (predict(trial, training, device, "fp32") for device in (DEVICE, "cpu"))
    assert [each.shape for each in found] == [each.shape for each in wanted]
    # Rounding may swap two boxes of one score, or tip a pixel into another class.
    close = [
        np.ravel(abs(a - b) <= 1e-4 + 0.01 * abs(b).max(initial=0))
        for a, b in zip(found, wanted, strict=True)
    ]
    close = np.concatenate([[True], *close])
    assert close.mean() > 0.95
    if training.run.metrics:
        with DrawsOnTheCpu():
            found, wanted = (
                zoo.evaluate(training.folder.path, trial.sample, device=device)["metrics"]
                for device in (DEVICE, "cpu")
            )
        assert found == pytest.approx(wanted, rel=0.02, abs=0.02, nan_ok=True)


@pytest.mark.parametrize("devices", [1, 2])
def test_the_command_trains_with_loader_processes_and_its_own_precision(cli, devices):
    if KIND == "cuda" and torch.cuda.device_count() < devices:
        pytest.skip("needs two GPUs")
    flags = "--device", DEVICE if devices == 1 else KIND, "--devices", devices, "--set", "workers=2"
    cli("train", "timm/test_resnet", "--steps", 4, "--set", "pretrained=false", "--out", "run", *flags)
    assert zoo.load("run", device="cpu").task.facts["classes"]
