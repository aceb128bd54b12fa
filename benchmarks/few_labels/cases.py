"""Each case lays out its data as a user would have it, and names the command's flags and the probe."""

import json
import random
import shutil
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from pathlib import Path

from benchmarks.few_labels import probes


@dataclass
class Case:
    data: Path
    limit: str
    score: str
    probe: Callable[[], float]
    flags: Sequence[object] = ()
    scored_on: Sequence[object] = ()  # the flags of `zoo eval`; with none, the run's own validation counts
    earlier: Path | None = None  # the data of a run that this one starts from


def _copy(files: Iterable[Path], folder: Path) -> Path:
    folder.mkdir(parents=True, exist_ok=True)
    for file in files:
        shutil.copy(file, folder)
    return folder


def flowers(samples: Path, folder: Path, draw: int) -> Case:
    data = samples / "flowers"
    return Case(data, "3m", "top1", lambda: probes.photos(data / "train", data / "val"))


def _ten_photos(samples: Path, folder: Path, draw: int) -> list[Path]:
    generator = random.Random(draw)
    classes = sorted((samples / "flowers/train").iterdir())
    return [_copy(generator.sample(sorted(each.iterdir()), 10), folder / each.name) for each in classes]


def ten_photos(samples: Path, folder: Path, draw: int) -> Case:
    _ten_photos(samples, folder, draw)
    val = samples / "flowers/val"
    return Case(folder, "1m", "top1", lambda: probes.photos(folder, val), scored_on=["--data", val])


def added_class(samples: Path, folder: Path, draw: int) -> Case:
    """The photos of `ten_photos`. The probe learns all five classes together."""
    *old, new = _ten_photos(samples, folder / "all", draw)
    for each in old:
        _copy(each.iterdir(), folder / "old" / each.name)
    val, flags = samples / "flowers/val", ["--set", "keep_classes=true"]
    return Case(
        new, "1m", "top1", lambda: probes.photos(folder / "all", val), flags, ["--data", val], folder / "old"
    )


def bccd(samples: Path, folder: Path, draw: int) -> Case:
    data = samples / "bccd"
    return Case(
        data,
        "10m",
        "ap50",
        lambda: probes.boxes(probes.read_voc(data, "train"), probes.read_voc(data, "test")),
        scored_on=["--split", "test"],
    )


def people(samples: Path, folder: Path, draw: int) -> Case:
    """COCO's people under a name that DETR lacks: ten photos to learn from, and all others to score on."""
    parts = {
        split: samples / f"coco_tiny/annotations/instances_{split}2017.json" for split in ("train", "val")
    }
    files = {split: json.loads(file.read_text()) for split, file in parts.items()}
    images = [each for file in files.values() for each in file["images"]]
    boxes = [each for file in files.values() for each in file["annotations"] if each["category_id"] == 1]
    peopled = sorted({each["image_id"] for each in boxes})
    chosen = (peopled * 2)[2 * draw % len(peopled) :][:10]  # six draws hold out each of the twelve once
    for name in ("few", "others"):
        own = {each["id"]: each for each in images if (each["id"] in chosen) == (name == "few")}
        names = {each["file_name"] for each in own.values()}
        _copy((each for each in samples.glob("coco_tiny/*/*.jpg") if each.name in names), folder / name)
        annotations = [each | {"segmentation": []} for each in boxes if each["image_id"] in own]
        categories = [{"id": 1, "name": "visitor"}]
        content = {"images": list(own.values()), "annotations": annotations, "categories": categories}
        (folder / name / "labels.json").write_text(json.dumps(content))
    return Case(
        folder / "few",
        "3m",
        "ap50",
        lambda: probes.boxes(probes.read_coco(folder / "few"), probes.read_coco(folder / "others")),
        scored_on=["--data", folder / "others"],
    )


def camvid(samples: Path, folder: Path, draw: int) -> Case:
    data = samples / "camvid"
    return Case(data, "10m", "miou", lambda: probes.street_masks(data), ["--set", "ignore=[11]"])


def buildings(samples: Path, folder: Path, draw: int) -> Case:
    """The probe is scored on the regions that the run held out, so it needs the run."""
    data, split = samples / "satellite/buildings", folder.with_name("run") / "split.json"
    return Case(data / "footprints.geojson", "10m", "miou", lambda: probes.scene_mask(data, split))


def actions(samples: Path, folder: Path, draw: int) -> Case:
    data = samples / "actions"
    return Case(data, "10m", "top1", lambda: probes.clips(data / "train", data / "val"))


CASES = {
    case.__name__.replace("_", "-"): case
    for case in (flowers, ten_photos, added_class, bccd, people, camvid, buildings, actions)
}
