"""Checkpoints that are written while training goes on."""

import errno
import os
import threading

import pytest
import torch
from toys import CLASSIFIER, StopAt, assert_same_run, blobs, summary, weights

import zoo
from zoo_trainer.storage.checkpoints import Checkpoints


@pytest.fixture(autouse=True)
def _any_size(monkeypatch):
    monkeypatch.setattr("zoo_trainer.loop.saving._LEAST_IN_BACKGROUND", 0)


def train(folder, **options):
    usual = {"steps": 12, "save_every": 4, "val_every": 4, "keep_checkpoints": 9}
    return zoo.train(CLASSIFIER, blobs(), out=folder, **usual | options).folder


def test_training_goes_on_meanwhile_and_the_files_hold_their_own_step(tmp_path, monkeypatch):
    plain, write = train(tmp_path / "plain", save_in_background=False), Checkpoints.write
    went_on, waits = threading.Event(), []

    class Watcher(zoo.Tracker):
        def on_step(self, step):
            if step.step == 7:
                went_on.set()

    def late(checkpoints, step, *content):
        waits.extend([went_on.wait(20)] if step == 4 else [])
        write(checkpoints, step, *content)

    monkeypatch.setattr(Checkpoints, "write", late)
    beside = train(tmp_path / "beside", trackers=[Watcher()])
    assert waits == [True]
    assert_same_run(beside, plain)
    early = (weights(run / "checkpoints/step-00000004", "tensors") for run in (beside, plain))
    torch.testing.assert_close(*early, rtol=0, atol=0)


def test_a_failed_write_ends_the_run_and_names_the_checkpoint_before_it(tmp_path, monkeypatch):
    fsync, write = os.fsync, Checkpoints.write

    def full(_):
        raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))

    def fill_the_disk(checkpoints, step, *content):
        os.fsync = full if step == 8 else fsync
        try:
            write(checkpoints, step, *content)
        finally:
            os.fsync = fsync

    with monkeypatch.context() as patch:
        patch.setattr(Checkpoints, "write", fill_the_disk)
        with pytest.raises(zoo.ZooError, match=r"No space left on device.*of step 4, is intact"):
            train(tmp_path / "run")
    assert summary(tmp_path / "run")["best"]["step"] <= 4
    assert_same_run(train(tmp_path / "run", resume=True), train(tmp_path / "unbroken"))


def test_a_stop_waits_for_its_checkpoint(tmp_path):
    with pytest.raises(zoo.Interrupted, match="saved at step 5"):
        train(tmp_path, trackers=[StopAt(5)])
    assert Checkpoints(tmp_path / "checkpoints").steps() == [0, 4, 5]
