"""What a model file remembers of its classes' features, so that a class can be added without their samples.

Each class is a Gaussian. They share one covariance, which is kept as its main axes and a diagonal.
"""

import base64
from collections.abc import Mapping, Sequence
from typing import Any

import safetensors.torch
import torch
from torch import Tensor

from zoo_trainer.errors import ZooError

KEY = "class_statistics"  # in a model file's metadata
MOST_VALUES = 2_000_000  # of the means, which lie in the file's header

_AXES = 48
_MOST_DRAWN, _DRAWN_IN_ALL = 200, 50_000


def describe(features: Tensor, targets: Tensor, classes: Sequence[str]) -> dict[str, Any]:
    """As JSON."""
    features, targets = features.float().cpu(), targets.cpu()
    counts = targets.bincount(minlength=len(classes))
    means = features.new_zeros(len(classes), features.shape[1]).index_add_(0, targets, features)
    means /= counts.clamp(min=1)[:, None]
    apart = (features - means[targets]) / max(len(targets) - int(counts.count_nonzero()), 1) ** 0.5
    apart = apart[:: (step := -(-len(apart) // 4096))] * step**0.5
    _, sizes, directions = torch.linalg.svd(apart, full_matrices=False)
    axes = sizes[:_AXES, None] * directions[:_AXES]
    rest = (apart.square().sum(0) - axes.square().sum(0)).clamp(min=0).sqrt()
    unit = max(float(means.abs().max()), float(axes.abs().max()), 1e-30)  # so that half precision holds them
    tensors = {"means": means, "axes": axes, "rest": rest}
    packed = safetensors.torch.save(
        {name: (each / unit).half().contiguous() for name, each in tensors.items()}
    )
    return {
        "classes": list(classes),
        "counts": counts.tolist(),
        "unit": unit,
        "tensors": base64.b64encode(packed).decode(),
    }


def draw(
    statistics: Mapping[str, Any], classes: Sequence[str], width: int, seed: int
) -> tuple[Tensor, Tensor]:
    """Made-up features of the remembered classes, with their indexes in `classes`."""
    try:
        stored = safetensors.torch.load(base64.b64decode(statistics["tensors"]))
        means, axes, rest = (stored[name].float() * statistics["unit"] for name in ("means", "axes", "rest"))
        places = torch.tensor([classes.index(name) for name in statistics["classes"]])
        most = max(min(_MOST_DRAWN, _DRAWN_IN_ALL // len(places)), 1)
        own = torch.arange(len(places)).repeat_interleave(torch.tensor(statistics["counts"]).clamp(max=most))
    except Exception as error:
        raise ZooError(f"The loaded weights' {KEY} are damaged ({error}). Copy the file again.") from error
    if means.shape[1] != width:
        raise ZooError("keep_classes needs the net that the loaded weights are for. Leave its options alone.")
    generator = torch.Generator().manual_seed(seed)
    along, across = (torch.randn(len(own), size, generator=generator) for size in (len(axes), width))
    return means[own] + along @ axes + across * rest, places[own]
