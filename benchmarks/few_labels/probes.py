"""What a plain script reaches: a frozen net of transformers under scikit-learn's logistic regression."""

import functools
import json
import re
from pathlib import Path
from typing import Any
from xml.etree import ElementTree

import numpy as np
from PIL import Image

Scene = tuple[Path, list[list[float]], list[str]]  # an image, its boxes' corners, and their classes

_MEAN, _STD = np.float32([0.485, 0.456, 0.406]), np.float32([0.229, 0.224, 0.225])
_PATCH = 14


@functools.cache
def _net(kind: str, name: str) -> Any:
    import transformers

    return getattr(transformers, kind).from_pretrained(name).eval().requires_grad_(False)


def _pixels(image: Image.Image, size: tuple[int, int]) -> Any:
    import torch

    values = np.asarray(image.convert("RGB").resize(size, Image.Resampling.BICUBIC), np.float32)
    return torch.from_numpy((values / 255 - _MEAN) / _STD).permute(2, 0, 1)[None]


def _tokens(image: Image.Image, size: tuple[int, int]) -> np.ndarray:
    return _net("AutoModel", "facebook/dinov2-small")(_pixels(image, size)).last_hidden_state[0].numpy()


def _fitted(features: Any, labels: Any) -> Any:
    from sklearn.linear_model import LogisticRegression
    from sklearn.pipeline import make_pipeline
    from sklearn.preprocessing import StandardScaler

    return make_pipeline(StandardScaler(), LogisticRegression(max_iter=300)).fit(features, labels)


def _described(image: Image.Image) -> np.ndarray:
    """The class token and the mean patch of the middle square, at 154 px."""
    side = min(image.size) * 0.875
    left, top = (image.width - side) / 2, (image.height - side) / 2
    tokens = _tokens(image.crop((left, top, left + side, top + side)), (154, 154))
    return np.concatenate([tokens[0], tokens[1:].mean(0)])


def _accuracy(train: Path, val: Path, describe: Any) -> float:
    def read(folder: Path) -> tuple[list[np.ndarray], list[str]]:
        files = sorted(folder.glob("*/*"))
        return list(map(describe, files)), [file.parent.name for file in files]

    return _fitted(*read(train)).score(*read(val))


def photos(train: Path, val: Path) -> float:
    return _accuracy(train, val, lambda file: _described(Image.open(file)))


def clips(train: Path, val: Path) -> float:
    """The mean of four frames."""
    import av

    def describe(file: Path) -> np.ndarray:
        with av.open(str(file)) as video:
            frames = [frame.to_image() for frame in video.decode(video=0)]
        chosen = (_tokens(frames[(2 * at + 1) * len(frames) // 8], (182, 154)) for at in range(4))
        return np.mean([np.concatenate([tokens[0], tokens[1:].mean(0)]) for tokens in chosen], 0)

    return _accuracy(train, val, describe)


def _patch_classes(mask: np.ndarray, size: tuple[int, int]) -> np.ndarray:
    grid = size[0] // _PATCH, size[1] // _PATCH
    return np.asarray(Image.fromarray(mask).resize(grid, Image.Resampling.NEAREST)).flatten()


def _pixel_classes(model: Any, patches: np.ndarray, size: tuple[int, int], shape: Any) -> np.ndarray:
    chances = model.predict_proba(patches).T.reshape(-1, size[1] // _PATCH, size[0] // _PATCH)
    maps = [
        Image.fromarray(each.astype(np.float32)).resize(shape[::-1], Image.Resampling.BILINEAR)
        for each in chances
    ]
    return model.classes_[np.argmax(maps, 0)]


def _miou(truth: np.ndarray, found: np.ndarray) -> float:
    from sklearn.metrics import jaccard_score

    return jaccard_score(truth, found, average="macro")


def street_masks(data: Path, size: tuple[int, int] = (322, 238), void: int = 11) -> float:
    def read(split: str) -> list[tuple[np.ndarray, np.ndarray]]:
        images, masks = (sorted((data / split / part).iterdir()) for part in ("images", "masks"))
        return [
            (_tokens(Image.open(image), size)[1:], np.asarray(Image.open(mask)))
            for image, mask in zip(images, masks, strict=True)
        ]

    train, val = read("train"), read("val")
    labels = np.concatenate([_patch_classes(mask, size) for _, mask in train])
    model = _fitted(np.concatenate([patches for patches, _ in train])[labels != void], labels[labels != void])
    truth = np.array([mask for _, mask in val])
    found = np.array([_pixel_classes(model, patches, size, mask.shape) for patches, mask in val])
    return _miou(truth[truth != void], found[truth != void])


def scene_mask(data: Path, split_file: Path, size: tuple[int, int] = (896, 896), region: int = 225) -> float:
    import tifffile

    scene, mask = (tifffile.imread(data / part / "sample.tif") for part in ("images", "masks"))
    low, high = np.percentile(scene, [1, 99])
    patches = _tokens(Image.fromarray(np.uint8(255 * np.clip((scene - low) / (high - low), 0, 1))), size)[1:]
    held = np.zeros(mask.shape, np.uint8)
    for name in json.loads(split_file.read_text())["sources"][0]["val"]["names"]:
        left, top = map(int, re.findall(r"\d+", name)[-2:])
        held[top : top + region, left : left + region] = 1
    seen = _patch_classes(held, size) == 0
    model = _fitted(patches[seen], _patch_classes(mask, size)[seen])
    return _miou(mask[held > 0], _pixel_classes(model, patches, size, mask.shape)[held > 0])


def read_voc(data: Path, split: str) -> list[Scene]:
    scenes = []
    for name in (data / f"ImageSets/Main/{split}.txt").read_text().split():
        objects = ElementTree.parse(data / f"Annotations/{name}.xml").findall("object")
        keys = ("xmin", "ymin", "xmax", "ymax")
        corners = [[float(each.findtext(f"bndbox/{key}", "")) for key in keys] for each in objects]
        scenes.append(
            (data / f"JPEGImages/{name}.jpg", corners, [each.findtext("name", "") for each in objects])
        )
    return scenes


def read_coco(folder: Path) -> list[Scene]:
    content, scenes = json.loads((folder / "labels.json").read_text()), []
    for image in content["images"]:
        own = [a["bbox"] for a in content["annotations"] if a["image_id"] == image["id"] and not a["iscrowd"]]
        corners = [[x, y, x + width, y + height] for x, y, width, height in own]
        scenes.append((folder / image["file_name"], corners, ["object"] * len(own)))
    return scenes


def _queries(file: Path) -> tuple[np.ndarray, Any, Any]:
    """DETR's at 384 px: their features, their boxes, and how sure each is of an object."""
    from torchvision.ops import box_convert

    image = Image.open(file)
    width, height = (round(384 * side / min(image.size)) for side in image.size)
    answer = _net("AutoModelForObjectDetection", "facebook/detr-resnet-50")(_pixels(image, (width, height)))
    corners = box_convert(answer.pred_boxes[0], "cxcywh", "xyxy") * answer.logits.new_tensor(image.size * 2)
    return answer.last_hidden_state[0].numpy(), corners, 1 - answer.logits[0].softmax(1)[:, -1]


def boxes(train: list[Scene], val: list[Scene]) -> float:
    """AP50. Each object names the query that overlaps it best and is surest; the boxes stay DETR's."""
    import torch
    from torchmetrics.detection import MeanAveragePrecision
    from torchvision.ops import box_iou

    classes = sorted({name for _, _, names in train for name in names})
    features, labels = [], []
    for file, objects, names in train:
        queries, found, sureness = _queries(file)
        own = np.full(len(queries), len(classes))
        for overlaps, name in zip(box_iou(torch.tensor(objects).view(-1, 4), found), names, strict=True):
            if overlaps.max() > 0.4:
                own[((overlaps + sureness / 2) * (overlaps > 0.4)).argmax()] = classes.index(name)
        features.append(queries)
        labels.append(own)
    model, metric = _fitted(np.concatenate(features), np.concatenate(labels)), MeanAveragePrecision()
    for file, objects, names in val:
        queries, found, _ = _queries(file)
        scores, places = torch.from_numpy(model.predict_proba(queries)[:, :-1]).max(1)
        truth = torch.tensor([classes.index(name) for name in names], dtype=torch.long)
        metric.update(
            [{"boxes": found, "scores": scores, "labels": torch.from_numpy(model.classes_)[places]}],
            [{"boxes": torch.tensor(objects).view(-1, 4), "labels": truth}],
        )
    return float(metric.compute()["map_50"])
