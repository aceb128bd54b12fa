"""`zoo export --with-preprocessing`, and `predict` on such a file, against `predict` on the run."""

import json
import re
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import onnx
import onnxruntime
import pytest
import torch
from PIL import Image
from striped_images import striped, write_classes
from torch import nn
from toys import Blobs

import zoo
from zoo_classification.base import Classifier
from zoo_detection import base
from zoo_detection.data.coco import CocoSource
from zoo_segmentation.base import Segmenter

PAGE = (Path(__file__).parents[2] / "docs/export.md").read_text()
CLASSES = ["blue", "green", "red"]
QUICK = {"workers": 0, "val_every": 0, "sample_every": 0}


def convolutions(channels, *strides):
    net = nn.Sequential()
    for stride in strides:
        net.extend([nn.Conv2d(channels, 16, 3, stride, 1), nn.BatchNorm2d(16), nn.ReLU()])
        channels = 16
    return net


class Tints(Classifier):
    """Its head sees where things are, so a crop that is off by a pixel changes the scores."""

    def build(self, num_classes, in_channels):
        return convolutions(in_channels, 2).extend(
            [nn.AvgPool2d(4), nn.Flatten(), nn.Linear(256, num_classes)]
        )


class Cells(base.Detector):
    heads = {"net.12": zoo.Head("classes", trailing=4)}

    def build(self, num_classes, in_channels):
        return convolutions(in_channels, 2, 2, 2, 1).append(nn.Conv2d(16, num_classes + 4, 1))

    def decode(self, outputs):
        return base.cell_boxes(outputs, stride=8)

    def losses(self, outputs, targets):
        return base.cell_losses(outputs, targets, stride=8)


class Quarters(nn.Module):
    """Called as torchvision's detectors are. Its rows have no order, and one is the background."""

    def __init__(self, num_classes):
        super().__init__()
        self.conv = nn.Conv2d(3, 4, 1)

    def forward(self, pictures, targets=None):
        scores = self.conv(pictures[0][None]).mean((0, 2, 3)).sigmoid()
        boxes = torch.tensor([[0, 0, 9, 9], [5, 8, 30, 40], [20, 4, 44, 20], [7, 7, 33, 21.0]]) * (
            1 + scores[:, None]
        )
        found = [{"boxes": boxes, "labels": torch.tensor([1, 2, 0, 1]), "scores": scores}]
        return {"loss": scores.mean()} if self.training else found


class Patches(Segmenter):
    def build(self, num_classes, in_channels):
        return convolutions(in_channels, 2, 1).append(nn.Conv2d(16, num_classes, 1))


def photo(path, width, height, cells=9):
    coarse = np.random.default_rng(width).integers(0, 256, (cells, cells, 3), np.uint8)
    Image.fromarray(coarse).resize((width, height), Image.Resampling.BICUBIC).save(path)
    return path


def photos_of(folder, *sizes):
    return [photo(folder / f"{width}x{height}.png", width, height) for width, height in sizes]


def exported(model, run, path, **options):
    zoo.export(model, path, load=run, with_preprocessing=True, **options)
    return path


def outputs_of(file, picture):
    """As a program without zoo gets them."""
    session = onnxruntime.InferenceSession(file)
    assert [each.name for each in session.get_inputs()] == ["picture"]
    outputs = session.run(None, {"picture": np.asarray(Image.open(picture).convert("RGB"))})
    return dict(zip((each.name for each in session.get_outputs()), outputs, strict=True))


def by_place(record):
    """Boxes whose scores tie come in either order, and one box may stand under several labels."""
    if "boxes" not in record:
        return record
    assert record["scores"] == sorted(record["scores"], reverse=True)
    order = np.lexsort(([np.dot(box, (1, 7, 49, 343)) for box in record["boxes"]], record["labels"]))
    return record | {key: [record[key][at] for at in order] for key in ("boxes", "labels", "scores")}


def assert_alike(found, expected, tolerance=2e-3):
    if isinstance(expected, dict):
        assert list(found) == list(expected)
        found, expected = map(by_place, (found, expected))
        for key in expected.keys() - {"output"}:
            assert_alike(found[key], expected[key], 0.1 if key == "boxes" else tolerance)
    elif isinstance(expected, list):
        for one, other in zip(found, expected, strict=True):
            assert_alike(one, other, tolerance)
    else:
        assert found == pytest.approx(expected, abs=tolerance)


def without_torch(*arguments):
    code = "import sys; sys.modules.update(torch=None, onnx=None); from zoo.cli import main; main()"
    command = [sys.executable, "-c", code, "predict", *map(str, arguments), "--json"]
    return [json.loads(line) for line in subprocess.check_output(command).splitlines()]


@pytest.fixture(scope="module")
def stripes(tmp_path_factory):
    return write_classes(tmp_path_factory.mktemp("stripes"), CLASSES, noise=120, train=20, val=20)


@pytest.fixture(scope="module")
def classifier(stripes, tmp_path_factory):
    run = zoo.train(Tints, stripes, out=tmp_path_factory.mktemp("run"), steps=30, crop_fraction=0.85, **QUICK)
    return run.folder, exported(Tints, run.folder, run.folder / "export.onnx")


@pytest.fixture(scope="module")
def detector(tmp_path_factory):
    data = CocoSource.sample(tmp_path_factory.mktemp("shapes"))
    run = zoo.train(
        Cells, data, out=tmp_path_factory.mktemp("run"), steps=60, image_size=96, lr=0.01, **QUICK
    )
    return run.folder, exported(Cells, run.folder, run.folder / "export.onnx"), data / "images"


def write_masks(folder, mode="RGB"):
    for kind in ("images", "masks"):
        (folder / kind).mkdir(parents=True)
    for number in range(8):
        picture = Image.open(photo(path := folder / f"images/{number}.png", 64 + number, 64))
        picture.convert(mode).save(path)
        Image.fromarray(np.asarray(picture.convert("L")) // 86).save(folder / f"masks/{number}.png")
    return folder


@pytest.fixture(scope="module")
def segmenter(tmp_path_factory):
    data = write_masks(tmp_path_factory.mktemp("masks"))
    run = zoo.train(
        Patches, data, out=tmp_path_factory.mktemp("run"), steps=20, image_size=48, lr=0.01, **QUICK
    )
    return run.folder, exported(Patches, run.folder, run.folder / "export.onnx")


def test_a_classifier_s_file_gives_the_run_s_records_without_torch(classifier, stripes, tmp_path):
    (run, file), turned = classifier, Image.Exif()
    turned[0x0112] = 6
    Image.open(photo(tmp_path / "large.jpg", 1400, 900)).save(tmp_path / "large.jpg", exif=turned)
    Image.new("RGB", (50, 50), "white").save(tmp_path / "blank.png")
    inputs = [*sorted(stripes.glob("val/*/[0-3].png")), tmp_path / "large.jpg", tmp_path / "blank.png"]
    inputs += photos_of(tmp_path, (1, 1), (45, 31), (33, 70), (900, 20))
    own = zoo.load(Tints, load=run, top_k=2)
    expected = own.predict(inputs)
    assert own.facts["calibration"]["temperature"] != 1
    assert {record["unfamiliar"] for record in expected} == {True, False}
    assert_alike(without_torch(file, *inputs, "--set", "top_k=2"), expected)

    predictor = zoo.load(file)
    assert (predictor.task, predictor.model) == (None, own.model)
    assert (predictor.facts, predictor.suffixes) == (own.facts, own.suffixes)
    picture = np.asarray(striped(["red"], np.random.default_rng(0)))
    assert_alike(predictor.predict(picture)[0]["score"], own.predict(picture)[0]["score"])


def test_the_manual_s_five_lines_need_neither_zoo_nor_torch(classifier, tmp_path):
    run, file = classifier
    onnx.checker.check_model(file, full_check=True)
    shutil.copy(file, tmp_path / "flowers.onnx")
    (expected,) = zoo.predict(Tints, photo(tmp_path / "photo.jpg", 90, 61), load=run)
    script = re.search(r"```python\n(import json.*?)```", PAGE, re.DOTALL)[1]
    barred = "import sys; sys.modules.update(torch=None, zoo=None)\n"
    done = subprocess.run(
        [sys.executable, "-c", barred + script], cwd=tmp_path, capture_output=True, text=True
    )
    assert len(list(filter(None, script.splitlines()))) == 5
    assert not done.stderr
    label, score = done.stdout.split()
    assert_alike([label, float(score)], [expected["label"], expected["score"]])


@pytest.mark.parametrize(
    "options",
    [
        {"crop_mode": "border", "interpolation": "bilinear"},
        {"crop_mode": "squash", "interpolation": "nearest"},
        {"rounding": "transformers", "crop_fraction": 0.9},
        {"crop_fraction": 1.2},
    ],
)
def test_each_way_to_frame_a_picture(classifier, tmp_path, options, capfd):
    inputs = photos_of(tmp_path, (97, 61), (41, 77), (21, 15))
    file = exported(Tints, classifier[0], tmp_path / "net.onnx", **options)
    for picture, record in zip(
        inputs, zoo.predict(Tints, inputs, load=classifier[0], **options), strict=True
    ):
        expected = {each["label"]: each["score"] for each in record["top"]}
        (scores,) = outputs_of(file, picture).values()
        assert scores.tolist() == pytest.approx([expected[name] for name in CLASSES], abs=4e-3)
    assert "onnxruntime" not in capfd.readouterr().err


@pytest.mark.parametrize(
    "labels", [["a;b", "a", "b;c"], [1.5, 20.25, 7.5]], ids=["multi-label", "regression"]
)
def test_several_labels_and_numbers_from_grey_pictures(stripes, tmp_path, labels):
    rows = [f"{path},{labels[CLASSES.index(path.parent.name)]}" for path in sorted(stripes.glob("*/*/*.png"))]
    (tmp_path / "data.csv").write_text("\n".join(["file,label", *rows]))
    run = zoo.train(Tints, tmp_path / "data.csv", out=tmp_path / "run", steps=10, channels=1, **QUICK).folder
    file, inputs = exported(Tints, run, tmp_path / "net.onnx"), photos_of(tmp_path, (60, 40), (33, 50))
    for options in ({}, {"threshold": 0.01}):
        assert_alike(
            zoo.predict(file, inputs, **options), zoo.predict(Tints, inputs, load=run, **options), 0.01
        )
    (record,), (scores,) = zoo.predict(Tints, inputs[0], load=run), outputs_of(file, inputs[0]).values()
    assert scores.max() == pytest.approx(record.get("value") or record["score"], abs=0.01)


def test_labels_in_order_of_doubt_and_a_file_that_is_no_picture(classifier, stripes, cli):
    run, file = classifier
    shutil.copytree(stripes / "val/red", "new")
    Path("new/cut.png").write_bytes(Path("new/0.png").read_bytes()[:60])
    found = cli(
        "predict", file, "new", "--uncertain-first", "--format", "csv", "--out", "o", "--json", fails=True
    )
    expected = zoo.predict(Tints, "new", load=run, uncertain_first=True)
    assert "error" in found.lines[-1]
    assert_alike(*(sorted(each, key=lambda record: record["input"]) for each in (found.lines, expected)))
    assert len(Path("o/labels.csv").read_text().splitlines()) == 21


def test_a_detector_s_file_finds_the_run_s_boxes_without_torch(detector, tmp_path):
    run, file, images = detector
    inputs = [tmp_path / name for name in ("small.png", "tall.png", "large.jpg")]
    for path, source, size in zip(
        inputs, sorted(images.iterdir()), [(90, 70), (110, 140), (180, 100)], strict=False
    ):
        Image.open(source).resize(size).save(path)
    own = zoo.load(Cells, load=run)
    expected = own.predict(inputs, out=tmp_path / "own", uncertain_first=True)
    assert own.facts["calibration"]["thresholds"]
    assert any(record["boxes"] for record in expected)
    found = without_torch(file, *inputs, "--out", tmp_path / "file", "--uncertain-first")
    assert_alike(found, expected)
    for one, other in zip(found, expected, strict=True):
        drawn = [np.asarray(Image.open(record["output"]), float) for record in (one, other)]
        assert np.abs(drawn[0] - drawn[1]).mean() < 1
        outputs = {name: values.tolist() for name, values in outputs_of(file, one["input"]).items()}
        outputs["labels"] = [own.facts["classes"][label] for label in outputs["labels"]]
        assert_alike(outputs, {key: other[key] for key in ("boxes", "labels", "scores")})


def test_a_detector_s_file_takes_min_score_video_and_label_formats(detector, tmp_path):
    run, file, images = detector
    inputs = sorted(images.iterdir())[:3]
    with zoo.video.VideoWriter(tmp_path / "clip.mp4", fps=5) as writer:
        for path in inputs:
            writer.write(np.asarray(Image.open(path)))
    inputs.append(tmp_path / "clip.mp4")
    lowered = zoo.predict(file, inputs, min_score=0.05)
    assert_alike(lowered, zoo.predict(Cells, inputs, load=run, min_score=0.05))
    assert sum(len(record["boxes"]) for record in lowered) > sum(
        len(r["boxes"]) for r in zoo.predict(file, inputs)
    )
    assert zoo.predict(file, inputs[0], min_score=1)[0]["boxes"] == []
    zoo.predict(file, inputs[:3], min_score=0.05, out=tmp_path / "labels", format="coco")
    (written,) = (json.loads(path.read_text()) for path in (tmp_path / "labels").glob("*.json"))
    assert len(written["annotations"]) == sum(len(record["boxes"]) for record in lowered[:3])


def test_a_detector_that_tiles_says_that_its_file_does_not(detector, tmp_path, caplog):
    run, _, images = detector
    options = {"tile": 140, "resize": "truncate", "max_aspect": 1.2}
    done = zoo.export(Cells, tmp_path / "net.onnx", load=run, with_preprocessing=True, **options)
    assert "over 140 pixels in tiles" in done["differences"][0]
    small = min(images.iterdir())
    expected = zoo.predict(Cells, small, load=run, min_score=0.05, **options)
    assert_alike(zoo.predict(done["output"], small, min_score=0.05), expected)
    caplog.clear()
    zoo.predict(done["output"], photo(tmp_path / "large.png", 300, 200))
    assert "shrinks them whole" in caplog.text


def test_a_detector_in_torchvision_s_style(detector, tmp_path):
    options = {"image_size": 64, "min_score": 0.01, **QUICK}
    run = zoo.train(Quarters, detector[2].parent, out=tmp_path / "run", steps=1, **options).folder
    file, inputs = exported(Quarters, run, tmp_path / "net.onnx"), photos_of(tmp_path, (120, 90), (70, 99))
    expected = zoo.predict(Quarters, inputs, load=run)
    assert len(expected[0]["boxes"]) == 3
    assert_alike(zoo.predict(file, inputs), expected)


def assert_same_maps(found, expected):
    assert_alike(found, expected)
    for one, other in zip(found, expected, strict=True):
        maps = [np.asarray(Image.open(record["output"])) for record in (one, other)]
        assert (maps[0] != maps[1]).mean() < 1e-3
    assert len(np.unique(maps[1])) > 1


def test_a_segmenter_s_file_blends_the_run_s_tiles_without_torch(segmenter, tmp_path, capfd):
    run, file = segmenter
    inputs = photos_of(tmp_path, (1, 1), (30, 20), (48, 48), (49, 130), (211, 157))
    expected = zoo.predict(Patches, inputs, load=run, out=tmp_path / "own")
    assert_same_maps(without_torch(file, *inputs, "--out", tmp_path / "file"), expected)
    ((name, mask),) = outputs_of(file, inputs[-1]).items()
    assert name == "mask"
    assert "onnxruntime" not in capfd.readouterr().err
    assert (mask != np.asarray(Image.open(expected[-1]["output"]))).mean() < 1e-3


def test_a_segmenter_s_file_keeps_empty_pixels_and_refuses_deep_ones(segmenter, tmp_path):
    run, file = segmenter
    pixels = np.array(Image.open(photo(tmp_path / "clear.png", 70, 60)).convert("RGBA"))
    pixels[:20, :, 3] = 0
    Image.fromarray(pixels).save(tmp_path / "clear.png")
    inputs, wishes = [tmp_path / "clear.png", np.ones((3, 40, 40), np.uint16)], {"out": tmp_path}
    clear, deep = zoo.predict(file, inputs, **wishes)
    assert_alike(clear, zoo.predict(Patches, inputs[0], load=run, **wishes)[0], 0.01)
    assert (np.asarray(Image.open(clear["output"]))[:20] == 255).all()
    assert "takes 8 bits" in deep["error"]


def test_a_segmenter_of_grey_pictures_that_stretches_them(tmp_path):
    options = {"steps": 20, "image_size": 48, "lr": 0.01, "resize": True, **QUICK}
    run = zoo.train(Patches, write_masks(tmp_path / "data", "L"), out=tmp_path / "run", **options).folder
    file, colour = exported(Patches, run, tmp_path / "net.onnx"), photos_of(tmp_path, (30, 41), (211, 157))
    grey = [Image.open(path).convert("L") for path in colour]
    expected = zoo.predict(Patches, grey, load=run, out=tmp_path / "own", uncertain_first=True)
    assert_same_maps(zoo.predict(file, grey, out=tmp_path / "file", uncertain_first=True), expected)
    (record,) = zoo.predict(Patches, grey[1], load=run, out=tmp_path / "own")
    assert (outputs_of(file, colour[1])["mask"] != np.asarray(Image.open(record["output"]))).mean() < 1e-3


def test_a_file_that_does_not_agree_with_predict_is_not_kept(classifier, tmp_path):
    class Tints(globals()["Tints"]):
        def transform(self, training):
            prepare = super().transform(training)
            prepare._centred = lambda image: image.resize((32, 32)).rotate(90)
            return prepare

    with pytest.raises(zoo.ZooError, match=r"does not agree.* pixels, the largest difference of a score is"):
        exported(Tints, classifier[0], tmp_path / "net.onnx")
    assert not list(tmp_path.iterdir())


def test_what_a_picture_s_file_cannot_hold_is_refused(classifier, cli, tmp_path):
    from zoo_segmentation.data.source import ImageMasks

    class Blobber(zoo.Task):
        def __init__(self):
            super().__init__()
            self.conv = nn.Conv2d(3, 3, 1)

        def loss(self, batch):
            return {"classification": nn.functional.cross_entropy(self.conv(batch[0]).mean((2, 3)), batch[1])}

    (tmp_path / "scenes").mkdir()
    bands = zoo.train(Patches, ImageMasks.sample(tmp_path / "scenes"), out="bands", steps=1, **QUICK).folder
    other = zoo.train(Blobber, Blobs(8), out="other", steps=1, **QUICK).folder
    for model, run, options, message in [
        (Patches, bands, {}, "takes 4 bands.*, and a picture has three"),
        (Blobber, other, {}, "does not say how to go from one picture"),
        (Tints, classifier[0], {"interpolation": "lanczos"}, "interpolation=bicubic"),
    ]:
        with pytest.raises(zoo.ZooError, match=message):
            exported(model, run, Path("net.onnx"), **options)
    assert "writes ONNX" in cli("export", other, "--out", "net.pt2", "--with-preprocessing", fails=True).err


def test_what_such_a_file_cannot_do_is_refused(classifier, stripes, cli):
    file, picture = classifier[1], stripes / "val/red/0.png"
    assert (
        "image_size fixed inside" in cli("predict", file, picture, "--set", "image_size=64", fails=True).err
    )
    assert "on the CPU" in cli("predict", file, picture, "--device", "cuda", fails=True).err
    assert "can only predict" in cli("eval", file, fails=True).err
    assert "not --text" in cli("predict", file, "--text", "red", fails=True).err
    Path("cut.onnx").write_bytes(file.read_bytes()[:-9])
    assert "damaged" in cli("predict", "cut.onnx", picture, fails=True).err
