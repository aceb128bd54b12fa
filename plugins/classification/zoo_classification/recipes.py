"""The settings that classifiers train with. Rates of the published recipes are for 256 images a step."""

from typing import Any

Settings = dict[str, Any]

DEFAULTS: Settings = {
    "epochs": 8,
    "min_steps": 240,
    "batch_size": 64,
    "lr": 2e-3,
    "lr_batch": 64,
    "lr_scaling": "sqrt",
    "weight_decay": 0.05,
    "warmup": "10%",
    "balance": 0.5,
    "channels_last": False,  # it breaks a net that calls `view`
}
QUICK: Settings = {"max_image_size": 64, "epochs": 3}
CHECK: Settings = {"image_size": 32, "batch_size": 8, "steps": 5, "lr_batch": 0, "lr": 1e-3}

FINETUNE: Settings = {
    "head_fit": True,
    "frozen_bn": True,
    "balance": 1.0,
    "freeze": "auto",
    "epochs": 3,
    "min_steps": 60,
    "patience": 1,
    "least_val_samples": 30,
    "batch_size": 32,
    "lr": 1e-4,
    "lr_batch": 32,
    "label_smoothing": 0.0,  # the head fit has none, and further training should start from its optimum
}

# A higher rate, or more of the net, undoes a self-supervised ViT's features before a few samples teach it.
LAST_BLOCKS: Settings = {"lr": 2e-5, "freeze": ["patch_embed.*", "pos_embed", "cls_token", "blocks.[0-7].*"]}

_PUBLISHED: Settings = {
    "optimizer": "sgd",
    "batch_size": 256,
    "lr_batch": 256,
    "lr_scaling": "linear",
    "lr_per_epoch": True,
    "no_decay": "norms",
    "min_steps": 0,
    "patience": 0,
    "freeze": [],
    "balance": 0.0,
    "ema": False,
    "val_every": "10ep",
    "save_every": "10ep",
    "init": "he",
    "image_size": 224,
    "mean": (0.485, 0.456, 0.406),
    "std": (0.229, 0.224, 0.225),
    "interpolation": "bilinear",
    "crop_mode": "center",
    "crop_fraction": 0.875,
    "crop_area": 0.08,
    "flip": True,
    "fast_decoding": False,
    "label_smoothing": 0.1,
}
_STEP90: Settings = _PUBLISHED | {
    "epochs": 90,
    "lr": 0.1,
    "momentum": 0.9,
    "weight_decay": 1e-4,
    "warmup": "6ep",  # five epochs below the peak, at 1/6 to 5/6 of it
    "schedule": "milestones",
    "milestones": ["30ep", "60ep", "80ep"],
    "gamma": 0.1,
}
_COSINE: Settings = _PUBLISHED | {
    "lr": 0.256,
    "momentum": 0.875,
    "weight_decay": 2**-15,
    "warmup": "16ep",
    "schedule": "cosine",
}


def recipes(paper: str, **published_net: Any) -> dict[str, Settings]:
    """`published_net` is how the net of the published results differs from timm's."""
    published = {
        "step90": _STEP90,
        **{f"cos{epochs}": _COSINE | {"epochs": epochs} for epochs in (90, 350)},
        **{f"mixup{epochs}": _COSINE | {"epochs": epochs, "mixup": 0.2} for epochs in (90, 250, 350)},
    }
    published = {name: settings | published_net for name, settings in published.items()}
    return {
        "paper": published[paper],
        **published,
        "finetune10": _COSINE | {"epochs": 10, "warmup": 0, "head_fit": False, "frozen_bn": False},
    }


def check(architecture: str) -> Settings:
    """A miniature of the net for the conformance kit, whose time goes by the number of parameters."""
    if architecture.startswith("test_"):
        return {"architecture": architecture}
    # The widths of timm's legacy SE nets are fixed; their modern twins shrink.
    miniature = {"layers": [1, 1, 1, 1], "channels": [16, 16, 16, 16]}
    return {"architecture": architecture.removeprefix("legacy_"), "timm_args": miniature}
