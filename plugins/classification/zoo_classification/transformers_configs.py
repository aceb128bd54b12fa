"""The nets of the transformers library that timm has too, from their config.json."""

from typing import Any

import timm

_CLASSES = {
    "resnet": ("ResNetModel", "ResNetForImageClassification", "ResNetBackbone"),
    "vit": ("ViTModel", "ViTForImageClassification"),
    "dinov2": ("Dinov2Model", "Dinov2ForImageClassification", "Dinov2Backbone"),
    "dinov2_with_registers": ("Dinov2WithRegistersModel", "Dinov2WithRegistersForImageClassification"),
}
_SIZES = {
    (192, 12, 3): "tiny",
    (384, 12, 6): "small",
    (768, 12, 12): "base",
    (1024, 24, 16): "large",
    (1280, 32, 16): "huge",
    (1536, 40, 24): "giant",
}
_PIL_FILTERS = {0: "nearest", 1: "lanczos", 2: "bilinear", 3: "bicubic"}
STRIDE_SWITCHES = ("downsample_in_first_stage", "downsample_in_bottleneck")


def is_other_net(config: dict[str, Any]) -> bool:
    """Whether the config states an architecture that timm's nets would not reproduce."""
    kind, stated = config.get("model_type"), config.get("architectures")
    if not isinstance(stated, list) or not stated or kind in (None, "timm_wrapper"):
        return False
    return (
        stated[0] not in _CLASSES.get(str(kind), ())
        or config.get("hidden_act") not in (None, "relu" if kind == "resnet" else "gelu")
        or any(map(config.get, STRIDE_SWITCHES))
        or not all(isinstance(config.get(key, 1), int) for key in ("image_size", "patch_size"))
    )


def vit_of(config: dict[str, Any]) -> tuple[str, dict[str, Any]]:
    """timm's name for a ViT or a DINOv2, and the arguments in which it differs from that. Else ("", {})."""
    kind = config.get("model_type")
    if kind not in ("vit", "dinov2", "dinov2_with_registers") or is_other_net(config):
        return "", {}
    width, patch = config.get("hidden_size", 768), config.get("patch_size", 16)
    depth, heads = config.get("num_hidden_layers", 12), config.get("num_attention_heads", 12)
    size, is_gated = _SIZES.get((width, depth, heads)), bool(config.get("use_swiglu_ffn"))
    arguments: dict[str, Any] = {} if config.get("qkv_bias", True) else {"qkv_bias": False}
    if kind == "vit":
        inner = config.get("intermediate_size", 3072)
        name = f"vit_{size}_patch{patch}_{384 if config.get('image_size') == 384 else 224}"
        nearest = "vit_base_patch16_224"
    else:
        inner = int(width * config.get("mlp_ratio", 4))
        registers = config.get("num_register_tokens", 4) if kind != "dinov2" else 0
        arguments |= {"reg_tokens": registers} if registers not in (0, 4) else {}
        ending = "reg4_dinov2" if registers else "dinov2"
        name = f"vit_{size}_patch{patch}_{ending}"
        nearest = f"vit_{'giant' if is_gated else 'base'}_patch14_{ending}"  # only the giant is gated
    if timm.is_model(name) and inner == 4 * width and is_gated == (size == "giant"):
        return name, arguments
    inner = 2 * ((int(inner * 2 / 3) + 7) // 8 * 8) if is_gated else inner
    ratio = (inner + 0.5) / width  # timm rounds the product down
    shape = {"patch_size": patch, "embed_dim": width, "depth": depth, "num_heads": heads, "mlp_ratio": ratio}
    return nearest, arguments | shape


def vit_options(config: dict[str, Any]) -> dict[str, Any]:
    is_vit = config["model_type"] == "vit"
    return {
        "rounding": "transformers",
        "norm_eps": config.get("layer_norm_eps", 1e-12 if is_vit else 1e-6),
        "joint_pool": not is_vit and "Classification" in str(config.get("architectures")),
    }


def preprocessing(config: dict[str, Any]) -> dict[str, Any]:
    """In timm's words. What preprocessor_config.json leaves out is the default of the net's processor."""
    stated, kind = config.get("preprocessor") or {}, config.get("model_type")
    size, crop = stated.get("size"), stated.get("crop_size") if stated.get("do_center_crop", True) else None
    side, cropped = _side(size), _side(crop)
    found = {"img_size": side, "crop_pct": stated.get("crop_pct")}
    if kind == "vit":
        found = {"img_size": side or config.get("image_size"), "crop_pct": 1.0, "crop_mode": "squash"}
        found |= {"mean": 0.5, "std": 0.5, "interpolation": "bilinear"}
    elif str(kind).startswith("dinov2"):
        found = {"img_size": side or 224, "crop_pct": 1.0 if side else 0.875, "crop_mode": "center"}
    if side and cropped and stated.get("do_center_crop", kind != "vit"):
        found |= {"img_size": cropped, "crop_pct": 10_000 * cropped // side / 10_000}
    if isinstance(size, dict) and kind != "resnet":
        found["crop_mode"] = "center" if size.get("shortest_edge") else "squash"
    own = {
        "mean": stated.get("image_mean") if stated.get("do_normalize", True) else [0.0],
        "std": stated.get("image_std") if stated.get("do_normalize", True) else [1.0],
        "interpolation": _PIL_FILTERS.get(stated.get("resample", -1)),
    }
    return found | {key: value for key, value in own.items() if value}


def _side(size: Any) -> int | None:
    return size.get("shortest_edge") or size.get("height") if isinstance(size, dict) else size
