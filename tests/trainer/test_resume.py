"""Exact resume, safe saves and the run folder's guards."""

import errno
import functools
import json
import os
import shutil
import signal
from collections import deque

import numpy as np
import pytest
import torch
from killing import kill_repeatedly, run_once
from toys import (
    CLASSIFIER,
    GAN,
    Blobs,
    Classifier,
    StopAt,
    assert_same_run,
    blobs,
    rows,
    summary,
    toy,
    weights,
)

import zoo
from zoo_trainer.storage.files import read_tensors, save_tensors, write_synced


def train(folder, model=CLASSIFIER, **options):
    return zoo.train(model, blobs(), out=folder, **{"steps": 14, "warmup": 3, "log_every": 4} | options)


def stop(folder, step, model=CLASSIFIER, **options):
    with pytest.raises(zoo.Interrupted, match=f"saved at step {step}"):
        train(folder, model, trackers=[StopAt(step)], **options)


def checkpoints(folder):
    return sorted(int(path.name[5:]) for path in folder.glob("checkpoints/step-*"))


@pytest.fixture(scope="module")
def unbroken(tmp_path_factory):
    return train(tmp_path_factory.mktemp("unbroken")).folder


@pytest.mark.parametrize(
    ("model", "options"),
    [
        (CLASSIFIER, {}),
        (CLASSIFIER, {"optimizer": "sgd", "accumulate": 2, "balance": 1, "batch_schedule": {1: 4}}),
        (CLASSIFIER, {"optimizer": "rmsprop", "schedule": "plateau", "plateau_patience": 1, "val_every": 2}),
        (GAN, {}),
        (GAN, {"precision": "fp16", "lr": 0.5}),
    ],
)
def test_a_stopped_run_ends_as_an_unbroken_one(tmp_path, model, options):
    train(tmp_path / "unbroken", model, **options)
    stop(tmp_path / "run", 2, model, **options)
    stop(tmp_path / "run", 7, model, resume=True, workers=1, **options)
    (tmp_path / "run").rename(tmp_path / "moved")
    train(tmp_path / "moved", model, resume=True, **options)
    assert_same_run(tmp_path / "moved", tmp_path / "unbroken")


@pytest.mark.parametrize("model", [CLASSIFIER, GAN], ids=["classifier", "gan"])
def test_a_killed_run_ends_as_an_unbroken_one(tmp_path, model):
    def job(name):
        return functools.partial(zoo.train, model, blobs(), out=tmp_path / name, steps=90, save_every=3)

    assert run_once(job("unbroken")) == 0
    kill_repeatedly(job("run"), tmp_path / "run", kills=4, longest_seconds=0.04)
    assert_same_run(tmp_path / "run", tmp_path / "unbroken")


def test_the_same_command_starts_continues_and_finds_finished(tmp_path, unbroken, caplog):
    stop(tmp_path, 6, resume=True)
    identity = summary(tmp_path)["id"]
    train(tmp_path, resume=True)
    assert train(tmp_path, resume=True).summary["id"] == identity
    assert "already finished" in caplog.text
    assert_same_run(tmp_path, unbroken)


def test_a_run_is_never_overwritten_or_continued_as_another(tmp_path, unbroken):
    stop(tmp_path, 6)
    with pytest.raises(zoo.ZooError, match="already holds a run"):
        train(tmp_path)
    with pytest.raises(zoo.ZooError, match=r"other options: batch_size \(4 now, 8 then\)"):
        train(tmp_path, resume=True, batch_size=4)
    with pytest.raises(zoo.ZooError, match="holds a run of Classifier, not of Gan"):
        train(tmp_path, GAN, resume=True)
    with pytest.raises(zoo.ZooError, match="other options: load"):
        train(tmp_path, resume=True, load=unbroken)
    with pytest.raises(zoo.ZooError, match="has done 6 steps, more than the 4 asked for"):
        train(tmp_path, resume=True, steps=4)
    assert_same_run(train(tmp_path, resume=True).folder, unbroken)


def test_files_that_are_not_a_runs_are_not_replaced(tmp_path):
    (tmp_path / "config.toml").write_text("lr = 0.5")
    with pytest.raises(zoo.ZooError, match=r"holds config\.toml, which a run would replace"):
        train(tmp_path)
    assert (tmp_path / "config.toml").read_text() == "lr = 0.5"


def test_a_longer_run_stretches_its_schedule_and_says_so(tmp_path, caplog):
    train(tmp_path, steps=8)
    assert train(tmp_path, resume=True, steps=16).step == 16
    assert "16 steps, not 8: its schedule is stretched" in caplog.text
    assert (
        rows(tmp_path, "train")[-1]["lr"]
        == rows(train(tmp_path / "long", steps=16).folder, "train")[-1]["lr"]
    )


def test_initial_weights_are_not_loaded_again(tmp_path, unbroken):
    start = shutil.copy(unbroken / "model.safetensors", tmp_path / "start.safetensors")
    train(tmp_path / "whole", load=start)
    stop(tmp_path / "run", 6, load=start)
    os.unlink(start)
    train(tmp_path / "run", load=start, resume=True)
    assert_same_run(tmp_path / "run", tmp_path / "whole")
    assert summary(tmp_path / "run")["loads"][0]["share"] == 1


def flip_a_byte(path):
    data = bytearray(path.read_bytes())
    data[-3] ^= 1
    path.write_bytes(data)


@pytest.mark.parametrize("file", ["tensors.safetensors", "state.json", "manifest.json"])
@pytest.mark.parametrize("damage", [flip_a_byte, os.unlink, lambda path: os.truncate(path, 20)])
def test_a_damaged_checkpoint_falls_back_to_the_one_before(tmp_path, unbroken, caplog, file, damage):
    stop(tmp_path, 10, save_every=3)
    damage(tmp_path / "checkpoints/step-00000010" / file)
    with (tmp_path / "metrics.jsonl").open("a") as log:
        log.write('{"step": 11, "epo')
    train(tmp_path, resume=True)
    assert "step 10 is damaged" in caplog.text
    assert "Going back to step 9" in caplog.text
    assert_same_run(tmp_path, unbroken)


def test_with_no_intact_checkpoint_nothing_is_restarted(tmp_path):
    stop(tmp_path, 6)
    before = (tmp_path / "model.safetensors").read_bytes()
    for path in tmp_path.glob("checkpoints/*/state.json"):
        flip_a_byte(path)
    with pytest.raises(zoo.ZooError, match=r"Every checkpoint .* is damaged"):
        train(tmp_path, resume=True)
    shutil.rmtree(tmp_path / "checkpoints")
    with pytest.raises(zoo.ZooError, match="has no checkpoint"):
        train(tmp_path, resume=True)
    assert (tmp_path / "model.safetensors").read_bytes() == before


def test_the_newest_checkpoints_and_the_best_are_kept(tmp_path):
    run = train(tmp_path, save_every=1, keep_checkpoints=3, lr=0.0, frozen_bn=True, ema=False)
    assert checkpoints(tmp_path) == [run.summary["best"]["step"], 12, 13, 14] == [5, 12, 13, 14]
    before = weights(tmp_path, "model")
    (tmp_path / "model.safetensors").unlink()
    train(tmp_path, resume=True)
    torch.testing.assert_close(weights(tmp_path, "model"), before, rtol=0, atol=0)
    assert {path.suffix for path in tmp_path.glob("checkpoints/*/*")} == {".json", ".safetensors"}


def test_checkpoints_follow_the_clock(tmp_path):
    train(tmp_path, GAN, steps=4, save_minutes=1e-9, keep_checkpoints=9)
    assert checkpoints(tmp_path) == [0, 1, 2, 3, 4]


@pytest.mark.parametrize("victim", ["tensors.safetensors", "manifest.json", ".last.safetensors.partial"])
def test_a_full_disk_leaves_the_last_good_checkpoint(tmp_path, unbroken, monkeypatch, victim):
    stop(tmp_path, 6)

    def fill_the_disk(path, chunks):
        data = b"".join(chunks)
        write_synced(path, [data[: len(data) // 2] if path.name == victim else data])
        if path.name == victim:
            raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))

    with monkeypatch.context() as patch:
        for module in ("files", "checkpoints"):
            patch.setattr(f"zoo_trainer.storage.{module}.write_synced", fill_the_disk)
        with pytest.raises(zoo.ZooError, match=r"No space left on device.*is intact.*resume=True") as caught:
            train(tmp_path, resume=True, save_every=8)
    assert f"of step {checkpoints(tmp_path)[-1]}," in str(caught.value)
    assert not list(tmp_path.rglob("*.partial"))
    assert_same_run(train(tmp_path, resume=True).folder, unbroken)


class Signaller(zoo.Tracker):
    def __init__(self, number):
        self.number = number

    def on_step(self, step):
        if step.step == 6:
            os.kill(os.getpid(), self.number)


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM, signal.SIGUSR1])
def test_a_signal_saves_and_names_the_command(tmp_path, unbroken, number):
    handler = signal.getsignal(number)
    with pytest.raises(
        zoo.Interrupted, match=f"step 6. To go on: repeat the call with out=.{tmp_path}"
    ) as caught:
        train(tmp_path, trackers=[Signaller(number)])
    assert (caught.value.signal_number, summary(tmp_path)["status"]) == (number, "interrupted")
    assert signal.getsignal(number) == handler
    assert_same_run(train(tmp_path, resume=True).folder, unbroken)


def test_a_second_process_is_refused(tmp_path):
    codes = []

    class Intruder(zoo.Tracker):
        def on_epoch(self, epochs_done):
            codes.append(run_once(functools.partial(zoo.train, CLASSIFIER, blobs(), out=tmp_path)))

    train(tmp_path, steps=5, trackers=[Intruder()])
    assert len(codes) == 1
    assert "Another process is using" in codes[0]


@pytest.mark.parametrize("file", ["config.toml", "split.json", "checkpoints/step-00000006/manifest.json"])
def test_a_newer_format_is_refused(tmp_path, file):
    stop(tmp_path, 6)
    text = (tmp_path / file).read_text()
    (tmp_path / file).write_text(
        text.replace('format_version": 1', 'format_version": 2').replace(
            "format_version = 1", "format_version = 2"
        )
    )
    with pytest.raises(zoo.ZooError, match="has format version 2, and this zoo reads up to 1"):
        train(tmp_path, resume=True)
    assert checkpoints(tmp_path)[-1] == 6


def test_a_newer_model_file_is_refused(tmp_path, unbroken):
    tensors, metadata = read_tensors(unbroken / "model.safetensors")
    save_tensors(tmp_path / "new.safetensors", tensors, metadata | {"format_version": 2})
    with pytest.raises(zoo.ZooError, match="has format version 2"):
        zoo.load(CLASSIFIER, load=tmp_path / "new.safetensors")
    assert json.loads((unbroken / "summary.json").read_text())["format_version"] == 1


class Hoarder(Classifier):
    shared_state = ("hoard",)

    def __init__(self, options, facts):
        super().__init__(options, facts)
        self.hoard = None

    def loss(self, batch):
        if self.progress.step == 0:
            self.hoard = {(1, "a"): [float("inf"), None], 2: deque([np.arange(2)], 3), "t": (torch.ones(1),)}
        else:
            assert self.hoard[1, "a"] == [float("inf"), None]
            assert (self.hoard[2].maxlen, self.hoard[2][0].tolist(), self.hoard["t"]) == (
                3,
                [0, 1],
                (torch.ones(1),),
            )
        return super().loss(batch)


def test_declared_state_comes_back_in_its_own_types(tmp_path):
    stop(tmp_path, 2, toy(Hoarder))
    assert train(tmp_path, toy(Hoarder), resume=True).status == "finished"


def test_state_that_would_need_pickle_is_refused_before_training(tmp_path):
    class Unsaveable(Classifier):
        shared_state = ("options",)

    with pytest.raises(zoo.ZooError, match="Cannot checkpoint /shared/options, a ToyOptions"):
        train(tmp_path, toy(Unsaveable))


@pytest.mark.parametrize("step", [5, 14])
def test_a_stop_puts_off_a_validation_that_is_due(tmp_path, unbroken, step):
    stop(tmp_path, step)
    assert step not in [row["step"] for row in rows(tmp_path, "val")]
    assert_same_run(train(tmp_path, resume=True).folder, unbroken)


def test_unreadable_validation_data_costs_no_training(tmp_path):
    data = blobs() | {"val": Blobs(21, damaged={1, 2, 3})}
    options = {"out": tmp_path, "steps": 9, "val_every": 0}
    with pytest.raises(zoo.ZooError, match=r"of step 9, is intact.*higher --set max_bad_share"):
        zoo.train(CLASSIFIER, data, **options)
    run = zoo.train(CLASSIFIER, data, resume=True, max_bad_share=0.5, **options)
    assert (run.status, run.summary["samples"], len(rows(tmp_path, "train"))) == ("finished", 18, 9)


def test_a_finished_run_is_found_finished_without_its_checkpoints(tmp_path):
    metrics = train(tmp_path).metrics
    shutil.rmtree(tmp_path / "checkpoints")
    assert train(tmp_path, resume=True).metrics == metrics
    with pytest.raises(zoo.ZooError, match="has no checkpoint"):
        train(tmp_path, resume=True, steps=20)


def test_a_resume_that_is_refused_changes_nothing(tmp_path):
    (tmp_path / "project").mkdir()
    (tmp_path / "project/config.toml").write_text('model = "resnet18"')
    with pytest.raises(zoo.ZooError, match=r"holds a config\.toml, but no run"):
        zoo.resume(tmp_path / "project")
    stop(tmp_path / "run", 3)
    config = (tmp_path / "run/config.toml").read_text()
    with pytest.raises(zoo.ZooError, match="no hook named 'typo'"):
        train(tmp_path / "run", resume=True, hooks=["typo"])
    assert (tmp_path / "run/config.toml").read_text() == config
