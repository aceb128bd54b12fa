"""A folder or a hub name predicts what the transformers library predicts with it."""

import json
import shutil
from pathlib import Path

import numpy as np
import pytest
import torch
import transformers
from hub_folders import NAMES, save_family, smooth_photo
from PIL import Image

import zoo


@pytest.fixture
def photo(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    return smooth_photo(tmp_path / "photo.png")


def scores_of(record):
    return {each["label"]: each["score"] for each in record["top"]}


@pytest.mark.parametrize("family", ["swin", "convnext", "mobilevit"])
def test_a_classifier_gives_the_pipeline_s_scores(family, photo):
    net, processor = save_family(family, "net")
    wanted = transformers.pipeline("image-classification", net, image_processor=processor)(str(photo))
    predictor = zoo.load("net")
    assert predictor.model == "transformers-classifier"
    assert scores_of(predictor.predict(photo)[0]) == pytest.approx(scores_of({"top": wanted}), abs=1e-4)


def test_one_logit_gets_a_sigmoid(photo):
    net, processor = save_family("swin", "net", names=["blurred"])
    logit = net(**processor(Image.open(photo), return_tensors="pt")).logits
    assert zoo.predict("net", photo)[0]["score"] == pytest.approx(logit.sigmoid().item(), abs=0.005)


def assert_same_boxes(record, net, processor, photo, floor, pixels):
    image = Image.open(photo)
    with torch.no_grad():
        outputs = net(**processor(image, return_tensors="pt"))
    (wanted,) = processor.post_process_object_detection(outputs, floor, [image.size[::-1]])
    boxes = wanted["boxes"].clamp(min=0).minimum(torch.tensor(image.size * 2))
    best = wanted["scores"].argsort(descending=True)[:5]
    assert len(best) and len(record["boxes"]) >= len(best)
    for box, label, score in zip(boxes[best], wanted["labels"][best], wanted["scores"][best], strict=True):
        assert any(
            (name, found, corners)
            == (
                net.config.id2label[int(label)],
                pytest.approx(float(score), abs=0.01),
                pytest.approx(box.tolist(), abs=pixels),
            )
            for name, found, corners in zip(record["labels"], record["scores"], record["boxes"], strict=True)
        )
    return wanted


@pytest.mark.parametrize("family", ["detr", "deformable-detr", "rt-detr", "d-fine", "yolos"])
def test_a_detector_finds_the_library_s_boxes(family, photo):
    net, processor = save_family(family, "net")
    smooth_photo(photo, *((64, 64) if "rt" in family or "fine" in family else (96, 64)))  # no filter runs
    assert_same_boxes(zoo.predict("net", photo, min_score=0.0)[0], net, processor, photo, 0.0, pixels=0.05)


def test_a_stretched_image_s_boxes_are_in_the_photo_s_pixels(photo):
    net, processor = save_family("rt-detr", "net")
    Image.open(smooth_photo(photo, 64, 64)).resize((192, 64), Image.Resampling.NEAREST).save(photo)
    assert_same_boxes(zoo.predict("net", photo, min_score=0.0)[0], net, processor, photo, 0.0, pixels=1)


@pytest.mark.parametrize("family", ["segformer", "upernet", "mask2former"])
def test_a_segmenter_draws_the_library_s_map(family, photo):
    net, processor = save_family(family, "net")
    with torch.no_grad():
        outputs = net(**processor(Image.open(photo), return_tensors="pt"))
    (wanted,) = processor.post_process_semantic_segmentation(outputs, target_sizes=[(80, 120)])
    (record,) = zoo.predict("net", photo, out="maps")
    assert list(record["shares"]) == NAMES and len(wanted.unique()) > 1
    assert (
        np.asarray(Image.open(record["output"])) == wanted.numpy()
    ).mean() > 0.95  # borders are enlarged in other steps


@pytest.mark.parametrize("family", ["videomae", "timesformer", "vivit"])
def test_a_video_classifier_gives_the_library_s_scores(family, photo):
    net, processor = save_family(family, "net")
    frames = np.random.default_rng(0).integers(0, 256, (4, 32, 48, 3), np.uint8)
    wanted = net(**processor(list(frames), return_tensors="pt")).logits.softmax(1)[0].tolist()
    assert scores_of(zoo.predict("net", [frames])[0]) == pytest.approx(
        dict(zip(NAMES, wanted, strict=True)), abs=1e-4
    )


def change_config(folder, file="config.json", **changes):
    path = Path(folder, file)
    path.write_text(json.dumps(json.loads(path.read_text()) | changes))


def test_a_repository_s_own_code_is_never_run(cli, photo):
    save_family("swin", "net")
    Path("net/own.py").write_text("open('mark', 'w')")
    classes = ("AutoConfig", "AutoModelForImageClassification", "AutoImageProcessor")
    code = {"auto_map": dict.fromkeys(classes, "own.Net")}
    change_config("net", "preprocessor_config.json", **code)
    change_config("net", **code, attn_implementation="someone/kernel", _attn_implementation="someone/kernel")
    assert cli("predict", "net", photo, "--json").json["label"] in NAMES
    for changes in ({"architectures": ["OwnForImageClassification"]}, {"model_type": "own"}):
        change_config("net", **changes)
        for command in (["net"], ["transformers-classifier", "--load", "net"]):
            assert "own code" in cli("predict", *command, photo, fails=True).err
    assert not Path("mark").exists()


def test_files_that_cannot_be_used_say_why(cli, photo):
    save_family("detr", "net")
    assert (
        "cannot be a 'detr' net"
        in cli("predict", "transformers-video", "--load", "net", photo, fails=True).err
    )
    shutil.copy("net/model.safetensors", "bare.safetensors")
    bare = cli("predict", "transformers-detector", "--load", "bare.safetensors", photo, fails=True)
    assert "no config.json" in bare.err
    change_config("net", encoder_ffn_dim=48)
    assert "does not fit" in cli("predict", "net", photo, fails=True).err
    change_config("net", d_model="wide")
    assert "transformers cannot read net" in cli("predict", "net", photo, fails=True).err


@pytest.mark.hub
def test_published_detr_finds_the_library_s_boxes(real_data):
    name, photo = "facebook/detr-resnet-50", real_data / "coco_tiny/val2017/000000006818.jpg"
    net = transformers.AutoModelForObjectDetection.from_pretrained(name)
    processor = transformers.AutoImageProcessor.from_pretrained(name)
    (record,) = zoo.predict(name, photo)
    assert len(assert_same_boxes(record, net, processor, photo, 0.5, pixels=1)["boxes"]) == len(
        record["boxes"]
    )
