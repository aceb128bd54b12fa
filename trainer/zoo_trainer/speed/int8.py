"""Linear layers in 8-bit integers, which an x86 CPU multiplies sooner, for passes without gradients.

No module is changed: the rounded weights stand in at the level of torch's functions.
"""

import logging
from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager, nullcontext
from contextvars import ContextVar
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional as F
from torch.overrides import TorchFunctionMode

log = logging.getLogger("zoo")

_WIDE = 256  # inputs and outputs; narrower layers gain less than the rounding costs
_LEAST_SHARE = 0.5  # of a net's weights, in such layers
_MOST_ERROR = 0.02  # of the variance between samples' features
_WEIGHT_LEVELS = 63  # seven bits, since AVX2 adds pairs of products in 16
_is_suspended = ContextVar("is_suspended", default=False)


class _Layer:
    def __init__(self, weight: Tensor) -> None:
        self._scales = weight.abs().amax(1).clamp(min=1e-12) / _WEIGHT_LEVELS
        levels = (weight / self._scales[:, None]).round().to(torch.int8)
        self._packed = torch.ops.onednn.qlinear_prepack(levels, None)
        self._zeros = torch.zeros(len(weight), dtype=torch.long)

    def __call__(self, inputs: Tensor, bias: Tensor | None) -> Tensor:
        """Each row has its own scale, so no sample depends on the others in its batch."""
        rows = inputs.reshape(-1, inputs.shape[-1])
        scales = torch.maximum(rows.amax(1), -rows.amin(1)).clamp_(min=1e-12)[:, None] / 127
        levels = torch.addcmul(rows.new_tensor(128.5), rows, scales.reciprocal()).to(torch.uint8)
        weights = self._packed, self._scales, self._zeros
        outputs = torch.ops.onednn.qlinear_pointwise(
            levels, 1.0, 128, *weights, None, 1.0, 0, torch.float32, "none", [], ""
        )
        outputs = outputs.mul_(scales) if bias is None else torch.addcmul(bias, outputs, scales, out=outputs)
        return outputs.view(*inputs.shape[:-1], -1)


class _Rounded(TorchFunctionMode):
    def __init__(self, weights: Sequence[Tensor]) -> None:
        super().__init__()
        self._layers = {id(weight): _Layer(weight) for weight in weights}

    def __torch_function__(self, func: Any, types: Any, args: Sequence[Any] = (), kwargs: Any = None) -> Any:
        if func is F.linear and len(args) == 3 and id(args[1]) in self._layers and not _is_suspended.get():
            return self._layers[id(args[1])](args[0], args[2])
        return func(*args, **kwargs or {})


@contextmanager
def suspended() -> Iterator[None]:
    """For results that are kept, and later taken for exact ones."""
    token = _is_suspended.set(True)
    try:
        yield
    finally:
        _is_suspended.reset(token)


@torch.no_grad()
def where_it_holds(net: nn.Module, trial: Callable[[], Tensor]) -> AbstractContextManager[Any]:
    """A context for passes like `trial`, which gives a row of features for each of some real samples.

    It changes nothing where the net would not gain, or where rounding moves those features too far.
    """
    linear = (layer.weight for layer in net.modules() if isinstance(layer, nn.Linear))
    weights = [each for each in linear if min(each.shape) >= _WIDE and each.dtype == torch.float32]
    gains = sum(map(torch.numel, weights)) > _LEAST_SHARE * sum(map(torch.numel, net.parameters()))
    if not (gains and weights[0].is_cpu and torch.backends.cpu.get_cpu_capability().startswith("AVX")):
        return nullcontext()
    exact = trial()
    try:
        with _Rounded(weights) as rounded:
            error = float((trial() - exact).square().mean() / exact.var(0).mean())
    except (RuntimeError, AttributeError) as failure:  # a torch that was built without these kernels
        log.debug(f"int8 is not available: {failure!r}")
        return nullcontext()
    if not error <= _MOST_ERROR:
        log.debug(f"int8 would move the features by {error:.1%} of their variance, so it is not used.")
        return nullcontext()
    if error:
        log.info(f"The fit reads in int8, which moved a trial's features by {error:.1%} of their variance.")
    return rounded
