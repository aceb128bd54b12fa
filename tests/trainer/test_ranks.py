"""Several processes on one machine."""

import functools
import os
import signal
import tempfile

import pytest
import torch
from ranked import Centred, Drifting, Failing, Joint, train_and_report
from toys import CLASSIFIER, GAN, Blobs, StopAt, assert_same_run, blobs, rows, summary, toy, weights

import zoo
from zoo.processes.launcher import run_ranks

QUIET = {"norm": False, "noise": False, "optimizer": "sgd", "steps": 12}


def assert_same_to_rounding(one, other):
    torch.testing.assert_close(weights(one), weights(other), rtol=1e-4, atol=1e-6)
    for split in ("train", "val"):
        ours, theirs = ([row | {"split": 0} for row in rows(folder, split)] for folder in (one, other))
        assert ours == [pytest.approx(row, rel=1e-4) for row in theirs]


@pytest.mark.parametrize(
    ("model", "options"),
    [
        (CLASSIFIER, {"batch_size": 7, "accumulate": 2}),
        (CLASSIFIER, {"norm": True, "sync_bn": True, "batch_size": 7}),
        (GAN, {"batch_size": 8}),
        (toy(Joint), {}),
    ],
    ids=["classifier", "synchronised-batchnorm", "gan", "joint-update-and-unfreezing"],
)
def test_two_ranks_match_one_process(tmp_path, model, options):
    for devices in (1, 2):
        zoo.train(model, blobs(), out=tmp_path / str(devices), devices=devices, **QUIET | options)
    assert_same_to_rounding(tmp_path / "2", tmp_path / "1")
    assert (tmp_path / "2/log-rank1.txt").exists()
    if model is GAN:
        assert {row["updated"] for row in rows(tmp_path / "2")} == {0, 1}


@pytest.mark.parametrize("model", [GAN, toy(Drifting)], ids=["batchnorm-gan", "classifier"])
def test_ranks_end_with_the_same_weights_and_buffers(tmp_path, model):
    first, second = run_ranks(train_and_report(model, tmp_path, steps=7, accumulate=2), 2)
    torch.testing.assert_close(first, second, rtol=0, atol=0)
    torch.testing.assert_close(first, weights(tmp_path), rtol=0, atol=0)


def test_each_sample_is_scored_once_on_any_number_of_ranks(tmp_path):
    run = zoo.train(CLASSIFIER, blobs(), out=tmp_path, steps=5)
    for devices, batch_size in [(1, 4), (2, 4), (3, 4), (3, 16)]:  # the last leaves a rank with nothing
        result = zoo.evaluate(CLASSIFIER, blobs(), load=tmp_path, devices=devices, eval_batch_size=batch_size)
        assert result["samples"] == 21
        assert result["metrics"] == pytest.approx(run.metrics)
        assert result["details"]["confusion"] == run.summary["details"]["confusion"]


@pytest.mark.parametrize("model", [GAN, toy(Centred)], ids=["gan", "buffers-by-rank"])
def test_two_ranks_resume_exactly(tmp_path, model):
    options = {"steps": 10, "devices": 2}
    zoo.train(model, blobs(), out=tmp_path / "unbroken", **options)
    with pytest.raises(zoo.Interrupted, match="saved at step 7"):
        zoo.train(model, blobs(), out=tmp_path / "run", trackers=[StopAt(7)], **options)
    zoo.train(model, blobs(), out=tmp_path / "run", resume=True, workers=1, **options)
    assert_same_run(tmp_path / "run", tmp_path / "unbroken")


def test_a_signal_stops_all_ranks_and_the_run_goes_on_with_another_number(tmp_path, caplog):
    class Signaller(zoo.Tracker):
        def on_step(self, step):
            if step.step == 3:
                os.kill(os.getpid(), signal.SIGUSR1)

    zoo.train(CLASSIFIER, blobs(), out=tmp_path / "unbroken", **QUIET)
    with pytest.raises(zoo.Interrupted, match="Stopped and saved") as caught:
        zoo.train(CLASSIFIER, blobs(), out=tmp_path / "run", devices=2, trackers=[Signaller()], **QUIET)
    assert caught.value.signal_number == signal.SIGUSR1
    zoo.train(CLASSIFIER, blobs(), out=tmp_path / "run", resume=True, devices=1, **QUIET)
    assert "will not be bit-identical" in caplog.text
    assert_same_to_rounding(tmp_path / "run", tmp_path / "unbroken")


@pytest.mark.parametrize(
    ("fault", "message"),
    [("raise", r"Rank 1 failed:(.|\n)*ValueError: out of cheese"), ("kill", "Rank 1 was killed by SIGKILL")],
)
def test_a_rank_that_dies_ends_the_job_with_its_error(tmp_path, monkeypatch, fault, message):
    monkeypatch.setenv("FAULT", fault)
    with pytest.raises(zoo.ZooError, match=message):
        zoo.train(toy(Failing), blobs(), out=tmp_path, devices=2, steps=9, save_every=2)
    assert summary(tmp_path)["status"] == "failed"
    assert (fault == "raise") == ("out of cheese" in (tmp_path / "log-rank1.txt").read_text())


def test_damaged_samples_are_counted_over_all_ranks(tmp_path):
    data = {"train": Blobs(40, damaged={1, 30}), "val": Blobs(21, damaged={9})}
    run = zoo.train(CLASSIFIER, data, out=tmp_path, devices=2, epochs=1)
    assert sorted(run.summary["bad_samples"]) == ["sample 1", "sample 30", "val sample 9"]


def test_ranks_meet_in_a_temporary_folder_of_any_name(tmp_path, monkeypatch):
    (tmp_path / "a b#c?").mkdir()
    inside = functools.partial(tempfile.TemporaryDirectory, dir=tmp_path / "a b#c?")
    monkeypatch.setattr(tempfile, "TemporaryDirectory", inside)
    assert zoo.train(CLASSIFIER, blobs(), out=tmp_path / "run", steps=2, devices=2).step == 2
