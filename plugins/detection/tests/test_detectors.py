import random

import numpy as np
import pytest
import torch
from host_waits import NoHostWaits
from PIL import Image
from tiny_detectors import build, scene
from torchvision.models.detection._utils import Matcher
from torchvision.ops import box_iou

from zoo import ZooError
from zoo_detection import CROWDDET, FASTERRCNN, RETINANET
from zoo_detection.options import DetectorOptions
from zoo_detection.sizing import settle_sizes

every_model = pytest.mark.parametrize("record", [FASTERRCNN, RETINANET, CROWDDET], ids=lambda r: r.name)


@every_model
@pytest.mark.parametrize("regions", [[], [(0, 0, 96, 64)]], ids=["empty", "all ignored"])
def test_a_batch_without_objects_has_a_finite_loss(record, regions):
    task = build(record)
    loss = sum(task.loss([task.transform(True)(scene(regions, ignored=True))] * 2).values())
    loss.backward()
    assert loss.isfinite() and (loss > 0 or regions)
    assert all(p.grad.isfinite().all() for p in task.parameters() if p.grad is not None)


@pytest.mark.parametrize(("version", "kind"), [(1, "l1"), (2, "giou")])
def test_retinanet_loss_is_torchvisions_but_an_empty_image_does_not_swamp_it(version, kind):
    task = build(RETINANET, version=version, frozen_backbone_bn=True)
    view, empty = (task.transform(False)(scene(boxes)) for boxes in ([(10, 10, 40, 50), (50, 5, 90, 45)], []))
    view.labels[1] = 1
    images = task._stack([view])
    maps = task._pyramid(images.tensors)
    anchors = task.anchors(images, maps)
    task.head.regression_head._loss_type = kind
    matches = [Matcher(0.5, 0.4, allow_low_quality_matches=True)(box_iou(view.boxes, anchors[0]))]
    expected = task.head.compute_loss([vars(view)], task.head(maps), anchors, matches)
    torch.testing.assert_close(list(task.loss([view]).values()), list(expected.values()))
    torch.testing.assert_close(task.loss([view, empty])["box"], expected["bbox_regression"])


def test_boxes_that_resizing_flattens_are_dropped_counted_and_named(caplog):
    task = build(FASTERRCNN, zoom=1)
    view = task.transform(True)(scene([(100, 100, 500, 500), (100, 300, 500, 302)], (960, 640)))
    (update,) = task.step([view])
    assert (len(view.boxes), update.log["dropped_boxes"]) == (1, 1)
    assert "photo.jpg: dropped 1" in caplog.text


def test_augmentation_keeps_boxes_on_their_objects(tmp_path):
    image = Image.new("RGB", (1001, 701))
    image.paste("white", (100, 80, 450, 300))
    image.save(tmp_path / "large.jpg")  # decoded at a fraction of its size
    prepare = build(FASTERRCNN, zoom=2, vertical_flip=True, colour_jitter=0).transform(True)
    outcomes = set()
    for seed in range(40):
        random.seed(seed)
        view = prepare(scene([(100, 80, 450, 300)], image.size, image=tmp_path / "large.jpg"))
        white = Image.fromarray((view.image[0] > 127).numpy()).getbbox()
        assert torch.cat([view.boxes, view.ignored]).flatten().tolist() == pytest.approx(white, abs=1)
        outcomes.add((len(view.boxes), len(view.ignored)))
    assert outcomes == {(1, 0), (0, 1)}


@every_model
def test_detections_do_not_depend_on_the_rest_of_the_batch(record):
    task = build(record).eval()
    views = [task.transform(False)(scene([], size)) for size in ((300, 200), (50, 400), (1, 1))]
    with torch.no_grad():
        for view, found in zip(views, task.evaluate(views), strict=True):
            torch.testing.assert_close(found.scores, task.evaluate([view])[0].scores, atol=1e-3, rtol=0)
            assert len(found.boxes) and found.boxes.min() >= 0
            assert (found.boxes[:, 2:].numpy() <= view.truth.size).all()


@every_model
def test_boxes_stay_float32_under_autocast(record):
    task = build(record)
    views = [task.transform(False)(scene([(10, 10, 40, 50)]))]
    with torch.autocast("cpu", torch.bfloat16):
        terms = task.loss(views)
        with torch.no_grad():
            (found,) = task.eval().evaluate(views)
    assert all(term.isfinite() and term.dtype == torch.float32 for term in terms.values())
    assert found.boxes.dtype == found.scores.dtype == torch.float32


def test_sizes_follow_the_data(caplog):
    def settled(**facts):
        values = settle_sizes(DetectorOptions(), {"image_side": 1080, **facts})
        return values["image_size"], values["first_level"], values["anchor_size"]

    assert settled(small_object=0.5) == (192, 3, 64)
    assert settled(small_object=0.1) == (320, 3, 32)
    assert settled(small_object=0.01) == (800, 2, 8)
    assert not caplog.text
    assert settled(small_object=0.005)[0] == 800 and "--set image_size=3200" in caplog.text
    mixed = settle_sizes(DetectorOptions(), {"small_object": 0.04, "large_object": 0.8})
    assert mixed["anchor_size"] * mixed["anchor_growth"] ** 3 == pytest.approx(
        0.56 * mixed["image_size"], 0.02
    )
    ratios = settle_sizes(DetectorOptions(), {"box_ratios": [1.5, 2.5, 4]})["anchor_ratios"]
    assert np.allclose(ratios, [1.5, 2.5, 4], atol=0.1)


@pytest.mark.parametrize("backbone", ["test_convnext", "test_efficientnet"])
def test_other_backbones_take_their_classifiers_weights(backbone):
    import timm

    task = build(RETINANET, backbone=backbone, frozen_stages=2, frozen_backbone_bn=True)
    tensors = task.adapt_weights(timm.create_model(backbone).state_dict(), "backbone")
    task.backbone.load_state_dict({k: v for k, v in tensors.items() if "num_batches_tracked" not in k})
    trained = [parameter.requires_grad for parameter in task.backbone.parameters()]
    assert trained == sorted(trained) and set(trained) == {False, True}
    assert task.loss([task.transform(True)(scene([(10, 10, 40, 50)]))])["box"] > 0


@pytest.mark.parametrize(
    ("backbone", "message"), [("resnet1", "Did you mean"), ("mixer_s32_224", "no feature pyramid")]
)
def test_unfit_backbones_are_refused(backbone, message):
    with pytest.raises(ZooError, match=message):
        build(FASTERRCNN, backbone=backbone)


@pytest.mark.parametrize("version", [1, 2])
def test_retinanets_step_never_makes_the_host_wait(version):
    task = build(RETINANET, version=version)
    scenes = scene([(10, 10, 40, 50)]), scene([]), scene([(0, 0, 50, 50)], ignored=True)
    batch = list(map(task.transform(True), scenes))
    with NoHostWaits():
        sum(task.loss(batch).values()).backward()
