"""An image classifier on any of timm's nets."""

import logging
import math
import re
from collections.abc import Mapping, Sequence
from typing import Any

import torch
from timm.data import IMAGENET_DEFAULT_MEAN, IMAGENET_DEFAULT_STD
from torch import Tensor, nn
from torch.nn import functional as F

from zoo import Facts, Graph, Metric, Task, Weights, ZooError
from zoo.images import contact_sheet, to_image
from zoo.losses import BinaryCrossEntropy, CrossEntropy
from zoo.metrics import Classification, MultiLabel
from zoo_classification import network, published
from zoo_classification.export import classifier_graph
from zoo_classification.options import ClassifierOptions
from zoo_classification.recognition import with_timm_names
from zoo_classification.transforms import Preparation, mix

log = logging.getLogger("zoo")

Batch = tuple[Tensor, Tensor]

_THUMBNAIL = 64  # px; images up to this side are mostly digits, signs or icons, framed tightly
_STRIDE = 32
_SHOWN = 24
_WRONG_SIZE = re.compile(
    "greater than actual input size|Output size is too small|divisible|Input (height|width)"
)
_FALLBACKS: dict[str, Any] = {  # for a net of which timm knows no weights
    "image_size": 224,
    "mean": IMAGENET_DEFAULT_MEAN,
    "std": IMAGENET_DEFAULT_STD,
    "interpolation": "bicubic",
    "crop_fraction": 0.875,
    "crop_mode": "center",
}


class Classifier(Task):
    network = "net"

    def __init__(self, options: ClassifierOptions, facts: Facts) -> None:
        super().__init__(options, facts | {"classes": _class_names(facts)})
        if (made_for := facts.get("made_for")) not in (None, options.architecture.partition(".")[0]):
            log.warning(f"The weights say that they are for timm/{made_for}, not {options.architecture}.")
        self.classes: list[str] = self.facts["classes"]
        self.multi_label = bool(facts.get("multi_label"))
        self.main_metric = "map" if self.multi_label else "top1"
        self.net = network.build(options, len(self.classes))
        config = network.published_config(options.architecture)
        self.heads = {f"net.{name}": "classes" for name in network.head_names(config)}
        if isinstance(config.get("first_conv"), str):
            self.first_conv = f"net.{config['first_conv']}"

    @classmethod
    def settle(cls, options: ClassifierOptions, facts: Facts) -> Mapping[str, Any]:
        usual = network.published_config(options.architecture)
        side = facts.get("image_side")
        photos = not side or side > _THUMBNAIL
        if "." in options.architecture and side and not options.load and options.mean == "auto":
            log.warning(
                "This starts from random weights. To start from the published ones: "
                f"zoo finetune --load timm/{options.architecture} --data ..."
            )
        values = _FALLBACKS | published.preprocessing(usual)
        if side and not options.load:  # loaded weights want what they were trained with
            values |= {"crop_mode": "center", "crop_fraction": 0.9 if photos else 1.0}
            if not usual.get("fixed_input_size"):
                size = min(math.ceil(side / _STRIDE) * _STRIDE, options.max_image_size)
                values["image_size"] = max(size, (usual.get("min_input_size") or [0])[-1])
        values |= {
            "crop_area": 0.35 if photos else 0.8,
            "flip": photos,
            # With no data at hand these are published weights, whose scores rest on every pixel.
            "fast_decoding": bool(side),
        }
        if options.freeze == "auto":
            loads_all = options.load_strict and not (options.load_include or options.load_exclude)
            values["freeze"] = network.early_layers(options) if options.load and loads_all else []
        return {name: value for name, value in values.items() if getattr(options, name) == "auto"}

    def transform(self, training: bool) -> Preparation:
        return Preparation(self.options, self.facts, training)

    def forward(self, images: Tensor) -> Tensor:
        try:
            return self.net(images)
        except (RuntimeError, AssertionError) as error:
            if not _WRONG_SIZE.search(str(error)):
                raise
            usual = network.published_config(self.options.architecture)["input_size"][-1]
            raise ZooError(
                f"{self.options.architecture} cannot take images of {images.shape[-1]} px. "
                f"Try its usual size: --set image_size={usual}."
            ) from error

    def criteria(self) -> Mapping[str, Any]:
        loss = BinaryCrossEntropy() if self.multi_label else CrossEntropy(self.options.label_smoothing)
        return {"classification": loss}

    def loss(self, batch: Batch) -> Mapping[str, Tensor]:
        images, targets = batch
        if alpha := float(self.options.mixup):
            alphas = images.new_full((len(images),), alpha)
            shares = torch.distributions.Beta(alphas, alphas, validate_args=False).sample()
            soft = targets if self.multi_label else F.one_hot(targets, len(self.classes)).float()
            images, targets = mix(images, soft, shares)
        return {"classification": self.criterion["classification"](self(images), targets)}

    def head_inputs(self, batch: Batch) -> tuple[Tensor, Tensor]:
        head = self.get_submodule(next(iter(self.heads)))
        seen: list[Tensor] = []
        with head.register_forward_pre_hook(lambda _, inputs: seen.append(inputs[0])):
            self(batch[0])
        # A few nets apply the head at every position and average afterwards, which comes to the same.
        features = seen[0].movedim(-1, 1) if isinstance(head, nn.Linear) else seen[0]
        return features.reshape(*features.shape[:2], -1).mean(2), batch[1]

    def evaluate(self, batch: Batch) -> Tensor:
        return self(batch[0]).float()

    def predict(self, batch: Batch) -> Tensor:
        logits = self.evaluate(batch)
        return logits.sigmoid() if self.multi_label else logits.softmax(1)

    def metrics(self) -> Sequence[Metric]:
        return [MultiLabel(self.classes) if self.multi_label else Classification(self.classes)]

    def samples(self, batch: Batch) -> Mapping[str, Any]:
        images, targets = batch[0][:_SHOWN], batch[1][:_SHOWN]
        scores = self.predict((images, targets))
        guesses = scores > 0.5 if self.multi_label else scores.argmax(1)
        preparation = self.transform(training=False)
        pictures = [to_image(image * preparation.std + preparation.mean) for image in images.float().cpu()]
        return {"predictions": contact_sheet(pictures, self._captions(targets), self._captions(guesses))}

    def graph(self) -> Graph:
        return classifier_graph(self.net, self.transform(training=False), self.multi_label)

    @classmethod
    def interpret(cls, weights: Weights) -> Weights:
        return published.interpret(weights)

    def adapt_weights(self, tensors: dict[str, Tensor], part: str) -> dict[str, Tensor]:
        return network.resized_for(self.net, with_timm_names(tensors))

    def _captions(self, labels: Tensor) -> list[str]:
        rows = [row.nonzero().flatten() if self.multi_label else row[None] for row in labels]
        return [", ".join(self.classes[index] for index in row.tolist()) or "(none)" for row in rows]


def _class_names(facts: Facts) -> list[str]:
    names = facts.get("classes") or [str(index) for index in range(facts.get("unnamed_classes", 0))]
    if not names:
        raise ZooError(
            "The data does not say which classes it has. Give a torch Dataset a `classes` list of names."
        )
    return names
