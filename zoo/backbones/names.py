"""The weights of transformers' ResNets, ViTs and DINOv2, under the names of timm's nets."""

import math
import re
from typing import Any

import torch
from timm.layers import resample_abs_pos_embed
from torch import Tensor, nn

Tensors = dict[str, Tensor]

_RESNET: dict[str, Any] = {
    r"^(resnet\.)?embedder\.embedder\.convolution": "conv1",
    r"^(resnet\.)?embedder\.embedder\.normalization": "bn1",
    r"^(?:resnet\.)?encoder\.stages\.(\d)\.layers": lambda m: f"layer{int(m[1]) + 1}",
    r"\.layer\.(\d)\.convolution": lambda m: f".conv{int(m[1]) + 1}",
    r"\.layer\.(\d)\.normalization": lambda m: f".bn{int(m[1]) + 1}",
    r"\.shortcut\.convolution": ".downsample.0",
    r"\.shortcut\.normalization": ".downsample.1",
    r"^classifier\.1": "fc",
}
# Files have the first of each pair of names, and the modules of transformers 5 the second.
_VIT: dict[str, Any] = {
    r"^(vit|dinov2|dinov2_with_registers)\.": "",
    r"^embeddings\.patch_embeddings\.projection": "patch_embed.proj",
    r"^embeddings\.position_embeddings": "pos_embed",
    r"^embeddings\.register_tokens": "reg_token",
    r"^embeddings\.": "",
    r"^(encoder\.layer|layers)\.": "blocks.",
    r"\.attention\.(?:attention\.([qkv])\w+|([qkv])_proj)\.": lambda m: f".attn.{m[1] or m[2]}.",
    r"\.attention\.(output\.dense|o_proj)": ".attn.proj",
    r"\.(intermediate\.dense|mlp\.weights_in)": ".mlp.fc1",
    r"\.(output\.dense|mlp\.weights_out)": ".mlp.fc2",
    r"\.layernorm_before": ".norm1",
    r"\.layernorm_after": ".norm2",
    r"\.layer_scale(\d)\.lambda1": r".ls\1.gamma",
    r"^layernorm": "norm",
    r"^classifier": "head",
}
_VIT_LANDMARK = re.compile(r"((vit|dinov2|dinov2_with_registers)\.)?embeddings\.cls_token")


def for_timm(tensors: Tensors, net: nn.Module | None = None) -> Tensors:
    """Under timm's names, if they are transformers'. A ViT's position table gets the size of `net`'s."""
    is_theirs = any(map(_VIT_LANDMARK.fullmatch, tensors))
    if is_theirs:
        tensors = _joined(_renamed(tensors, _VIT))
    elif any(re.match(next(iter(_RESNET)), name) for name in tensors):
        return _renamed(tensors, _RESNET)
    grid = getattr(getattr(net, "patch_embed", None), "grid_size", None)
    table, own = tensors.get("pos_embed"), getattr(net, "pos_embed", None)
    if grid is None or table is None or not isinstance(own, Tensor) or table.ndim != 3 or own.ndim != 3:
        return tensors
    extra = own.shape[1] - grid[0] * grid[1]  # the rows of the class token and the like
    if (
        table.shape[1] == own.shape[1]
        or math.isqrt(patches := max(table.shape[1] - extra, 1)) ** 2 != patches
    ):
        return tensors
    # As the weights' own library would do it.
    smoothed = not is_theirs or "reg_token" in tensors
    table = resample_abs_pos_embed(table, list(grid), num_prefix_tokens=extra, antialias=smoothed)
    return tensors | {"pos_embed": table}


def _renamed(tensors: Tensors, rules: dict[str, Any]) -> Tensors:
    for pattern, replacement in rules.items():
        tensors = {re.sub(pattern, replacement, name): tensor for name, tensor in tensors.items()}
    return tensors


def _joined(tensors: Tensors) -> Tensors:
    """timm has one layer for queries, keys and values, and nothing that only pretraining used."""
    tensors = {name: each for name, each in tensors.items() if not name.startswith(("mask_token", "pooler."))}
    for query in [name for name in tensors if ".attn.q." in name]:
        names = [query.replace(".q.", f".{part}.") for part in "qkv"]
        if all(name in tensors for name in names):
            tensors[query.replace(".q.", ".qkv.")] = torch.cat([tensors.pop(name) for name in names])
    if {"reg_token", "pos_embed"} <= tensors.keys():  # there timm gives only the patches a position
        tensors["cls_token"] = tensors["cls_token"] + tensors["pos_embed"][:, :1]
        tensors["pos_embed"] = tensors["pos_embed"][:, 1:]
    return tensors
