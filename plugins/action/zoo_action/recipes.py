"""The settings that action models train with."""

from typing import Any

Settings = dict[str, Any]

FINETUNE: Settings = {
    "frozen_backbone_bn": "auto",
    "backbone_lr_scale": "auto",
    "epochs": 10,
    "min_steps": 100,
}

DEFAULTS: Settings = {
    "epochs": 20,
    "min_steps": 400,
    "batch_size": 8,
    "lr": 1e-3,
    "lr_batch": 8,
    "lr_scaling": "sqrt",
    "weight_decay": 0.05,
    "warmup": "10%",
    "clip_norm": 5,
    "balance": 0.5,
    "val_every": "10%",
    "image_size": 112,
    "channels_last": False,  # it breaks a net that calls `view`
}
QUICK: Settings = {"image_size": 64, "steps": 100, "min_steps": 0, "val_every": "25%", "sample_every": "50%"}
# Too slow for ten minutes at the width of image weights, so a narrow net learns from nothing. Random
# crops would only slow so short a run down.
_QUICK_NARROW: Settings = QUICK | {"width": 16, "steps": 300, "lr": 2e-3, "crop_style": "center"}

_PUBLISHED: Settings = {
    "optimizer": "sgd",
    "momentum": 0.9,
    "weight_decay": 1e-4,
    "lr_scaling": "linear",
    "lr_per_epoch": True,
    "min_steps": 0,
    "warmup": 0,
    "balance": 0.0,
    "ema": False,
    "val_every": "5ep",
    "eval_batch_size": 2,
    "head_fit": False,
    "frozen_backbone_bn": False,
    "backbone_lr_scale": 1.0,
    "zero_init_residual": False,
    "flip": True,
    "test_clips": 10,
    "cache_mb": 0,
}
_VMZ: Settings = _PUBLISHED | {
    "pretrained": False,
    "nesterov": True,
    "clip_norm": 0,
    "batch_size": 256,
    "lr": 0.01,
    "lr_batch": 32,
    "epochs": 35,
    "epoch_size": 1_000_000,
    "schedule": "step",
    "period": "10ep",
    "sampling": "dense",
    "frame_stride": 1,
    "image_size": 112,
    "stem_pool": False,
    "mean": tuple(level / 255 for level in (110.201, 100.64, 95.9966)),
    "std": tuple(level / 255 for level in (58.1489, 56.4701, 55.3324)),
}
_LARGE: Settings = {"frames": 32, "frame_stride": 2, "image_size": 224, "stem_pool": True, "test_crops": 3}
_TSM: Settings = _PUBLISHED | {
    "batch_size": 128,
    "lr": 0.02,
    "lr_batch": 128,
    "clip_norm": 20,
    "epochs": 50,
    "schedule": "milestones",
    "milestones": ["20ep", "40ep"],
    "dropout": 0.5,
    "crop_style": "corners",
}

CHECK: Settings = {
    "width": 8,
    "blocks": (1, 1, 1, 1),
    "frames": 4,
    "image_size": 16,
    "steps": 6,
    "batch_size": 8,
    "lr": 1e-3,
    "zero_init_residual": False,
}
BLEND_CHECK: Settings = CHECK | {"blend": "offline", "blend_share": 0.5, "steps": 8}

FRAME_DEFAULTS: Settings = DEFAULTS | {
    "image_size": 168,
    "stretch": True,
    "head_fit": True,
    "least_val_samples": 20,
    "patience": 2,
    "lr": 1e-4,
    "balance": 1.0,
    "eval_batch_size": 4,
}
FRAME_RECIPES: dict[str, Settings] = {
    "quick": {"image_size": 112, "frames": 4, "steps": 100, "min_steps": 0},
    "paper": {"image_size": 224, "frames": 8, "head_only": True},  # as DINOv2's linear probes on video
}
FRAME_CHECK: Settings = {
    "backbone": "test_vit",
    "pretrained": False,
    "head_fit": False,
    "patience": 0,
    "frames": 4,
    "image_size": 32,
    "steps": 6,
    "lr": 3e-3,
}


def defaults(net: str, depth: int) -> Settings:
    size = 224 if net == "tsm" else 160
    # CSN takes image weights only roughly, so its features are worth nothing before it has trained.
    own = {"net": net, "depth": depth, "image_size": size, "head_fit": "csn" not in net}
    return DEFAULTS | own | {"channels_last": True}


def recipes(net: str, depth: int) -> dict[str, Settings]:
    if net == "tsm":
        return {"quick": QUICK | {"image_size": 96 if depth == 18 else 64, "steps": 60}, "paper": _TSM}
    paper = _VMZ | (_LARGE if "csn" in net else {"frames": 8 if depth == 18 else 32})
    return {"quick": QUICK if depth == 18 else _QUICK_NARROW, "paper": paper}


def blend_recipes() -> dict[str, Settings]:
    weights = {"audio": 0.009, "visual": 0.485, "joint": 0.506}
    paper = _VMZ | _LARGE | {"net": "ip-csn", "depth": 152, "loss_weights": weights}
    return {"quick": _QUICK_NARROW, "paper": paper}
