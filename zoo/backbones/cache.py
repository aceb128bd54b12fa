"""What a frozen net gave for each sample, so that it is computed once."""

from collections.abc import Callable

import torch
from torch import Tensor, nn

from zoo.base.bounded_cache import FEATURES
from zoo_trainer.speed import int8
from zoo_trainer.speed.stored_outputs import StoredOutputs, digest, worth_storing

_MOST_SHAPES = 4  # of samples that go to the disk, since each costs one more pass


class FeatureCache:
    """Keyed by the sample's values, in at most `megabytes` of memory, and on disk for later runs."""

    def __init__(self, megabytes: float) -> None:
        self._room, self._is_on = megabytes * 2**20, megabytes > 0
        self._features: dict[tuple[bytes, bool], Tensor] = {}
        self._stored: dict[tuple[object, ...], StoredOutputs] = {}

    def __call__(self, compute: Callable[[Tensor], Tensor], net: nn.Module, inputs: Tensor) -> Tensor:
        """`compute(inputs)`, which may depend on nothing else but the weights of `net`.

        A GPU is quicker than a look-up, and a net that trains would outdate the cache.
        """
        is_frozen = not any(parameter.requires_grad for parameter in net.parameters())
        if not is_frozen or inputs.device.type != "cpu" or torch.compiler.is_compiling():
            return compute(inputs)
        with int8.suspended():
            return torch.cat([self._one(compute, net, sample) for sample in inputs.split(1)])

    def _one(self, compute: Callable[[Tensor], Tensor], net: nn.Module, sample: Tensor) -> Tensor:
        """Alone, so that it is rounded in the same way whatever the cache holds already."""
        sample = sample.detach().flatten().view(sample.shape)  # in one layout, whatever the batch had
        key = (digest(sample), torch.is_autocast_enabled("cpu"))
        if (features := self._features.get(key)) is not None:
            return features
        stored = self._on_disk(compute, net, sample)
        if (features := stored.load(key[0]) if stored else None) is None:
            features = compute(sample).clone()
            if stored:
                stored.store(key[0], features)
        if features.nbytes <= self._room:
            self._features[key], self._room = features, self._room - features.nbytes
        return features

    def _on_disk(
        self, compute: Callable[[Tensor], Tensor], net: nn.Module, sample: Tensor
    ) -> StoredOutputs | None:
        kind = (sample.shape, sample.dtype, torch.is_autocast_enabled("cpu"))
        is_new = kind not in self._stored and len(self._stored) < _MOST_SHAPES
        if is_new and self._is_on and worth_storing(net, sample):
            self._stored[kind] = StoredOutputs(FEATURES, [*net.parameters(), *net.buffers()], compute, sample)
        return self._stored.get(kind)
