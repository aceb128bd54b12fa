"""Sources that label different classes."""

import dataclasses
import json
import shutil

import pytest
import torch
from tiny_detectors import build, scene
from torch.nn import functional as F

import zoo
from zoo_detection import CROWDDET, FASTERRCNN, RETINANET
from zoo_detection.base import without_unlabelled
from zoo_detection.data.coco import CocoSource


@pytest.mark.parametrize("background", [0, -1])
def test_a_softmax_counts_an_unlabelled_class_as_a_right_answer_for_background(background):
    logits = torch.randn(5, 3, generator=torch.Generator().manual_seed(0))
    spared = without_unlabelled(logits, torch.tensor([False, True]), background)
    either = logits.softmax(1)[:, [background, 2 + background]].sum(1)
    torch.testing.assert_close(
        F.cross_entropy(spared, torch.full((5,), background % 3)), -either.log().mean()
    )


@pytest.mark.parametrize("record", [FASTERRCNN, RETINANET, CROWDDET], ids=lambda record: record.name)
def test_a_net_that_sees_an_unlabelled_class_everywhere_is_not_punished(record):
    task = build(record)
    scoring = next(task.get_submodule(name) for name in task.heads if "cls" in name or "class" in name)
    with torch.no_grad():
        scoring.bias.view(-1, 2 if record is RETINANET else 3)[:, -1] += 12
    losses = []
    for unlabelled in ((), (1,)):
        sample = scene([[10, 10, 40, 40]])
        sample = dataclasses.replace(sample, truth=dataclasses.replace(sample.truth, unlabelled=unlabelled))
        torch.manual_seed(0)
        losses.append(sum(task.loss(task.collate([task.transform(training=False)(sample)])).values()))
    assert losses[1] < 0.6 * losses[0]


def test_two_sources_of_one_class_each_teach_both(tmp_path):
    (tmp_path / "all").mkdir()
    whole = CocoSource.sample(tmp_path / "all")
    content = json.loads((whole / "annotations.json").read_text())
    for category in content["categories"]:
        own = [each for each in content["annotations"] if each["category_id"] == category["id"]]
        folder = shutil.copytree(whole, tmp_path / category["name"])
        part = content | {"categories": [category], "annotations": own}
        (folder / "annotations.json").write_text(json.dumps(part))
    options = FASTERRCNN.check | {"ema": False, "zoom": 1, "val_fraction": 0, "sample_every": 0, "steps": 120}
    sureness = []
    for partial in (False, True):
        data, out = [tmp_path / "disc", tmp_path / "square"], tmp_path / f"run-{partial}"
        run = zoo.train("fasterrcnn", data, out=out, partial_labels=partial, **options)
        found = zoo.load(run, min_score=0.01).predict(sorted((whole / "images").iterdir()))
        sureness.append(sum(max(each["scores"], default=0) for each in found) / len(found))
    assert sureness[1] > sureness[0] + 0.03
