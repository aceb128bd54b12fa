"""Weights in the layout of the authors' code and of PaddleGAN."""

import re
from dataclasses import replace

from torch import Tensor

from zoo import Weights

_NET = re.compile(r"^(?:module\.)?(?:net)?([GD]_[AB])\.(?:module\.)?")
_STATISTICS = ("running_mean", "running_var", "num_batches_tracked")


def _by_net(tensors: dict[str, Tensor]) -> dict[str, Tensor]:
    """Under the task's names. A lone generator becomes G_A, whichever way it was trained."""
    if "model.1.weight" in tensors:
        return {f"G_A.{name}": tensor for name, tensor in tensors.items()}
    return {_NET.sub(r"\1.", name): tensor for name, tensor in tensors.items()}


def identify(weights: Weights) -> str:
    tensors = _by_net(weights.tensors)
    first = tensors.get("G_A.model.1.weight")
    known = first is not None and first.shape[2:] == (7, 7) and "G_A.model.10.conv_block.1.weight" in tensors
    return "cyclegan" if known else ""


def interpret(weights: Weights) -> Weights:
    """Adds the options that the shapes tell."""
    if weights.model or not identify(weights):
        return weights
    tensors = _by_net(weights.tensors)
    generator, critic = (_kernels(tensors, net) for net in ("G_A", "D_A"))
    options = {
        "width": len(generator[0]),
        "blocks": sum(
            bool(re.fullmatch(r"G_A\.model\.\d+\.conv_block\.1\.weight", name)) for name in tensors
        ),
        "channels_a": generator[0].shape[1],
        "channels_b": len(generator[-1]),
        "upsampling": "transposed",
        "one_way": not _kernels(tensors, "G_B"),
    }
    if critic:
        options |= {"discriminator_width": len(critic[0]), "discriminator_layers": len(critic) - 2}
    return replace(weights, tensors=tensors, options=options | weights.options)


def _kernels(tensors: dict[str, Tensor], net: str) -> list[Tensor]:
    """Those outside the residual blocks, in the net's order."""
    matches = (re.fullmatch(rf"{net}\.model\.(\d+)\.weight", name) for name in tensors)
    numbered = sorted((int(match[1]), match[0]) for match in matches if match)
    return [tensors[name] for _, name in numbered if tensors[name].ndim == 4]


def without_idle_norms(tensors: dict[str, Tensor]) -> dict[str, Tensor]:
    """Drops what instance norms never use: old PyTorch's statistics, and Paddle's constant scale and bias.

    A norm that has learned its scale stays, and stops the load: those weights are another architecture's.
    """

    def is_idle(name: str) -> bool:
        layer, _, leaf = name.rpartition(".")
        scale, bias = (
            tensors.get(f"{layer}.scale", tensors.get(f"{layer}.weight")),
            tensors.get(f"{layer}.bias"),
        )
        if scale is None or bias is None:
            return leaf in _STATISTICS
        return scale.ndim == 1 and bool((scale == 1).all()) and not bias.any()

    return {name: tensor for name, tensor in tensors.items() if not is_idle(name)}
