import math
import random

import pytest
import torch
import torch.nn.functional as F
from PIL import Image, ImageDraw
from tiny_detectors import build, scene
from torchvision.ops import batched_nms, box_iou

from zoo_detection import CROWDDET
from zoo_detection.crowddet.coding import decode, encode
from zoo_detection.crowddet.head import Slots
from zoo_detection.crowddet.losses import emd_loss, flip_consistency, slot_targets
from zoo_detection.crowddet.set_nms import set_nms
from zoo_detection.scenes import Detections, View

ALL = torch.ones(9, dtype=torch.bool)


def count(module, trained=(True, False)):
    return sum(p.numel() for p in module.parameters() if p.requires_grad in trained)


@pytest.mark.parametrize(
    ("variant", "total"), [("baseline", 41_299_932), ("emd_simple", 41_310_182), ("emd_refine", 42_400_762)]
)
def test_the_paper_recipe_has_the_published_size(variant, total):
    with torch.device("meta"):
        task = build(CROWDDET, ["person"], "paper", variant=variant)
    assert count(task) == total
    assert (count(task.backbone), count(task.backbone, [False])) == (23_454_912, 222_400)
    assert (count(task.FPN), count(task.RPN)) == (3_344_384, 594_706)


def test_the_published_anchors():
    task = build(CROWDDET, first_level=2, anchor_size=32, anchor_ratios=[1, 2, 3])
    levels = task.FPN(task.features(torch.zeros(1, 3, 128, 192)))
    logits, _, anchors = task.RPN(levels)
    assert len(torch.cat(anchors)) == logits.shape[1] == 6138
    for index, level in enumerate(anchors):
        assert ((level[:3, 2:] - level[:3, :2] + 1) / 2**index).tolist() == [[32, 32], [23, 46], [18, 54]]
        assert ((level[3, :2] + level[3, 2:]) / 2).tolist() == [7.5 + 4 * 2**index, 7.5]


def test_decoding_undoes_encoding():
    boxes, references = torch.tensor([[[-3.0, 4, 20, 90]], [[0, 0, 31, 31]]])
    torch.testing.assert_close(decode(encode(boxes, references), references), boxes)
    assert decode(torch.zeros(1, 4), references).tolist() == [[0, 0, 32, 32]]


def random_slots():
    torch.manual_seed(0)
    return Slots(torch.randn(9, 2, 3), torch.randn(9, 2, 3, 4))


def test_emd_ignores_the_order_of_the_slots():
    slots, labels, deltas = random_slots(), torch.randint(3, (9, 2)), torch.randn(9, 2, 4)
    loss = emd_loss(slots, labels, deltas, ALL)
    torch.testing.assert_close(
        emd_loss(Slots(slots.logits.flip(1), slots.deltas.flip(1)), labels, deltas, ALL), loss
    )

    def cost(row, slot, target):
        label = labels[row, target]
        box = F.smooth_l1_loss(slots.deltas[row, slot, label], deltas[row, target], reduction="sum")
        return F.cross_entropy(slots.logits[row, slot], label) + (box if label else 0)

    cheapest = [min(cost(i, 0, 0) + cost(i, 1, 1), cost(i, 0, 1) + cost(i, 1, 0)) for i in range(9)]
    torch.testing.assert_close(loss, sum(cheapest) / 9)
    torch.testing.assert_close(emd_loss(slots, labels, deltas, torch.arange(9) < 4), sum(cheapest[:4]) / 4)


def test_emd_of_zero_logits_on_background():
    slots = Slots(torch.zeros(5, 2, 2), torch.randn(5, 2, 2, 4))
    loss = emd_loss(slots, torch.zeros(5, 2, dtype=torch.int64), torch.zeros(5, 2, 4), ALL[:5])
    assert loss.item() == pytest.approx(2 * math.log(2))


def test_flip_consistency_is_zero_only_for_mirrored_predictions():
    slots = random_slots()
    mirrored = Slots(slots.logits.flip(1), slots.deltas.flip(1) * torch.tensor([-1, 1, 1, 1]))
    assert flip_consistency(slots, mirrored, ALL).item() == pytest.approx(0, abs=1e-6)
    assert flip_consistency(slots, slots, ALL) > 0.1
    task = build(CROWDDET, variant="emd_refine", loss_weights={"flip_consistency": 1})
    terms = task.loss([task.transform(True)(scene([(10, 10, 40, 50)]))])
    assert terms["flip_consistency"] > 0 and terms["refined_emd"] > 0


def test_slots_get_the_two_best_objects_and_ignore_regions_are_never_sampled():
    people = torch.tensor([[0.0, 0, 20, 40], [4, 0, 24, 40], [60, 0, 80, 40]])
    view = View(None, people, torch.tensor([0, 1, 0]), torch.tensor([[50.0, 0, 200, 100]]), None)
    proposals = torch.tensor([[100.0, 0, 120, 40], [30, 50, 45, 90]])
    chosen, labels, _, drawn = slot_targets(proposals, ALL[:2], view, 2, 16, 0.5)
    assert dict(zip(chosen[drawn, 0].tolist(), labels[drawn].tolist(), strict=True)) == {
        0: [1, 2],
        4: [2, 1],
        60: [1, 0],
        30: [0, 0],
    }


@pytest.mark.parametrize(("proposals", "kept"), [([0, 0], [1, 0]), ([0, 1], [1])])
def test_set_nms_spares_boxes_of_one_proposal(proposals, kept):
    found = Detections(
        torch.tensor([[0.0, 0, 10, 10], [0, 0, 10, 8]]), torch.zeros(2), torch.tensor([0.8, 0.9])
    )
    assert set_nms(found, torch.tensor(proposals), 0.5).tolist() == kept


def test_set_nms_of_distinct_proposals_is_plain_nms():
    torch.manual_seed(0)
    boxes = (torch.rand(300, 2, 2) * 20 + 10).cumsum(1).flatten(1)
    found = Detections(boxes, torch.randint(3, (300,)), torch.rand(300))
    expected = batched_nms(found.boxes, found.scores, found.labels, 0.5).tolist()
    assert set_nms(found, torch.arange(300), 0.5).tolist() == expected
    assert set_nms(found, torch.arange(300), 0.5, limit=5).tolist() == expected[:5]


def overlapping_pairs():
    chance, scenes = random.Random(0), []
    for _ in range(4):
        x, y = chance.randint(2, 20), chance.randint(2, 18)
        pair = [(x, y, x + 32, y + 40), (x + 7, y, x + 39, y + 40)]
        image = Image.new("RGB", (64, 64))
        for box, colour in zip(pair, ("red", "cyan"), strict=True):
            ImageDraw.Draw(image).ellipse(box, colour)
        scenes.append(scene(pair, image.size, image=image))
    return scenes


@pytest.mark.parametrize(("variant", "recovered"), [("emd_simple", 2), ("baseline", 1)])
def test_only_two_slots_recover_both_of_an_overlapping_pair(variant, recovered):
    scenes = overlapping_pairs()
    plain = {"flip": False, "zoom": 1, "colour_jitter": 0, "first_level": 3, "anchor_size": 32, "ema": False}
    few = {"sampled_proposals": 32, "foreground_share": 0.75, "test_proposals": 2}
    task = build(CROWDDET, ["person"], variant=variant, head_width=256, pyramid_width=32, **plain, **few)
    # Slots that start alike take long to agree on who gets whom, so one starts further left.
    for slot, shift in enumerate((-1, 1) if recovered == 2 else ()):
        task.RCNN.get_submodule(f"emd_pred_delta_{slot}").bias.data[0::4] = shift
    optimizer = torch.optim.Adam(task.parameters(), 2e-3)
    schedule = torch.optim.lr_scheduler.CosineAnnealingLR(optimizer, 150)
    views = [task.transform(True)(each) for each in scenes]
    for _ in range(150):
        optimizer.zero_grad()
        sum(task.loss(views).values()).backward()
        optimizer.step(), schedule.step()
    with torch.no_grad():
        for view, found in zip(views, task.eval().predict(views), strict=True):
            assert box_iou(view.boxes[:1], view.boxes[1:]) > 0.6
            assert len(found.boxes) == recovered
            overlap, person = box_iou(view.boxes, found.boxes).max(0)
            assert len(person.unique()) == recovered and overlap.min() > 0.75
