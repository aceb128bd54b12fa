"""Class labels as users write them, and as a classifier's predictions give them."""

import json
import re
from collections import Counter
from collections.abc import Collection, Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

from zoo.tables import read_lines, whole_number
from zoo_trainer.errors import ZooError

if TYPE_CHECKING:
    from torch import Tensor

__all__ = [
    "certainty",
    "choose_separator",
    "class_counts",
    "class_fields",
    "class_scores",
    "class_thresholds",
    "flag_vectors",
    "missing_labels",
    "published_classes",
    "rank_classes",
    "read_class_names",
    "split_cell",
]

_BRACKETED = re.compile(r"\[(.*)\]")  # pandas writes a list as Python prints it
_QUOTED_LIST = re.compile(r'\[("([^"\\\x00-\x1f]|\\["\\])*"(, ?(?=")|(?=\]$)))+\]')  # JSON's
_MISSING = re.compile(r"NA|NaN|nan|NULL|null|N/A|n/a|<NA>|\\N|#N/?[AV]|#[A-Z/0]+[!?]")
_FLAGS = re.compile(r"[\[(]?\s*[01](\.0)?([\s,;]+[01](\.0)?)+\s*[\])]?")


def missing_labels(cells: Collection[str]) -> set[str]:
    """Of the distinct `cells`, those by which R, pandas, a database or a failed formula says "none"."""
    missing = set(filter(_MISSING.fullmatch, cells))
    others = set(cells) - missing - {""}
    # Among EU and SA, NA is North America.
    are_codes = len(others) > 1 and all(re.fullmatch("[A-Z]{2}", cell) for cell in others)
    return missing - {"NA"} if are_codes else missing


def flag_vectors(cells: Collection[str]) -> dict[str, tuple[str, ...]]:
    """If the distinct `cells` all have a 0 or a 1 for each class, as `1,0,1` has, their classes' numbers."""
    flags = {
        cell: re.findall(r"(?<!\.)[01]", cell) for cell in cells if _FLAGS.fullmatch(cell.replace('"', ""))
    }
    lengths = Counter(map(len, flags.values()))
    length, count = max(lengths.items(), key=lambda entry: entry[1], default=(0, 0))
    if length > 2 and len(cells) > count > len(cells) / 2:
        odd = min(cell for cell in cells if len(flags.get(cell, ())) != length)
        raise ZooError(
            f"Most labels have a 0 or a 1 for each of {length} classes, but one is '{odd}'. Mend it."
        )
    if count < max(len(cells), 2):
        return {}
    return {
        cell: tuple(str(at) for at, flag in enumerate(each) if flag == "1") for cell, each in flags.items()
    }


def choose_separator(option: str, cells: set[str], plural: bool) -> str:
    """The separator that `option` names or that the distinct `cells` show; "" if each is one label.

    Commas and spaces also occur inside names, as in `tench, Tinca tinca`. They separate only where the pieces
    are labels of other samples too, and spaces only in a column with a `plural` name.
    """
    if option != "auto":
        return {"none": "", "space": " ", "tab": "\t"}.get(option, option)
    if cells and all(map(_BRACKETED.fullmatch, cells)):
        return ","
    for separator in ";|":
        if any(separator in cell.strip(separator) for cell in cells):
            return separator
    for separator in ", " if plural else ",":
        pieces = [split_cell(cell, separator) for cell in cells]
        uses = Counter(piece for labels in pieces for piece in labels)
        compound = [labels for labels in pieces if len(labels) > 1]
        shared = sum(all(uses[piece] > 1 for piece in labels) for labels in compound)
        if shared > len(compound) / 2 and (separator == "," or any(piece in cells for piece in uses)):
            return separator
    return ""


def split_cell(cell: str, separator: str) -> list[str]:
    """A cell's distinct labels. It reads `['a', 'b']` too."""
    if _QUOTED_LIST.fullmatch(cell):
        pieces = [piece.strip() for piece in json.loads(cell)]
    elif bracketed := _BRACKETED.fullmatch(cell):
        pieces = [piece.strip().strip("'\"") for piece in bracketed[1].split(separator)]
    else:
        pieces = [piece.strip() for piece in cell.split(separator)]
    return list(dict.fromkeys(whole_number(piece) for piece in pieces if piece))


def read_class_names(path: Path, used: set[int]) -> dict[int, str]:
    """The name of each number. Lines that state none count from 0, or from 1 where `used` needs that."""
    lines = [(line, text) for line, text in read_lines(path) if not text.startswith("#")]
    numbered = [match for _, text in lines if (match := re.fullmatch(r"(\d+)[\s:,;]+(.+)", text))]
    if len(numbered) == len(lines) == len({match[1] for match in numbered}):
        names = {int(match[1]): match[2] for match in numbered}
    else:
        first = int(0 not in used and len(lines) in used)
        # ImageNet's files follow each WordNet id with words, which are not unique.
        names = {at: re.sub(r"^(n\d{8})\s.*", r"\1", text) for at, (_, text) in enumerate(lines, first)}
        if len(used) > 1 and not first and 0 not in used and max(used) == len(lines) - 1 == len(used):
            raise ZooError(
                f"{path} has {len(lines)} names for the labels 1 to {len(used)}, so '{names[0]}' may be "
                "a title or class 0. Remove the title, or start each line with its number."
            )
    for name, count in Counter(names.values()).items():
        if count > 1:
            raise ZooError(f"{path} names {count} classes '{name}'. Give each its own name.")
    if unnamed := used - set(names):
        raise ZooError(f"{path} has {len(names):,} names, and none for the label {max(unnamed)}. Add it.")
    return names


def published_classes(name: str) -> dict[str, list[str]]:
    """The facts that name the classes of imagenet-1k, coco or kinetics-400, from timm and torchvision."""
    if name == "imagenet-1k":
        from timm.data import ImageNetInfo

        imagenet = ImageNetInfo(name)
        return {"classes": list(imagenet.label_descriptions()), "class_ids": imagenet.label_names()}
    from torchvision.models import get_weight

    record = {
        "coco": "RetinaNet_ResNet50_FPN_Weights.COCO_V1",
        "kinetics-400": "R3D_18_Weights.KINETICS400_V1",
    }
    names = get_weight(record[name]).meta["categories"]
    return {"classes": [name for name in names if name not in ("__background__", "N/A")]}


def rank_classes(
    scores: "Tensor", classes: Sequence[str], top_k: int, threshold: float | Sequence[float] | None = None
) -> dict[str, Any]:
    """A prediction's `label`, `score` and `top`; with a `threshold`, also `labels` and `scores`."""
    import numpy as np

    chances = np.array(scores.tolist(), np.float32)  # an exported file's are no tensor
    order = np.argsort(-chances, kind="stable")
    falling = chances[order]
    names, values = [classes[index] for index in order[:top_k].tolist()], falling[:top_k].tolist()
    fields: dict[str, Any] = {"label": classes[int(order[0])], "score": float(falling[0])}
    if threshold is not None:
        present = (chances >= np.array(threshold, np.float32))[order]
        fields["labels"] = [classes[index] for index in order[present].tolist()]
        fields["scores"] = falling[present].tolist()
    return fields | {
        "top": [{"label": name, "score": score} for name, score in zip(names, values, strict=True)]
    }


def class_thresholds(facts: Mapping[str, Any], usual: float) -> list[float]:
    """Each class's own threshold, where training has chosen one and the user has given none."""
    own = facts.get("calibration", {}).get("thresholds", {})
    return [own.get(name, usual) for name in facts["classes"]]


def class_scores(logits: "Tensor", facts: Mapping[str, Any]) -> "Tensor":
    """(samples, classes) in 0..1, at the model's temperature."""
    if facts.get("multi_label"):
        return logits.sigmoid()
    return (logits / facts.get("calibration", {}).get("temperature", 1.0)).softmax(1)


def class_counts(facts: Mapping[str, Any], labels: Any) -> dict[str, Any]:
    """The fact that tells a report which classes have too few samples; none if `labels` is None."""
    if labels is None:
        return {}
    counts = Counter(int(labels[index]) for index in range(len(labels)))
    return {"class_counts": {name: counts[index] for index, name in enumerate(facts.get("classes", ()))}}


def class_fields(scores: "Tensor", job: Any) -> dict[str, Any]:
    """The record of a classifier whose source has the options `top_k` and `threshold`."""
    options, several = job.data_options, job.facts.get("multi_label")
    thresholds = class_thresholds(job.facts, options.threshold) if several else None
    fields = rank_classes(scores, job.facts["classes"], options.top_k, thresholds)
    if job.wants_certainty and thresholds:
        return fields | {"certainty": certainty(scores.tolist(), thresholds)}
    if job.wants_certainty:  # the lead over the runner-up
        first, second = [*sorted(scores.tolist(), reverse=True), 0][:2]
        return fields | {"certainty": first - second}
    return fields


def certainty(scores: Sequence[float], thresholds: Sequence[float]) -> float:
    """1 if every score is far from its threshold. Each one that is near it brings this closer to 0."""
    gaps = (abs(s - t) / max(t if s < t else 1 - t, 1e-6) for s, t in zip(scores, thresholds, strict=True))
    return 1 / (1 + sum((1 - gap) ** 2 for gap in gaps))
