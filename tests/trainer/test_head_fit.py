"""The head fit, on features whose best possible classifier is known."""

import numpy as np
import pytest
import torch
from torch import nn
from torch.nn import functional as F

from zoo import SampleError, Split, Task
from zoo_trainer.batching.batches import Prepared
from zoo_trainer.hardware.devices import Placement
from zoo_trainer.options import TrainerOptions
from zoo_trainer.scoring.head_fit import Start, choose_samples, fit_head, fit_rows
from zoo_trainer.scoring.head_layer import can_fit_head

WIDTH = 24
CENTRES = 2.2 * torch.eye(4, WIDTH)


def blobs(counts, seed=0, centres=CENTRES):
    labels = torch.arange(len(counts)).repeat_interleave(torch.tensor(counts))
    return centres[labels] + torch.randn(
        len(labels), WIDTH, generator=torch.Generator().manual_seed(seed)
    ), labels


UNSEEN, TRUTH = blobs([500] * 4, seed=99)
BEST = ((UNSEEN @ CENTRES.T).argmax(1) == TRUTH).float().mean()


def fitted(features, targets, classes=4, **options):
    return fit_rows(features.clone(), targets, torch.zeros(classes, WIDTH), torch.zeros(classes), **options)[
        :2
    ]


def recalls(head):
    return (F.linear(UNSEEN, *head).argmax(1) == TRUTH).float().view(4, -1).mean(1)


@pytest.mark.parametrize(("per_class", "slack"), [(1, 0.5), (10, 0.15), (700, 0.01)])
def test_it_nears_the_best_classifier_as_the_data_grows(per_class, slack):
    assert recalls(fitted(*blobs([per_class] * 4))).mean() > BEST - slack


def test_labels_that_are_noise_give_an_unsure_head():
    head = fitted(*blobs([15] * 4, centres=0 * CENTRES))
    assert F.linear(UNSEEN, *head).softmax(1).max(1).values.mean() < 0.35


@pytest.mark.parametrize(("scale", "shift"), [(1e-3, 0), (1e3, 0), (1, 50)])
def test_the_scale_and_the_mean_of_the_features_do_not_matter(scale, shift):
    features, labels = blobs([20] * 4)
    plain = F.linear(UNSEEN, *fitted(features, labels))
    moved = F.linear(UNSEEN * scale + shift, *fitted(features * scale + shift, labels))
    torch.testing.assert_close(moved.softmax(1), plain.softmax(1), atol=0.02, rtol=0)


def test_logits_in_pieces_give_the_same_head():
    features, labels = blobs([20] * 4)
    torch.testing.assert_close(
        fitted(features, labels, logits_at_once=300), fitted(features, labels), atol=0.02, rtol=0
    )


def test_balance_rescues_rare_classes():
    data = blobs([200, 10, 200, 10])
    assert recalls(fitted(*data, balance=1)).mean() > recalls(fitted(*data, balance=0)).mean() + 0.08


def test_a_new_class_leaves_what_the_carried_rows_knew():
    weight, bias = (torch.cat([rows, rows[:1] * 0]) for rows in fitted(*blobs([300] * 3), classes=3))
    features, labels = blobs([2, 2, 2, 20], seed=1)
    kept = recalls(fit_rows(features.clone(), labels, weight, bias, carried=[0, 1, 2])[:2])
    assert kept[:3].mean() > max(recalls(fitted(features, labels))[:3].mean() + 0.1, BEST - 0.1)
    assert kept[3] > 0.5


def test_a_class_with_no_samples_keeps_its_row_or_is_never_predicted():
    features, labels = blobs([30, 30, 30, 0])
    weight, bias = fit_rows(features.clone(), labels, CENTRES, torch.zeros(4), carried=range(4))[:2]
    torch.testing.assert_close((weight[3], bias[3]), (CENTRES[3], torch.tensor(0.0)))
    assert recalls(fitted(features, labels))[3] == 0


def test_several_labels_per_sample():
    generator = torch.Generator().manual_seed(0)
    targets = torch.rand(1200, 4, generator=generator) < torch.tensor([0.5, 0.5, 0.2, 0.1])
    features = 2 * targets.float() @ CENTRES + torch.randn(1200, WIDTH, generator=generator)
    head = fitted(features[:200], targets[:200])
    assert ((F.linear(features, *head) > 0) == targets)[200:].float().mean(0).min() > 0.95


def test_the_subset_is_seeded_and_keeps_rare_classes_whole():
    labels = np.repeat([0, 1, 2], [1000, 7, 500])
    chosen = choose_samples(len(labels), labels, 107, seed=1)
    assert np.bincount(labels[chosen]).tolist() == [50, 7, 50] and len(set(chosen)) == 107
    assert np.array_equal(chosen, choose_samples(len(labels), labels, 107, seed=1))
    assert not np.array_equal(chosen, choose_samples(len(labels), labels, 107, seed=2))


class Probe(Task):
    def __init__(self, head, **options):
        super().__init__(TrainerOptions(device="cpu", workers=0, balance=1, **options))
        self.norm, self.fc, self.heads = nn.BatchNorm1d(WIDTH), head, {"fc": "classes"}
        self.seen = 0

    def head_inputs(self, batch):
        self.seen += len(batch[0])
        return self.norm(batch[0]), batch[1]


@pytest.mark.parametrize(
    "head", [nn.Linear(WIDTH, 4), nn.Linear(WIDTH, 4, bias=False), nn.Conv2d(WIDTH, 4, 1)]
)
def test_a_task_is_fitted_within_its_memory_and_nothing_else_changes(head):
    features, labels = blobs([3000, 100, 100, 100])

    def read(index):
        if index == 3001:
            raise SampleError("damaged")
        return features[index], labels[index]

    task = Probe(head, head_fit_mb=0.06)
    assert can_fit_head(task)
    data = Prepared(Split(range(len(labels)), labels=labels.numpy()), read)
    bad = fit_head(task, data, Placement(task.options), Start(), scored=False).unreadable
    assert 400 < task.seen < 0.06 * 2**20 / (4 * WIDTH) and list(bad.values()) == ["damaged"]
    assert recalls((head.weight.flatten(1), head.bias)).mean() > BEST - 0.03
    assert task.norm.training and task.norm.num_batches_tracked == 0


def test_only_one_linear_head_with_known_inputs_can_be_fitted():
    assert not can_fit_head(Probe(nn.Conv2d(WIDTH, 4, 3))) and not can_fit_head(Task())
