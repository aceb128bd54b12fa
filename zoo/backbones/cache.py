"""What a frozen net gave for each sample, so that a run computes it once."""

import hashlib
from collections.abc import Callable

import torch
from torch import Tensor, nn


class FeatureCache:
    """Keyed by the sample's values, in at most `megabytes`. What does not fit is computed each time."""

    def __init__(self, megabytes: float) -> None:
        self._room = megabytes * 2**20
        self._features: dict[tuple[object, ...], Tensor] = {}

    def __call__(self, compute: Callable[[Tensor], Tensor], net: nn.Module, inputs: Tensor) -> Tensor:
        """`compute(inputs)`, which may depend on nothing else but the weights of `net`.

        A GPU is quicker than a look-up, and a net that trains would outdate the cache.
        """
        is_frozen = not any(parameter.requires_grad for parameter in net.parameters())
        if not is_frozen or inputs.device.type != "cpu" or torch.compiler.is_compiling():
            return compute(inputs)
        return torch.cat([self._one(compute, sample) for sample in inputs.split(1)])

    def _one(self, compute: Callable[[Tensor], Tensor], sample: Tensor) -> Tensor:
        """Alone, so that a resumed run, whose cache is empty, rounds as the first did."""
        sample = sample.detach().flatten().view(sample.shape)  # in one layout, whatever the batch had
        digest = hashlib.sha1(sample.float().numpy().data, usedforsecurity=False).digest()
        key = (digest, sample.shape, torch.is_autocast_enabled("cpu"))
        if (features := self._features.get(key)) is None:
            features = compute(sample).clone()
            if features.nbytes <= self._room:
                self._features[key], self._room = features, self._room - features.nbytes
        return features
