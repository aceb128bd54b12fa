"""The training steps of Faster R-CNN and CrowdDet: torchvision's results, with fewer waits for a GPU."""

from collections import Counter

import pytest
import torch
from host_waits import counted_waits
from tiny_detectors import build, scene
from torchvision.ops import MultiScaleRoIAlign, roi_align

from zoo_detection import CROWDDET, FASTERRCNN
from zoo_detection.pooling import Pool, as_regions, from_levels, level_of
from zoo_detection.sampling import sample
from zoo_trainer.hardware.devices import map_tensors

OBJECTS = [(10, 10, 40, 50), (50, 5, 90, 45)]


@pytest.mark.parametrize("version", [1, 2])
def test_losses_and_gradients_are_torchvisions(version):
    """With room for every anchor and proposal, chance has no say."""
    task = build(FASTERRCNN, version=version, first_level=2, sampled_proposals=1000, frozen_backbone_bn=True)
    task.rpn.fg_bg_sampler.batch_size_per_image = 10**5
    for parameter in task.rpn.head.parameters():
        torch.nn.init.normal_(parameter, std=0.05)
    views = [task.transform(False)(each) for each in (scene(OBJECTS), scene([], (70, 90)))]
    views[0].labels[1] = 1
    terms = task.loss(views)

    images, heads = task._stack(views), task.roi_heads
    heads.box_roi_pool = MultiScaleRoIAlign(task.levels, 7, 2)
    maps, targets = task._pyramid(images.tensors), [{"boxes": v.boxes, "labels": v.labels + 1} for v in views]
    proposals, first = task.rpn(images, maps, targets)
    wanted = first | heads(maps, proposals, images.image_sizes, targets)[1]
    torch.testing.assert_close(list(terms.values()), list(wanted.values()))
    trained = [parameter for parameter in task.parameters() if parameter.requires_grad]
    gradients = (torch.autograd.grad(sum(each.values()), trained) for each in (terms, wanted))
    torch.testing.assert_close(*gradients, atol=1e-4, rtol=1e-3)


def pyramid_and_boxes():
    torch.manual_seed(0)
    levels = [torch.randn(2, 3, 640 // 2**level, 768 // 2**level) for level in range(2, 6)]
    corners, sides = torch.rand(2, 60, 2) * 700 - 50, 2 ** (torch.rand(2, 60, 1) * 11 - 1)
    return levels, list(torch.cat([corners, corners + sides * (torch.rand(2, 60, 2) + 0.5)], 2))


def test_pooling_is_torchvisions_on_any_device_and_beyond_the_edges():
    levels, boxes = pyramid_and_boxes()
    maps, regions = dict(zip("abcd", levels, strict=True)), as_regions(boxes)
    wanted = MultiScaleRoIAlign(list(maps), 7, 2)(maps, boxes, [(640, 768)] * 2)
    torch.testing.assert_close(Pool(list(maps), 2)(maps, boxes), wanted, atol=2e-4, rtol=0)
    as_on_a_gpu = from_levels(levels, regions, level_of(regions[:, 1:], 2), sampling_ratio=2)
    torch.testing.assert_close(as_on_a_gpu, wanted)
    assert Pool(list(maps), 2)(maps, [each[:0] for each in boxes]).shape == (0, 3, 7, 7)


def test_a_region_gets_nothing_from_the_other_levels():
    levels, boxes = pyramid_and_boxes()
    regions = as_regions(boxes)
    wanted = level_of(regions[:, 1:], 2)
    pooled = from_levels(levels, regions, wanted, aligned=True)
    for index, level in enumerate(levels):
        own = roi_align(level, regions[wanted == index], 7, 2.0 ** -(index + 2), aligned=True)
        assert len(own) and torch.equal(pooled[wanted == index], own)


@pytest.mark.parametrize(
    ("objects", "others", "wanted"), [(20, 20, (4, 12)), (2, 20, (2, 14)), (20, 3, (4, 3)), (0, 0, (0, 0))]
)
def test_a_sample_has_its_shares_and_favours_nobody(objects, others, wanted):
    torch.manual_seed(0)
    places = torch.arange(50).expand(2000, -1)
    foreground, background = places < objects, places >= 50 - others
    chosen, drawn = sample(foreground, background, 16, 0.25)
    taken = torch.zeros_like(foreground).scatter(1, chosen, drawn)
    assert (taken.sum(1) == sum(wanted)).all()
    for kind, count in zip((foreground, background), wanted, strict=True):
        assert ((taken & kind).sum(1) == count).all()
        assert ((taken.float().mean(0)[kind[0]] - count / kind[0].sum()).abs() < 0.06).all()


@pytest.mark.parametrize(
    ("record", "options"),
    [(FASTERRCNN, {}), (CROWDDET, {"variant": "emd_refine", "loss_weights": {"flip_consistency": 1}})],
    ids=["fasterrcnn", "crowddet"],
)
def test_a_step_waits_only_for_each_images_suppression(record, options):
    task = build(record, **options).to("meta")
    scenes = scene(OBJECTS), scene([]), scene([(0, 0, 50, 50)], ignored=True)
    scenes[0].truth.unlabelled = (1,)
    batch = map_tensors(list(map(task.transform(True), scenes)), lambda tensor: tensor.to("meta"))
    if record is FASTERRCNN:  # the first step alone does this
        task.rpn.anchor_generator.set_cell_anchors(torch.float32, torch.device("meta"))
    with counted_waits() as waits:
        for update in task.step(batch):
            sum(update.terms.values()).backward()
    assert Counter(waits) == {"nms": len(batch)}
