"""The logged rate of each step, against torch's schedulers and the published formulas."""

import pytest
import torch
from torch.optim import lr_scheduler
from toys import CLASSIFIER, Blobs, rows

import zoo


def rates(tmp_path, **options):
    run = zoo.train(
        CLASSIFIER, Blobs(32), out=tmp_path / "run", **{"steps": 20, "lr": 0.1, "val_fraction": 0} | options
    )
    return [row["lr"] for row in rows(run.folder)]


@pytest.mark.parametrize(
    ("options", "scheduler"),
    [
        ({"schedule": "cosine"}, lambda o: lr_scheduler.CosineAnnealingLR(o, 20)),
        ({"schedule": "cosine", "lr_floor": 0.1}, lambda o: lr_scheduler.CosineAnnealingLR(o, 20, 0.01)),
        ({"schedule": "cosine", "period": "2ep"}, lambda o: lr_scheduler.CosineAnnealingWarmRestarts(o, 8)),
        ({"schedule": "step", "period": 6, "gamma": 0.5}, lambda o: lr_scheduler.StepLR(o, 6, 0.5)),
        (
            {"schedule": "milestones", "milestones": [3, "2ep", "75%"]},
            lambda o: lr_scheduler.MultiStepLR(o, [3, 8, 15]),
        ),
        ({"schedule": "constant", "warmup": 5}, lambda o: lr_scheduler.LinearLR(o, 0.2, 1, 4)),
        ({"schedule": "linear"}, lambda o: lr_scheduler.LinearLR(o, 20 / 21, 0, 20)),
    ],
)
def test_schedules_equal_those_of_torch(tmp_path, options, scheduler):
    optimizer = torch.optim.SGD([torch.zeros(1)], 0.1)
    oracle, expected = scheduler(optimizer), []
    for _ in range(20):
        expected += oracle.get_last_lr()
        optimizer.step()
        oracle.step()
    assert rates(tmp_path, **options) == pytest.approx(expected)


def test_noam_follows_its_paper(tmp_path):
    expected = [0.1 * 4**0.5 * min(step * 4**-1.5, step**-0.5) for step in range(1, 21)]
    assert rates(tmp_path, schedule="noam", warmup=4) == pytest.approx(expected)


def test_a_rate_can_change_once_an_epoch(tmp_path):
    found = rates(tmp_path, schedule="linear", decay_start="2ep", lr_per_epoch=True)
    assert found == pytest.approx([rate for rate in (0.1, 0.1, 0.075, 0.05, 0.025) for _ in range(4)])


def test_a_rate_follows_the_batch_size_where_it_is_stated_for_one(tmp_path):
    found = rates(tmp_path, schedule="constant", lr_batch=16, batch_schedule={2: 32}, steps=10)
    assert found == pytest.approx([0.05] * 8 + [0.2] * 2)
