"""These nets are fine-tuned, resumed and exported as any other."""

import json
import shutil
from pathlib import Path

import pytest
import torch
from hub_folders import save_family, smooth_photo
from safetensors.torch import load_file
from toys import StopAt

import zoo
from zoo.catalog import discovery

SOURCES = {
    "detector": "coco",
    "segmenter": "image-masks",
    "video": "video-folders",
    "classifier": "image-folders",
}
SHORT = {"steps": 3, "batch_size": 2, "workers": 0, "val_samples": 2, "head_fit": False, "ema": True}


def sample_of(task):
    Path("data").mkdir()
    return discovery.import_target(discovery.find_data(SOURCES[task])).sample(Path("data").absolute())


@pytest.fixture(autouse=True)
def _empty_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.mark.parametrize(
    ("family", "task"),
    [
        *((family, "detector") for family in ("rt-detr", "d-fine", "yolos")),  # the kit has DETR
        *((family, "segmenter") for family in ("upernet", "mask2former")),
        ("timesformer", "video"),
    ],
)
def test_a_fine_tuning_resumes_exactly_with_its_source_gone(family, task, monkeypatch):
    save_family(family, "net", names=["kite", "square", "left", "other"])
    data = sample_of(task)
    whole = zoo.finetune("net", data, out="whole", **SHORT)
    with pytest.raises(zoo.Interrupted):
        zoo.finetune(load="net", data=data, out="stopped", trackers=[StopAt(1)], **SHORT)
    shutil.rmtree("net")
    monkeypatch.setattr("socket.socket.connect", lambda *_: pytest.fail("used the network"))
    resumed = zoo.resume("stopped")
    assert whole.summary["model"] == f"transformers-{task}" and resumed.metrics == whole.metrics
    ends = [load_file(run.folder / "last.safetensors") for run in (whole, resumed)]
    assert all(torch.equal(tensor, ends[1][name]) for name, tensor in ends[0].items())


@pytest.mark.parametrize(
    ("family", "head", "rows"),
    [
        ("detr", "class_labels_classifier", {1: 0, 2: 3}),  # and "no object", which is last
        ("d-fine", "model.enc_score_head", {1: 0}),
        ("rt-detr", "model.denoising_class_embed", {1: 0, 2: 3}),
    ],
)
def test_a_head_keeps_the_rows_of_known_classes(family, head, rows):
    net, _ = save_family(family, "net", names=["square", "kite", "ring"])
    run = zoo.finetune("net", sample_of("detector"), out="run", **SHORT | {"steps": 1, "freeze": [head]})
    task = zoo.load(run).task
    assert task.classes == ["disc", "square"]
    for new, old in rows.items():
        assert torch.equal(task.net.get_submodule(head).weight[new], net.get_submodule(head).weight[old])


def test_padding_changes_no_detector_s_loss():
    """Boxes are shares of their own image, whatever else is in the batch."""
    save_family("detr", "net")
    task = zoo.load("net").task
    target = {"boxes": torch.tensor([[8.0, 16, 24, 48]]), "labels": torch.tensor([1])}
    given = []
    task.net.register_forward_pre_hook(lambda _, __, named: given.append(named), with_kwargs=True)
    task.call_net(torch.zeros(1, 3, 96, 128), sizes=torch.tensor([[64, 32]]), targets=[target])
    assert given[0]["labels"][0]["boxes"].tolist() == [[0.5, 0.5, 0.5, 0.5]]
    assert given[0]["pixel_mask"].sum() == given[0]["pixel_mask"][0, :64, :32].sum() == 64 * 32


def test_a_backbone_without_a_head_is_fine_tuned_but_does_not_predict(cli):
    save_family("swin", "net", kind="SwinModel")
    data = sample_of("classifier")
    assert "zoo finetune" in cli("predict", "net", data, fails=True).err
    cli("finetune", "net", "--data", data, "--head-only", "--out", "run")
    summary = json.loads(Path("run/summary.json").read_text())
    assert summary["metrics"]["top1"] > 0.8 and summary["loads"][0]["share"] > 0.95


def test_a_classifier_s_backbone_starts_a_segmenter_of_other_bands():
    save_family("segformer", "net", kind="SegformerForImageClassification")
    run = zoo.finetune("transformers-segmenter", sample_of("segmenter"), load="net", out="run", **SHORT)
    (load,) = run.summary["loads"]
    assert list(load["reset"]) == ["net.decode_head.classifier"] and not load["missing"]


def test_an_onnx_export_predicts_as_its_net():
    """Tracing is slow, so the other families are in benchmarks/transformers_exports.py."""
    save_family("detr", "net", decoder_layers=1)
    zoo.export("net", "net.onnx")
    photo = smooth_photo(Path("photo.png"))
    ((wanted,), (found,)) = (zoo.predict(name, photo, min_score=0.0) for name in ("net", "net.onnx"))
    assert wanted["scores"] and found["scores"] == pytest.approx(wanted["scores"], abs=1e-3)


@pytest.mark.hub
def test_three_photos_teach_detr_a_new_name_for_what_it_finds(real_data):
    files = [json.loads(file.read_text()) for file in sorted(real_data.glob("coco_tiny/annotations/inst*"))]
    boxes = (each for file in files for each in file["annotations"])
    people = [each | {"segmentation": []} for each in boxes if each["category_id"] == 1]
    small = {each["image_id"] for each in people if each["area"] < 2000}
    large = sorted({each["image_id"] for each in people} - small)
    for split, chosen in (("train", large[:3]), ("val", large[3:])):
        Path("data", split).mkdir(parents=True)
        images = [each for file in files for each in file["images"] if each["id"] in chosen]
        for each in images:
            shutil.copy(next(real_data.glob(f"coco_tiny/*/{each['file_name']}")), Path("data", split))
        own = {"images": images, "annotations": [each for each in people if each["image_id"] in chosen]}
        Path("data", split, "labels.json").write_text(
            json.dumps(own | {"categories": [{"id": 1, "name": "visitor"}]})
        )
    run = zoo.finetune(load="facebook/detr-resnet-50", data="data", head_only=True, image_size=320)
    assert run.summary["step"] == 0 and run.metrics["ap50"] > 0.75
