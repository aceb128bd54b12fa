"""Which samples a run sees, and in which batches."""

from collections import Counter

import numpy as np
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from toys import StopAt

import zoo
from zoo_trainer.batching.sampler import Sampler


class Recorder(zoo.Task):
    def __init__(self):
        super().__init__()
        self.scale = torch.nn.Parameter(torch.ones(1))
        self.seen = []

    def transform(self, training):
        return with_noise

    def loss(self, batch):
        self.seen.append(list(zip(batch[0].tolist(), batch[1].tolist(), strict=True)))
        return {"size": self.scale.square().sum()}


def with_noise(index):
    return index, torch.rand(())


def stream(folder, split, **options):
    task = Recorder()
    zoo.train(task, split, out=folder, device="cpu", **{"batch_size": 4} | options)
    return task.seen


def indexes(batches):
    return [index for batch in batches for index, _ in batch]


def test_each_epoch_is_a_new_shuffle_with_new_augmentation(tmp_path):
    seen = stream(tmp_path / "run", range(12), epochs=2)
    assert sorted(indexes(seen[:3])) == sorted(indexes(seen[3:])) == list(range(12))
    assert indexes(seen[:3]) != indexes(seen[3:])
    assert len({noise for batch in seen for _, noise in batch}) == 24
    assert stream(tmp_path / "other", range(12), epochs=2, seed=1) != seen


def test_the_stream_depends_on_neither_workers_nor_micro_batches(tmp_path):
    alone = stream(tmp_path / "alone", range(14), epochs=2, workers=0)
    assert stream(tmp_path / "workers", range(14), epochs=2, workers=2) == alone
    halves = stream(tmp_path / "halves", range(14), epochs=2, accumulate=2)
    assert [first + second for first, second in zip(halves[::2], halves[1::2], strict=True)] == alone


class Counted:
    def __init__(self, count):
        self.count, self.read = count, []

    def __len__(self):
        return self.count

    def __getitem__(self, index):
        self.read.append(index)
        return index


def test_a_resume_inside_the_second_epoch_reads_only_what_is_left(tmp_path):
    unbroken = stream(tmp_path / "unbroken", range(20), epochs=3)
    with pytest.raises(zoo.Interrupted):
        stream(tmp_path / "run", range(20), epochs=3, trackers=[StopAt(7)])
    data = Counted(20)
    assert stream(tmp_path / "run", data, epochs=3, resume=True, workers=0) == unbroken[7:]
    assert data.read == indexes(unbroken[7:])


def test_short_epochs_go_through_all_the_data_in_turn(tmp_path):
    seen = stream(tmp_path / "run", range(24), epoch_size=8, epochs=3)
    assert sorted(indexes(seen)) == list(range(24))


def test_batch_sizes_change_by_epoch(tmp_path):
    seen = stream(tmp_path / "run", range(12), epochs=3, batch_schedule={1: 6, 2: 12})
    assert [len(batch) for batch in seen] == [4, 4, 4, 6, 6, 12]


@pytest.mark.parametrize(("balance", "rare"), [(0, 10), (0.5, 25), (1, 50)])
def test_balancing_draws_rare_classes_more(tmp_path, balance, rare):
    split = zoo.Split(range(100), labels=[0] * 90 + [1] * 10)
    seen = indexes(stream(tmp_path / "run", split, epochs=4, batch_size=50, balance=balance))
    assert sum(index >= 90 for index in seen) / 4 == pytest.approx(rare, abs=3)


def test_batches_hold_similar_lengths(tmp_path):
    split = zoo.Split(range(64), lengths=np.array([1.0, 2.0, 4.0, 8.0] * 16))
    seen = stream(tmp_path / "run", split, epochs=1)
    assert all(len({index % 4 for index, _ in batch}) == 1 for batch in seen)
    assert sorted(indexes(seen)) == list(range(64))
    assert [batch[0][0] % 4 for batch in seen] != sorted(batch[0][0] % 4 for batch in seen)


def test_sources_get_their_weight_whatever_their_size():
    sampler = Sampler(zoo.Split(range(1000)), zoo.Options(batch_size=10), [(100, 3), (800, 1), (100, 0)])
    drawn = Counter(np.digitize(np.concatenate(sampler.batches(0)), [100, 900]).tolist())
    assert (drawn[0], drawn[2]) == (pytest.approx(750, abs=20), 0)


@settings(derandomize=True, max_examples=60, deadline=None)
@given(st.lists(st.integers(1, 500), min_size=1, max_size=40), st.integers(1, 2000), st.integers(0, 3))
def test_budget_batches_cover_an_epoch_once_and_none_is_empty(lengths, budget, epoch):
    sampler = Sampler(zoo.Split(lengths, lengths=lengths), zoo.Options(batch_budget=budget))
    batches = sampler.batches(epoch)
    assert len(batches) == sampler.epoch_steps[0]
    assert all(len(batch) for batch in batches)
    assert sorted(np.concatenate(batches).tolist()) == list(range(len(lengths)))
