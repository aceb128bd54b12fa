"""What the sources of labelled images share: their classes, the numbering of labels, and prediction.

The classes are those of the training split, sorted. Other splits match them by name, so a class may be absent
from `val`, but one that `train` lacks is an error. Against a trained model, labels match its class names or
its WordNet ids; if the labels are all numbers and the model's names are not, they are its class indexes.
"""

import logging
import os
import zlib
from collections import Counter
from collections.abc import Callable
from contextlib import suppress
from functools import cached_property, partial
from pathlib import Path
from statistics import median_low
from typing import TYPE_CHECKING, Any

import numpy as np
from PIL import Image

from zoo import DataSource, PackedStrings, SampleError, Split, Text, ZooError, images, listing, suggest
from zoo.labels import class_fields, read_class_names
from zoo_classification.data import examples
from zoo_classification.data.class_names import find_class_names
from zoo_classification.data.grouping import groups_of
from zoo_classification.data.layout import SPLITS, option_path, unwrap
from zoo_classification.data.numbers import value_of
from zoo_classification.data.parts import LabelledImages, Part, in_order, is_number
from zoo_classification.options import decoded_side

if TYPE_CHECKING:
    from zoo import Facts, Job

logger = logging.getLogger("zoo")
_FEW = 20  # images; fewer may well be one example of each class


class LabelledImageSource(DataSource):
    suffixes = images.SUFFIXES
    label_markers = {}
    demo_summary = "a sample of 2,500 images from Fashion-MNIST (Zalando SE, MIT licence)"

    def __init__(self, path: Path, options: Any) -> None:
        super().__init__(path, options)
        self.left_out: list[tuple[str, str]] = []  # reasons and names, of what `index` saw and passed over
        self._files_read: set[Path] = set()  # label files, which are not counted as left out
        self.has_numbers: bool = options.labels == "numbers"  # `index` may find that it has

    def mark_used(self, file: str | Path) -> None:
        super().mark_used(file)
        self._files_read.add(Path(file))

    def index(self) -> dict[str, Part]:
        """Find the samples of each split, without opening an image."""
        raise NotImplementedError

    @cached_property
    def folder(self) -> Path:
        path = Path(os.path.abspath(self.path))
        return unwrap(path) if path.is_dir() else path.parent

    @cached_property
    def parts(self) -> dict[str, Part]:
        found = self.index()
        parts = {split: found[split] for split in SPLITS if split in found}
        if not self.has_numbers:
            self._name_numbers(parts)
        read = {file.as_posix().removeprefix(f"{self.folder.as_posix()}/") for file in self._files_read}
        for reason, name in self.left_out:
            if name not in read:
                self.ignore(reason, name)
        for part in parts.values():
            _require_decoders(part)
        return parts

    @cached_property
    def classes(self) -> list[str]:
        """Those that can be learnt: the training split's, where there is one."""
        parts = [self.parts["train"]] if "train" in self.parts else self.parts.values()
        return in_order({label for part in parts for label in part.labels.vocabulary})

    def facts(self) -> "Facts":
        side = _usual_side(next(iter(self.parts.values())))
        if self.has_numbers:
            logger.info("The labels are real numbers, so this is regression. If not: --set labels=classes")
            return {"regression": True, "image_side": side}
        return {
            "classes": self.classes,
            "multi_label": any(part.labels.starts is not None for part in self.parts.values()),
            "image_side": side,
        }

    def splits(self, facts: "Facts") -> dict[str, Split]:
        if facts.get("regression"):
            return {name: self._valued_split(part) for name, part in self.parts.items()}
        numbers = self._numbering(facts)
        if len(facts["classes"]) < 2 and not facts.get("multi_label"):
            raise ZooError(
                f"{self.path} has only the class {listing(facts['classes'])}, and a classifier needs two. "
                "Pass the folder that holds a folder for each class, or a table of labels."
            )
        splits = {}
        for name, part in self.parts.items():
            unknown = [label for label in part.labels.vocabulary if label not in numbers]
            if name == "test" and len(self.parts) > 1 and len(unknown) == len(part.labels.vocabulary) == 1:
                for item in part.names:  # test/unknown/, as competitions have it
                    self.ignore("test images without a label, ignored", item)
            elif unknown:
                raise self._unknown_classes(name, unknown, facts)
            else:
                splits[name] = self._split(part, numbers, bool(facts.get("multi_label")))
        return splits

    def check_learnable(self, facts: "Facts") -> None:
        if "train" not in self.parts:
            return
        labels = self.parts["train"].labels
        if self.has_numbers and len(set(map(value_of, labels.vocabulary))) == 1:
            raise ZooError(
                f"Every image of {self.path} has the value {labels.vocabulary[0]}. Check the labels."
            )
        if not self.has_numbers and _FEW <= len(labels.codes) == len(labels.vocabulary):
            raise ZooError(
                f"Each image of {self.path} has a class of its own ({listing(labels.vocabulary, 3)}), so "
                "these are ids or captions. In a table, name the classes' column with --set "
                "label_column=NAME."
            )

    def _name_numbers(self, parts: dict[str, Part]) -> None:
        labels = {label for part in parts.values() for label in part.labels.vocabulary}
        if not labels or not all(map(is_number, labels)):
            return
        given = self.options.class_names
        file = option_path(given, "class_names", self.folder) if given else None
        file = file or find_class_names(self.folder, self._files_read, self.data_revision)
        if file:
            names = read_class_names(file, set(map(int, labels)))
            logger.info(f"The numbered labels are named by {file}.")
            self.mark_used(file)
            for part in parts.values():
                part.labels.vocabulary = [names[int(label)] for label in part.labels.vocabulary]

    def _numbering(self, facts: "Facts") -> dict[str, int]:
        """The model's index of each label: by name, else by WordNet id, else a number is the index itself."""
        own, classes = self.classes, facts["classes"]
        if all(map(is_number, own)) and not any(map(is_number, classes)):
            logger.info(f"The labels are numbers, taken as the model's classes in order: 0 is {classes[0]}.")
            labels = (label for part in self.parts.values() for label in part.labels.vocabulary)
            return {label: int(label) for label in filter(is_number, labels) if int(label) < len(classes)}
        counts = Counter[str](classes)  # ImageNet has two cranes, which only their ids tell apart
        by_id = {name: index for index, name in enumerate(facts.get("class_ids") or ())}
        return by_id | {name: index for index, name in enumerate(classes) if counts[name] == 1}

    def _unknown_classes(self, split: str, unknown: list[str], facts: "Facts") -> ZooError:
        trained_here = "train" in self.parts and split != "train" and facts["classes"] == self.classes
        lacking, remedy = (
            ("its train split", "add them to train") if trained_here else ("the model", "finetune")
        )
        return ZooError(
            f"The {split} split of {self.path} has classes that {lacking} lacks: "
            f"{listing(in_order(unknown))}.{suggest(unknown[0], facts['classes'])} "
            f"Rename or remove them, or {remedy}."
        )

    def _split(self, part: Part, numbers: dict[str, int], multi_label: bool) -> Split:
        starts = part.labels.starts
        if starts is not None and not multi_label:
            raise ZooError(
                f"{self.path} gives an image several labels, but the model predicts one. "
                "Finetune on it, or keep labels whole with --set label_separator=none."
            )
        if multi_label and starts is None:
            starts = np.arange(len(part.names) + 1)
        classes = np.array([numbers[label] for label in part.labels.vocabulary], np.int64)[part.labels.codes]
        return _split_of(part, LabelledImages(part.images, classes, starts), None if multi_label else classes)

    def _valued_split(self, part: Part) -> Split:
        values = {label: value_of(label) for label in part.labels.vocabulary}
        if (other := [label for label in values if values[label] is None]) or part.labels.starts is not None:
            raise ZooError(
                f"Regression needs one number for each image, but {self.path} has "
                f"{listing(other) or 'several labels for one'}."
            )
        numbers = np.array([values[label] for label in part.labels.vocabulary])[part.labels.codes]
        return _split_of(part, LabelledImages(part.images, numbers, None), None)

    @classmethod
    def demo(cls, folder: Path) -> Path:
        return examples.write_fashion_mnist(folder)

    @classmethod
    def read_input(cls, item: Any, job: "Job") -> tuple[images.Source, None]:
        if isinstance(item, Text):
            raise ZooError("A classifier takes images, not --text. Pass image files or a folder of them.")
        if isinstance(item, np.ndarray) and item.dtype == np.uint8:
            return Image.fromarray(item), None
        return images.to_image(item) if hasattr(item, "detach") else item, None

    @classmethod
    def output_from_graph(cls, sample: Any, graph: Callable[[Any], Any], job: "Job") -> np.ndarray:
        mode, side = "RGB" if job.options.channels == 3 else "L", decoded_side(job.options)
        (picture,) = images.Bands(job.options, job.facts).read(sample[0], mode=mode, min_side=side)
        return graph(np.asarray(picture.convert("RGB")))["scores"]

    @classmethod
    def write_output(cls, output: Any, item: Any, job: "Job") -> dict[str, Any]:
        if job.facts.get("regression"):
            return {"value": float(output.item())}
        return class_fields(output, job)


def _split_of(part: Part, samples: LabelledImages, classes: np.ndarray | None) -> Split:
    stamps = part.stamps
    if classes is None:  # such labels have no column of their own, so a change must show here
        texts = (str(samples.label(index)).encode() for index in range(len(samples)))
        stamps = np.fromiter(map(zlib.crc32, texts), np.uint32) ^ (0 if stamps is None else stamps)
    return Split(
        samples,
        names=part.names,
        labels=classes,
        files=part.images if isinstance(part.images, PackedStrings) else None,
        stamps=stamps,
        groups=partial(groups_of, part),
    )


def _usual_side(part: Part) -> int:
    """The median shorter side of a few images, or 0 if none of them can be read."""
    sides = []
    for index in np.unique(np.linspace(0, len(part.names) - 1, 25).astype(int)).tolist():
        with suppress(SampleError):
            sides.append(min(images.upright_size(part.images[index])))
    return median_low(sides or [0])


def _require_decoders(part: Part) -> None:
    """A missing extra should stop the run now, not when its first HEIC file comes up."""
    heic = (index for index, name in enumerate(part.names) if name[-5:].lower() in (".heic", ".heif"))
    if (first := next(heic, None)) is not None:
        with suppress(SampleError):
            images.upright_size(part.images[first])
