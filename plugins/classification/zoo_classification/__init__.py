"""Image classification: the ResNet family by short name, and any timm model as timm/NAME."""

from typing import Any

from zoo import Base, Model, Offer, Situation
from zoo_classification.options import INHERITED, BaseOptions, ClassifierOptions
from zoo_classification.recipes import CHECK, DEFAULTS, FINETUNE, LAST_BLOCKS, QUICK, check, recipes

__all__ = ["BASE", "BaseOptions"]

BASE = Base(
    "classification",
    "An image classifier: a logit for each class.",
    "zoo_classification.base:Classifier",
    api=1,
    data="image-folders",
    options=BaseOptions,
    defaults=DEFAULTS,
    recipes={"quick": QUICK},
    finetune=FINETUNE,
    check=CHECK,
    inherits=INHERITED,
    facts={"unnamed_classes": 1000},
    priority=1,
)


def _classifier(
    name: str, summary: str, architecture: str, paper: str = "step90", **published_net: Any
) -> Model:
    return BASE.model(
        name,
        summary,
        "zoo_classification.task:TimmClassifier",
        api=1,
        options=ClassifierOptions,
        defaults={"architecture": architecture, "channels_last": True},
        recipes=recipes(paper, **published_net) | ({"last-blocks": LAST_BLOCKS} if name == "timm" else {}),
        check=check("test_resnet" if name == "timm" else architecture),
        inherits=(*INHERITED, "padded_pool"),
        family="architecture" if name == "timm" else "",
        identify="zoo_classification.recognition:identify",
        offer="zoo_classification:offer" if name == "timm" else "",
    )


RESNET18 = _classifier("resnet18", "ResNet-18 image classifier, the quickest", "resnet18")
RESNET34 = _classifier("resnet34", "ResNet-34 image classifier", "resnet34")
RESNET50 = _classifier("resnet50", "ResNet-50 image classifier", "resnet50")
RESNET101 = _classifier("resnet101", "ResNet-101 image classifier", "resnet101")
RESNET152 = _classifier("resnet152", "ResNet-152 image classifier", "resnet152", "cos90")
RESNEXT50 = _classifier(
    "resnext50", "ResNeXt-50 (32x4d) image classifier", "resnext50_32x4d", padded_pool=False
)
SE_RESNET50 = _classifier("se-resnet50", "SE-ResNet-50 image classifier", "legacy_seresnet50")
SE_RESNEXT50 = _classifier(
    "se-resnext50", "SE-ResNeXt-50 (32x4d) image classifier", "legacy_seresnext50_32x4d"
)
TIMM = _classifier("timm", "Any image classifier of timm, as timm/NAME", "resnet50")

SHORT_NAMES = {
    model.defaults["architecture"]: model.name
    for model in (RESNET18, RESNET34, RESNET50, RESNET101, RESNET152, RESNEXT50, SE_RESNET50, SE_RESNEXT50)
}

_SMALL_SIDE, _MANY_SAMPLES = 112, 5000


def offer(situation: Situation) -> Offer:
    is_small = 0 < situation.facts.get("image_side", 0) <= _SMALL_SIDE
    is_slow = situation.device == "cpu" and situation.samples > _MANY_SAMPLES
    return Offer(
        model="timm/vit_small_patch14_dinov2",
        load=["dinov2-small"],
        reason="DINOv2's features tell most kinds of picture apart from a few examples",
        recipe="last-blocks",
        options={"image_size": 112 if is_small or is_slow else 154 if situation.device == "cpu" else 224},
    )
