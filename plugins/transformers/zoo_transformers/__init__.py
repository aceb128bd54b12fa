"""The vision models of the transformers library, on the base classes of zoo's tasks."""

import json
from typing import Any

import zoo_action
import zoo_classification
import zoo_detection
import zoo_segmentation
from zoo import Base, Model, Offer, Situation
from zoo_transformers import options

Settings = dict[str, Any]

_TINY_ENCODER = {"hidden_size": 16, "num_hidden_layers": 1, "num_attention_heads": 2, "intermediate_size": 32}
_TINY_DETR = {
    "model_type": "detr",
    "backbone_config": {"model_type": "timm_backbone", "backbone": "test_resnet", "out_indices": [4]},
    "d_model": 16,
    "num_queries": 6,
    **{
        f"{half}_{size}": n for half in ("encoder", "decoder") for size, n in (("layers", 1), ("ffn_dim", 32))
    },
}
_TINY_SEGFORMER = {
    "model_type": "segformer",
    "depths": [1, 1, 1, 1],
    "hidden_sizes": [8, 8, 8, 8],
    "num_attention_heads": [1, 1, 1, 1],
    "decoder_hidden_size": 8,
}
_PUBLISHED: Settings = {"lr_batch": 0, "min_steps": 0, "patience": 0, "ema": False}
# Images are not augmented, so the frozen backbone runs once for each. Steps, not epochs, suit any data.
_LIGHT: Settings = {
    "freeze": "auto",
    "cache_mb": 1024,
    "flip": False,
    "zoom": 1,
    "colour_jitter": 0,
    "image_size": 384,
    "head_fit_samples": 300,
    "ema": False,
    "steps": 1000,
    "lr": 1e-4,
    "warmup": 10,
    "val_every": 50,
    "val_samples": 300,
    "patience": 5,
}


def _model(
    base: Base, name: str, summary: str, target: str, tiny: Settings, inherits: str, **changes: Any
) -> Model:
    return base.model(
        f"transformers-{name}",
        summary,
        f"zoo_transformers.{target}",
        api=1,
        check={"net_config": json.dumps(tiny), "lr": 3e-3, **changes.pop("check", {})},
        inherits=(*base.inherits, "net_config", "bgr", *inherits.split()),
        identify="zoo_transformers.families:identify",
        **changes,
    )


CLASSIFIER = _model(
    zoo_classification.BASE,
    "classifier",
    "Any image classifier of transformers, such as Swin, ConvNeXt or BEiT",
    "classifiers:ImageClassifier",
    {"model_type": "vit", "patch_size": 8, "image_size": 32, **_TINY_ENCODER},
    "",
    options=options.ClassifierOptions,
    defaults={"lr": 5e-4, "clip_norm": 1},
    finetune={"lr": 3e-5},
    recipes={  # ViT's fine-tuning on ImageNet
        "paper": _PUBLISHED
        | {"optimizer": "sgd", "lr": 0.01, "batch_size": 512, "steps": 20_000, "weight_decay": 0}
    },
)
DETECTOR = _model(
    zoo_detection.BASE,
    "detector",
    "Any detector of transformers, such as DETR, RT-DETR or D-FINE",
    "detector:QueryDetector",
    _TINY_DETR,
    "max_aspect resize pad_to",
    options=options.DetectorOptions,
    defaults={
        "lr": 1e-4,
        "clip_norm": 0.1,
        "min_score": 0.5,
        "nms_iou": 1,
        "eval_batch_size": 2,
        "channels_last": True,
    },
    finetune={"lr": 5e-5, "backbone_lr_scale": 0.1, "head_fit": True, "patience": 3, "least_val_samples": 5},
    offer="zoo_transformers:offer",
    recipes={
        "light": _LIGHT,
        "paper": _PUBLISHED  # DETR's
        | {"batch_size": 64, "weight_decay": 1e-4, "backbone_lr_scale": 0.1, "warmup": 0}
        | {"epochs": 300, "schedule": "milestones", "milestones": ["200ep"], "val_every": "1ep"},
    },
    check={"steps": 8},
)
SEGMENTER = _model(
    zoo_segmentation.BASE,
    "segmenter",
    "Any semantic segmenter of transformers, such as SegFormer, UPerNet or Mask2Former",
    "segmenter:ImageSegmenter",
    _TINY_SEGFORMER,
    "image_size resize mean std",
    options=options.SegmenterOptions,
    defaults={"lr": 5e-4},
    finetune={"lr": 6e-5, "vertical_flip": False},
    recipes={  # SegFormer's on ADE20K
        "paper": _PUBLISHED
        | {"lr": 6e-5, "batch_size": 16, "steps": 160_000, "weight_decay": 0.01, "schedule": "linear"}
        | {"warmup": 1500, "image_size": 512, "vertical_flip": False, "loss_weights": {"dice": 0}}
    },
)
VIDEO = _model(
    zoo_action.BASE,
    "video",
    "Any video classifier of transformers, such as VideoMAE, TimeSformer or ViViT",
    "classifiers:ClipClassifier",
    {"model_type": "videomae", **_TINY_ENCODER},
    "",
    options=options.VideoOptions,
    defaults={"lr": 3e-4, "eval_batch_size": 2},
    finetune={"lr": 5e-5, "head_fit": True},
    check={"lr": 1e-3, "steps": 3, "batch_size": 20, "crop_style": "center"},  # all of the sample, each step
    recipes={  # VideoMAE's fine-tuning on Kinetics-400
        "paper": _PUBLISHED
        | {"lr": 1e-3, "batch_size": 256, "epochs": 75, "warmup": "5ep", "label_smoothing": 0.1, "flip": True}
        | {"frames": 16, "sampling": "dense", "frame_stride": 4, "image_size": 224}
    },
)

_FEW_OBJECTS, _LARGE_OBJECT = 8, 0.05  # in the usual image; and as a share of its shorter side
_FEW_IMAGES = 100  # with more, a light detector learns sooner on a CPU than DETR does


def offer(situation: Situation) -> Offer | None:
    facts, on_cpu = situation.facts, situation.device == "cpu"
    if facts.get("usual_objects", 0) > _FEW_OBJECTS or facts.get("usual_object", 0) < _LARGE_OBJECT:
        return None
    if on_cpu and situation.samples > _FEW_IMAGES:
        return None
    return Offer(
        model="transformers-detector",
        load=["detr-resnet50-coco"],
        reason="DETR already finds a few large objects, and needs only to learn their names",
        merit=2,
        options={"image_size": 480, "freeze": ["*backbone*"]} if on_cpu else {},
    )
