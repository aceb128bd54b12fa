"""Detections as the files that other tools score."""

import json
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path

import numpy as np

from zoo_detection.metrics.evidence import Result


def xywh(boxes: np.ndarray) -> list[list[float]]:
    return np.concatenate([boxes[:, :2], boxes[:, 2:] - boxes[:, :2]], 1).tolist()


def write_coco_results(path: Path, results: Iterable[Result], classes: Sequence[str]) -> None:
    """The list that pycocotools' `loadRes` takes, with the data's own image and category ids."""
    entries = []
    for result in results:
        ids = _category_ids(result.truth.category_ids, classes)
        entries += [
            {"image_id": result.truth.image_id, "category_id": ids[label], "bbox": box, "score": score}
            for box, label, score in zip(
                xywh(result.boxes), result.labels, result.scores.tolist(), strict=True
            )
        ]
    path.write_text(json.dumps(entries), encoding="utf-8")


def write_odgt(path: Path, results: Iterable[Result]) -> None:
    """CrowdDet's result lines. A `tag` is a class's number from 1, or -1 for an ignore region."""
    with path.open("w", encoding="utf-8") as file:
        for result in results:
            truth = result.truth
            found = zip(xywh(result.boxes), result.scores.tolist(), result.labels.tolist(), strict=True)
            true = zip(xywh(truth.boxes), np.where(truth.ignored, -1, truth.labels + 1).tolist(), strict=True)
            line = {
                "ID": Path(truth.name).stem,
                "width": truth.size[0],
                "height": truth.size[1],
                "dtboxes": [{"box": box, "score": score, "tag": label + 1} for box, score, label in found],
                "gtboxes": [{"box": box, "tag": tag} for box, tag in true],
            }
            file.write(json.dumps(line) + "\n")


def _category_ids(known: Mapping[str, int | str], classes: Sequence[str]) -> list[int | str]:
    """Classes that the data gives no id are numbered after those that it does."""
    first_free = 1 + max((number for number in known.values() if isinstance(number, int)), default=0)
    return [known.get(name, first_free + index) for index, name in enumerate(classes)]
