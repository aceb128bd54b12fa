import json
import pickle

import numpy as np
import pytest
import torch
from box_exports import Loaded, coco_json, export, put
from pycocotools.coco import COCO
from pycocotools.cocoeval import COCOeval

from zoo_detection.metrics.coco import CocoMetric
from zoo_detection.metrics.crowdhuman import CrowdHumanMetric
from zoo_detection.scenes import ANY_CLASS, Detections, Truth, View

PEOPLE = [(0, 0, 20, 40), (50, 0, 70, 40)]
HIT_MISS_HIT = [(PEOPLE[0], 0.95), ((100, 0, 120, 40), 0.85), (PEOPLE[1], 0.75)]


def feed(metric, truth, boxes, labels, scores):
    found = Detections(
        torch.tensor(boxes).reshape(-1, 4).float(), torch.tensor(labels).long(), torch.tensor(scores)
    )
    metric.update([found[found.scores.argsort(descending=True, stable=True)]], [View(*[None] * 4, truth)], [])


def crowd_scores(*images):
    metric = CrowdHumanMetric(["person"])
    for people, regions, detections in images:
        labels = np.array([0] * len(people) + [ANY_CLASS] * len(regions))
        truth = Truth((200, 100), np.array(people + regions, float).reshape(-1, 4), labels, labels < 0)
        feed(metric, truth, [box for box, _ in detections], [0] * len(detections), [s for _, s in detections])
    return tuple(metric.compute()[name] for name in ("crowd_ap", "mr2", "ji"))


def test_crowdhuman_worked_example():
    assert crowd_scores((PEOPLE, [], HIT_MISS_HIT)) == pytest.approx((0.2917, 0.5, 0.6667), abs=1e-4)


def test_crowdhuman_perfect_detector():
    people = [(30 * index, 0, 30 * index + 20, 40) for index in range(5)]
    assert crowd_scores((people, [], [(box, 0.9) for box in people])) == pytest.approx((4 / 5, 0, 1))


def test_a_detection_in_an_ignore_region_changes_nothing():
    extra = [((150, 60, 160, 80), 0.99), ((165, 60, 175, 80), 0.8)]
    with_region = crowd_scores((PEOPLE, [(140, 50, 200, 100)], HIT_MISS_HIT + extra))
    assert with_region == crowd_scores((PEOPLE, [], HIT_MISS_HIT))


def test_crowdhuman_clips_boxes_and_scores_images_without_detections():
    beyond = ([(0, 60, 20, 300)], [], [((0, 60, 20, 100), 0.9)])
    assert crowd_scores(beyond, (PEOPLE[:1], [], []), ([], [], [])) == pytest.approx((0, 0.5, 0.5))
    assert crowd_scores((PEOPLE, [], [])) == (0, 1, 0)


def made_up_coco(folder):
    chance = np.random.default_rng(1)
    boxes = {
        f"{index}": [
            (
                str(chance.choice(["cat", "dog", "owl"])),
                *corner,
                *(corner + chance.integers(8, 40, 2)).tolist(),
            )
            for corner in chance.integers(0, 40, (index % 5, 2)).tolist()
        ]
        for index in range(15)
    }
    content = coco_json(boxes)
    for index, entry in enumerate(content["annotations"]):
        entry.update(iscrowd=int(index % 7 == 0), area=float(chance.uniform(100, 15000)))
    file = export("coco", folder, boxes) / "annotations/instances_default.json"
    return put(file, content), "train"


@pytest.mark.parametrize("data", ["made up", "coco_tiny"])
def test_ap_equals_pycocotools_whole_and_merged(tmp_path, request, data):
    if data == "made up":
        file, split = made_up_coco(tmp_path)
    else:
        file, split = (
            request.getfixturevalue("real_data") / "coco_tiny/annotations/instances_val2017.json",
            "val",
        )
    loaded, chance = Loaded(file), np.random.default_rng(0)
    classes = loaded.facts["classes"]
    whole, *ranks = (CocoMetric(classes) for _ in range(4))
    for index, truth in enumerate(loaded.truths(split).values()):
        boxes = np.concatenate([np.tile(truth.boxes, (3, 1)), [(5, 5, 30, 30)]])
        boxes += chance.uniform(-0.2, 0.2, boxes.shape) * np.tile(boxes[:, 2:] - boxes[:, :2], 2)
        labels = [*np.tile(truth.labels, 3), classes.index("dog")]
        scores = chance.integers(1, 9, len(boxes)) / 8  # with many ties
        for metric in (whole, ranks[index % 2]):
            feed(metric, truth, boxes, labels, scores)
    for other in ranks[1:]:
        ranks[0].merge(pickle.loads(pickle.dumps(other)))
    scores = whole.compute()
    assert ranks[0].compute() == scores

    results, odgt = whole.write(tmp_path)
    reference = COCO(str(file))
    reference.dataset.setdefault("info", {})
    oracle = COCOeval(reference, reference.loadRes(str(results)), "bbox")
    oracle.evaluate(), oracle.accumulate(), oracle.summarize()
    names = ("ap", "ap50", "ap75", "ap_small", "ap_medium", "ap_large", "ar100")
    assert [scores[name] for name in names] == pytest.approx(oracle.stats[[0, 1, 2, 3, 4, 5, 8]], abs=1e-9)
    assert 0.1 < scores["ap"] < 0.9
    precision = oracle.eval["precision"][..., 0, -1].mean((0, 1))
    per_class = {
        reference.cats[id]["name"]: ap
        for id, ap in zip(oracle.params.catIds, precision, strict=True)
        if ap >= 0
    }
    assert whole.details()["ap_per_class"] == pytest.approx(per_class)

    lines = [json.loads(line) for line in odgt.read_text().splitlines()]
    assert sum(len(line["dtboxes"]) for line in lines) == len(json.loads(results.read_text()))
    assert sum(box["tag"] == -1 for line in lines for box in line["gtboxes"]) == len(
        reference.getAnnIds(iscrowd=True)
    )


def test_no_detections_score_zero():
    metric = CocoMetric(["cat"])
    feed(
        metric,
        Truth((9, 9), np.array([(1.0, 1, 5, 5)]), np.array([0]), np.array([False]), np.array([16.0])),
        [],
        [],
        [],
    )
    assert metric.compute() == {"ap": 0, "ap50": 0, "ap75": 0, "ar100": 0, "ap_small": 0}
