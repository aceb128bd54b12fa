import json
import shutil
from fractions import Fraction

import numpy as np
import pytest
import torch
from box_exports import export
from PIL import Image
from pycocotools.coco import COCO
from pycocotools.cocoeval import COCOeval
from striped_images import write_classes
from torchvision.ops import box_iou

import zoo
from zoo.video import Video, VideoWriter
from zoo_detection import FASTERRCNN
from zoo_detection.data.coco import CocoSource
from zoo_detection.scenes import Scene

TINY = FASTERRCNN.check | {"ema": False, "zoom": 1, "val_every": 0, "sample_every": 0}


@pytest.fixture(scope="module")
def shapes(tmp_path_factory):
    """COCO data with the category ids 0 and 70, an empty image and a crowd."""
    folder = CocoSource.sample(tmp_path_factory.mktemp("shapes"))
    content = json.loads((folder / "annotations.json").read_text())
    ids = {1: 70, 2: 0}
    for category in content["categories"]:
        category["id"] = ids[category["id"]]
    for entry in content["annotations"]:
        area = entry["bbox"][2] * entry["bbox"][3]
        entry.update(category_id=ids[entry["category_id"]], area=area, iscrowd=int(entry["id"] == 9))
    Image.new("RGB", (70, 90)).save(folder / "images/night.png")
    content["images"].append({"id": 0, "file_name": "night.png"})
    (folder / "annotations.json").write_text(json.dumps(content | {"info": {}}))
    return folder


@pytest.fixture(scope="module")
def run(shapes, tmp_path_factory):
    return zoo.train("fasterrcnn", shapes, out=tmp_path_factory.mktemp("run"), steps=120, **TINY)


def truth_of_first(shapes):
    content = json.loads((shapes / "annotations.json").read_text())
    own = [entry for entry in content["annotations"] if entry["image_id"] == 1]
    corners = [(x, y, x + width, y + height) for x, y, width, height in (entry["bbox"] for entry in own)]
    return torch.tensor(corners), [{70: "disc", 0: "square"}[entry["category_id"]] for entry in own]


def assert_finds(record, boxes, labels):
    overlap, index = box_iou(boxes, torch.tensor(record["boxes"])).max(1)
    assert overlap.min() > 0.6 and [record["labels"][i] for i in index] == labels


def pycocotools_ap(annotations, results):
    truth = COCO(str(annotations))
    oracle = COCOeval(truth, truth.loadRes(str(results)), "bbox")
    oracle.evaluate(), oracle.accumulate(), oracle.summarize()
    return pytest.approx(oracle.stats[:3].tolist(), abs=1e-6)


def test_training_learns_and_draws_samples(run):
    assert run.metrics["ap50"] > 0.8
    assert list(run.folder.glob("samples/*/boxes-0.png"))


@pytest.mark.parametrize("devices", [1, 2])
def test_eval_equals_pycocotools_on_the_results_that_it_writes(cli, run, shapes, tmp_path, devices):
    scores = cli(
        "eval", run.folder, "--split", "all", "--devices", devices, "--out", "results", "--json"
    ).json
    assert scores["samples"] == 25
    ours = [scores["metrics"][name] for name in ("ap", "ap50", "ap75")]
    assert ours == pycocotools_ap(shapes / "annotations.json", tmp_path / "results/detections.json")
    assert ours[1] > 0.8


def test_predictions_are_in_the_pixels_of_the_upright_original(cli, run, shapes, tmp_path):
    (tmp_path / "photos").mkdir()
    image = (
        Image.open(shapes / "images/shapes-00.png").resize((640, 480)).transpose(Image.Transpose.ROTATE_90)
    )
    exif = image.getexif()
    exif[0x0112] = 6
    image.save(tmp_path / "photos/turned.jpg", exif=exif)
    (tmp_path / "photos/broken.jpg").write_text("no image")
    broken, record = cli("predict", run.folder, "photos", "--out", "drawn", "--json", fails=True).lines
    boxes, labels = truth_of_first(shapes)
    assert_finds(record, boxes * 5, labels)
    assert Image.open(record["output"]).size == (640, 480) and "broken.jpg" in broken["error"]

    assert (
        cli("predict", run.folder, "photos/turned.jpg", "--set", "min_score=1", "--json").json["boxes"] == []
    )


def test_a_trained_run_takes_a_larger_input(run):
    view = zoo.load(run.folder, image_size=300).task.transform(False)(Scene(Image.new("RGB", (80, 60))))
    assert view.size == (400, 300)


def test_video_with_a_stride_a_start_and_narrow_pixels(cli, run, shapes, tmp_path):
    squeezed = np.asarray(Image.open(shapes / "images/shapes-00.png").resize((64, 96)))
    with VideoWriter(tmp_path / "clip.mp4", fps=10, pixel_aspect=Fraction(2), crf=5) as writer:
        for _ in range(20):
            writer.write(squeezed)
    settings = ("--set", "frame_stride=3", "--set", "start_time=0.5")
    records = cli("predict", run.folder, "clip.mp4", *settings, "--out", "drawn", "--json").lines
    assert [(record["frame"], record["time"]) for record in records] == [(n, n / 10) for n in range(5, 20, 3)]
    boxes, labels = truth_of_first(shapes)
    assert_finds(records[-1], boxes / torch.tensor([2, 1, 2, 1]), labels)
    drawn = Video(records[0]["output"])
    assert (len(drawn), drawn.duration, drawn.pixel_aspect) == (5, pytest.approx(1.5), 2)
    assert np.abs(drawn.read([0])[0].astype(int) - squeezed).max() > 100


def test_a_zip_and_a_folder_join_by_class_name(shapes, tmp_path):
    other = export("yolo", tmp_path / "other", {"a": [("cat", 10, 5, 40, 35), ("square", 30, 20, 80, 60)]})
    archive = shutil.make_archive(tmp_path / "other", "zip", other)
    run = zoo.train("fasterrcnn", [shapes, archive], out=tmp_path / "run", steps=1, **TINY)
    assert zoo.load(run.folder).task.classes == ["cat", "disc", "square"]
    scores = zoo.evaluate(run.folder, other, split="all")
    assert set(scores["details"]["ap_per_class"]) == {"cat", "square"}


def test_the_backbone_comes_from_a_classifier_run(cli, shapes, tmp_path):
    write_classes(tmp_path / "stripes", ["red", "blue"], train=4, val=1)
    cli(
        "train",
        "timm/test_resnet",
        "--data",
        "stripes",
        "--steps",
        1,
        "--batch-size",
        4,
        "--out",
        "classifier",
    )
    arguments = ("--recipe", "quick", "--steps", 1, "--set", "image_size=64", "--out", "detector")
    cli("train", "fasterrcnn", "--data", shapes, "--load", "backbone=classifier", *arguments)
    source, backbone = zoo.load("classifier").task.net, zoo.load("detector").task.backbone
    assert zoo.load("detector").task.options.mean == tuple(zoo.load("classifier").task.options.mean)
    assert torch.equal(backbone.bn1.running_mean, source.bn1.running_mean)
    assert torch.equal(backbone.conv1[0].weight, source.conv1[0].weight)
