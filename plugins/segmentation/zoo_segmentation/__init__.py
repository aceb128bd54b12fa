"""Semantic segmentation for zoo: the records of the models, and their recipes.

`paper` differs from the authors' training in three ways. Bands are standardised, not divided by 255. The
cosine schedule restarts every 10 epochs, where theirs climbs back. Labels are not shifted, so masks that
count from 1 and use 0 for unlabelled pixels need `--set ignore=[0]`.
"""

from typing import Any

from zoo import Base, Offer, Situation
from zoo_segmentation.options import BaseOptions, EncoderOptions, MACUNetOptions, MSFCNOptions, UNetOptions

__all__ = ["BASE", "BaseOptions"]

_DEFAULTS: dict[str, Any] = {
    "epochs": 100,
    "min_steps": 2000,
    "patience": 15,
    "batch_size": 8,
    "lr": 1e-3,
    "lr_batch": 8,
    "lr_scaling": "sqrt",
    "weight_decay": 0.05,
    "clip_norm": 5,
    "warmup": "3%",
    "val_every": "2%",
    "val_samples": 1000,
    "val_fraction": 0.2,
    "channels_last": False,  # it breaks a net that calls `view`
}
_FINETUNE = {"epochs": 30, "min_steps": 300, "lr": 5e-4, "val_every": "5%"}

# A number of steps, not of epochs, so that the run takes as long on any data.
_QUICK = {
    "steps": 600,
    "patience": 0,
    "image_size": 64,
    "lr": 3e-3,
    "warmup": "5%",
    "ema": False,
    "val_every": "20%",
    "val_samples": 40,
    "sample_every": "50%",
}

_PAPER = {
    "image_size": 256,
    "focus": 0,
    "flip": False,
    "vertical_flip": False,
    "colour_jitter": 0,
    "loss_weights": {"dice": 0},
    "min_steps": 0,
    "optimizer": "adam",
    "lr_batch": 0,
    "weight_decay": 0,
    "clip_norm": 0,
    "warmup": 0,
    "period": "10ep",
    "ema": False,
    "val_every": "1ep",
    "val_samples": 0,
}
_PAPER_MULTI_DATE = _PAPER | {"lr": 1e-4, "betas": (0.5, 0.999), "batch_size": 1, "patience": 7}
_PAPER_SINGLE_DATE = _PAPER | {
    "lr": 3e-4,
    "lr_floor": 0.01,
    "lr_per_epoch": True,
    "batch_size": 16,
    "epoch_size": 2000,
    "patience": 10,
}

_CHECK = {"image_size": 32, "lr": 1e-2, "val_every": "50%"}

# What `zoo info` builds the nets for: the papers' crop scenes, and WHDLD.
_CROP_SCENES = {"bands": 4, "dates": 4, "classes": [str(number) for number in range(4)]}
_WHDLD = {"bands": 3, "dates": 1, "classes": [str(number) for number in range(1, 7)]}

BASE = Base(
    "segmentation",
    "A segmenter: a logit for each class at each pixel.",
    "zoo_segmentation.base:Segmenter",
    api=1,
    data="image-masks",
    options=BaseOptions,
    defaults=_DEFAULTS,
    recipes={"quick": _QUICK},
    finetune=_FINETUNE,
    check=_CHECK,
    facts=_WHDLD,
    priority=2,
)
_BUNDLED: dict[str, Any] = {"api": 1, "defaults": {"channels_last": True}, "check": {"width": 2}}
_NARROW = _QUICK | {"width": 16}

UNET = BASE.model(
    "unet",
    "U-Net: a class for each pixel of a photo or a satellite scene, learnt from random weights.",
    "zoo_segmentation.task:UNetSegmenter",
    options=UNetOptions,
    recipes={"quick": _NARROW, "paper": _PAPER_MULTI_DATE | {"batch_norm": False}},
    inherits=("width", "batch_norm"),
    facts=_CROP_SCENES,
    **_BUNDLED,
)

MSFCN = BASE.model(
    "msfcn",
    "MSFCN: multi-scale land-cover segmentation, in 2D, or in 3D over several dates.",
    "zoo_segmentation.task:MSFCNSegmenter",
    options=MSFCNOptions,
    recipes={"quick": _NARROW, "paper": _PAPER_MULTI_DATE},
    inherits=("width", "variant"),
    facts=_CROP_SCENES,
    **_BUNDLED,
)

MACUNET = BASE.model(
    "macunet",
    "MACU-Net: land-cover segmentation with skips between all scales and asymmetric convolutions.",
    "zoo_segmentation.task:MACUNetSegmenter",
    options=MACUNetOptions,
    recipes={"quick": _NARROW, "paper": _PAPER_SINGLE_DATE},
    inherits=("width",),
    facts=_WHDLD,
    **_BUNDLED,
)

_FROM_ENCODER = {
    "head_fit": True,
    "epochs": 30,
    "min_steps": 600,
    "patience": 5,
    "lr": 2e-3,
    "lr_multipliers": {"backbone.*": 0.1, "head.*": 0.1},
    "val_every": "10%",
    "channels_last": True,
}
# Training sees the very pixels that the head fit saw, so a frozen ViT's features are computed once.
_FIXED_PHOTOS = {
    "resize": True,
    "least_crop": 1,
    "flip": False,
    "colour_jitter": 0,
    "batch_size": 4,
    "eval_batch_size": 2,
    "lr": 6e-3,
    "lr_multipliers": {"head.*": 0.1},
    "least_val_samples": 3,
}
# A few scenes are soon learnt by heart, so the tiles vary widely and a ViT's last blocks learn slowly.
_SMALL_TILES = {
    "image_size": 126,
    "batch_size": 4,
    "frozen_stages": 3,
    "lr_multipliers": {"backbone.*": 0.02, "head.*": 0.1},
    "zoom": 1.3,
    "rotate": True,
    "colour_jitter": 0.4,
    "pixel_balance": 0.7,
    "test_flips": True,
    "val_every": "20%",
}

ENCODER_UNET = BASE.model(
    "encoder-unet",
    "A U-Net decoder on a pretrained encoder of timm, such as ResNet or DINOv2. The segmenter to try first.",
    "zoo_segmentation.encoder:EncoderSegmenter",
    api=1,
    options=EncoderOptions,
    defaults=_FROM_ENCODER,
    finetune={key: _FROM_ENCODER[key] for key in ("min_steps", "lr", "val_every")},
    recipes={
        "fixed-photos": _FIXED_PHOTOS,
        "small-tiles": _SMALL_TILES,
        "paper": _PAPER_SINGLE_DATE | {"head_fit": False, "lr_multipliers": {}},
    },
    check={"backbone": "test_resnet", "pretrained": False, "width": 2},
    inherits=(
        "backbone",
        "backbone_args",
        "width",
        "frozen_backbone_bn",
        "mean",
        "std",
        "resize",
        "image_size",
    ),
    offer="zoo_segmentation:offer",
)


def offer(situation: Situation) -> Offer:
    start: dict[str, Any] = {"model": "encoder-unet", "load": ["backbone=dinov2-small"]}
    if not situation.facts.get("photos"):
        return Offer(**start, reason="DINOv2 adapts to scenes of any bands", recipe="small-tiles")
    reason = "DINOv2's patches tell the things in a photo apart from a few masks"
    if situation.device != "cpu":
        return Offer(**start, reason=reason)
    # The features of all photos should fit into `cache_mb`.
    side = 224 if situation.samples > 900 else 336 if situation.samples > 300 else 0
    return Offer(**start, reason=reason, recipe="fixed-photos", options={"image_size": side} if side else {})
