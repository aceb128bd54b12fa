"""`time_limit`, on a task whose steps take a known time."""

import time

import pytest
import torch
import toys
from toys import StopAt, blobs, rows, summary, toy, weights

import zoo


class Slow(toys.Classifier):
    pause = 0.05

    def loss(self, batch):
        time.sleep(self.pause)
        return super().loss(batch)


SLOW = toy(Slow, epochs=100, sample_every=0)


@pytest.fixture(scope="module", autouse=True)
def _imported(tmp_path_factory):
    zoo.train(SLOW, blobs(), out=tmp_path_factory.mktemp("first"), steps=1)


def test_a_limit_gives_the_run_that_its_steps_would_and_a_resume_is_exact(tmp_path):
    paced = zoo.train(SLOW, blobs(), out=tmp_path / "paced", time_limit="8s", val_every=0, log_every=1)
    steps, planned = paced.summary["step"], paced.summary["total_steps"]
    assert 5 < planned < 8 / Slow.pause
    if steps < planned:  # the machine grew busier
        zoo.resume(paced.folder, data=blobs(), model=SLOW)
    with pytest.raises(zoo.Interrupted):
        zoo.train(SLOW, blobs(), out=tmp_path / "plain", steps=planned, val_every=0, trackers=[StopAt(3)])
    zoo.resume(tmp_path / "plain", data=blobs(), model=SLOW)
    torch.testing.assert_close(weights(tmp_path / "paced"), weights(tmp_path / "plain"), rtol=0, atol=0)
    assert rows(tmp_path / "paced", "train") == rows(tmp_path / "plain", "train")


def test_a_length_that_was_given_is_not_exceeded(tmp_path):
    assert zoo.train(SLOW, blobs(), out=tmp_path, time_limit="1m", steps=4).summary["step"] == 4


def test_a_machine_that_slows_down_ends_on_time_with_a_scored_model(tmp_path, monkeypatch):
    class SlowDown(zoo.Tracker):
        def on_start(self, run):
            monkeypatch.setattr(Slow, "pause", 0.5)

    zoo.train(SLOW, blobs(), out=tmp_path, time_limit=8, trackers=[SlowDown()])
    ended = summary(tmp_path)
    assert ended["step"] < min(8 / 0.5, ended["total_steps"]) and "top1" in ended["metrics"]
    monkeypatch.setattr(Slow, "pause", 0)
    assert zoo.resume(tmp_path, data=blobs(), model=SLOW).summary["step"] == ended["total_steps"]


@pytest.mark.parametrize(
    ("limit", "message"), [("1s", "too short"), ("soon", "time_limit"), (-1, "time_limit")]
)
def test_a_limit_that_cannot_be_met_leaves_no_run(tmp_path, limit, message):
    with pytest.raises(zoo.ZooError, match=message):
        zoo.train(SLOW, blobs(), out=tmp_path / "run", time_limit=limit)
    assert not (tmp_path / "run/config.toml").exists()
