"""A frozen net's output for each sample, kept across runs under the content of both."""

import hashlib
from collections.abc import Callable, Iterable
from typing import Protocol

import safetensors.torch
import torch
from torch import Tensor, nn

_LEAST_WEIGHTS = 1_000_000  # a smaller net is about as quick as the disk


class Store(Protocol):
    def load(self, key: bytes) -> bytes | None: ...

    def store(self, key: bytes, data: bytes) -> None: ...


def digest(*tensors: Tensor) -> bytes:
    """Of their values, shapes and types, in whatever layout they are."""
    summed = hashlib.sha1(usedforsecurity=False)
    for tensor in tensors:
        summed.update(f"{tensor.dtype}{tensor.shape}".encode())
        flat = tensor.new_empty(tensor.numel())
        flat.view(tensor.shape).copy_(tensor.detach())
        summed.update(flat.view(torch.uint8).numpy().data)
    return summed.digest()


def worth_storing(net: nn.Module, inputs: object) -> bool:
    return _can_probe(inputs) and sum(map(torch.numel, net.parameters())) >= _LEAST_WEIGHTS


def _can_probe(inputs: object) -> bool:
    """Whether any values are valid in such inputs, as in pictures and sound but not in tokens."""
    return (
        isinstance(inputs, Tensor)
        and inputs.is_cpu
        and (inputs.is_floating_point() or inputs.dtype == torch.uint8)
    )


def probe_like(inputs: Tensor) -> Tensor:
    """A batch of one made-up sample, which is always the same."""
    values = torch.rand(1, *inputs.shape[1:], generator=torch.Generator().manual_seed(0))
    return (values if inputs.is_floating_point() else 255 * values).to(inputs.dtype)


class StoredOutputs:
    """For one net and one shape of sample.

    Its key holds the net's answer to a made-up sample, which moves with all that the weights do not tell: the
    net's code and settings, the precision and the CPU's rounding.
    """

    def __init__(
        self, store: Store, weights: Iterable[Tensor], compute: Callable[[Tensor], Tensor], inputs: Tensor
    ) -> None:
        self._store = store
        with torch.random.fork_rng([]):
            self._net = digest(*weights, compute(probe_like(inputs)))

    def load(self, sample: bytes) -> Tensor | None:
        data = self._store.load(self._net + sample)
        if not data:
            return None
        stored = safetensors.torch.load(data)
        return stored["values"].permute(stored["order"].argsort().tolist())

    def store(self, sample: bytes, output: Tensor) -> None:
        # The layout decides how later layers round. `Tensor.dim_order` would import sympy to tell it.
        order = sorted(range(output.ndim), key=output.stride, reverse=True)
        stored = {"values": output.detach().permute(order).contiguous(), "order": torch.tensor(order)}
        self._store.store(self._net + sample, safetensors.torch.save(stored))
