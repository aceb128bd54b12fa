"""Loader processes on machines that are short of something."""

import os
import resource
import signal
import time

import pytest
import toys
from toys import CLASSIFIER, Blobs, assert_same_run, blobs, summary, toy

import zoo


class Unshared(toys.Classifier):
    def loss(self, batch):
        assert not batch[0].is_shared()
        return super().loss(batch)

    @staticmethod
    def collate(samples):
        batch = zoo.Task.collate(samples)
        assert not batch[0].is_shared()
        return batch


def test_with_little_shared_memory_the_run_uses_none_and_is_the_same(tmp_path, monkeypatch):
    monkeypatch.setattr("zoo_trainer.batching.loaders._ENOUGH_SHARED_BYTES", 2**60)
    for workers in (0, 2):
        zoo.train(toy(Unshared), blobs(), out=tmp_path / str(workers), steps=6, workers=workers)
    assert_same_run(tmp_path / "0", tmp_path / "2")


class Fatal(Blobs):
    """A loader dies on its 30th sample, once the trainer has run out of batches."""

    def __init__(self):
        super().__init__(40)
        self.trainer, self.count = os.getpid(), 0

    def __getitem__(self, index):
        self.count += os.getpid() != self.trainer
        if self.count == 30:
            time.sleep(3)
            os.kill(os.getpid(), signal.SIGKILL)
        return super().__getitem__(index)


def test_a_dead_loader_is_named_and_the_run_saves_and_resumes_exactly(tmp_path):
    data = blobs() | {"train": Fatal()}
    zoo.train(CLASSIFIER, data, out=tmp_path / "whole", steps=8)
    with pytest.raises(
        zoo.ZooError, match=r"loader process was killed by SIGKILL.*step 3, is intact.*resume"
    ):
        zoo.train(CLASSIFIER, data, out=tmp_path / "cut", steps=8, workers=1)
    assert summary(tmp_path / "cut")["status"] == "failed"
    zoo.resume(tmp_path / "cut", data=data, model=CLASSIFIER, workers=0)
    assert_same_run(tmp_path / "whole", tmp_path / "cut")


class Fitted(toys.Classifier):
    def head_inputs(self, batch):
        return self.conv(batch[0]).mean((2, 3)), batch[1]


def test_the_head_fit_keeps_no_file_open_for_each_batch(tmp_path):
    limits = resource.getrlimit(resource.RLIMIT_NOFILE)
    resource.setrlimit(resource.RLIMIT_NOFILE, (len(os.listdir("/dev/fd")) + 100, limits[1]))
    try:
        options = {"head_fit": True, "eval_batch_size": 1, "steps": 1, "workers": 1}
        run = zoo.train(toy(Fitted), blobs(train=200), out=tmp_path, **options)
    finally:
        resource.setrlimit(resource.RLIMIT_NOFILE, limits)
    assert run.metrics["top1"] > 0.6
