"""Folding each BatchNorm into the convolution before it, for passes without gradients.

The pairs are found by watching one pass, so any net will do. No module is changed: the folded weights
stand in at the level of torch's functions, and only on the calling thread.
"""

import inspect
from collections import defaultdict
from collections.abc import Callable, Mapping, Sequence
from contextlib import AbstractContextManager, nullcontext
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional as F
from torch.overrides import TorchFunctionMode
from torch.utils.weak import WeakIdKeyDictionary

from zoo_trainer.hardware.devices import map_tensors
from zoo_trainer.speed import winograd

_CONVOLUTIONS = (torch.conv1d, torch.conv2d, torch.conv3d)
_NORM = inspect.signature(F.batch_norm)
_LOOKS_AT_SHAPE = {"dim", "size", "numel", "stride", "is_contiguous", "is_floating_point", "__len__"}
_ELSEWHERE = 0  # no object has this id


class _Watcher(TorchFunctionMode):
    """Notes where the outputs of each convolution go, and where the inputs of each norm come from."""

    def __init__(self, net: nn.Module) -> None:
        super().__init__()
        self._own = {id(tensor) for tensor in (*net.parameters(), *net.buffers())} | {id(None)}
        self._makers = WeakIdKeyDictionary()  # from an output to the id of its convolution's weight
        self.convolutions: dict[int, tuple[Tensor, Tensor | None]] = {}  # by the id of the weight
        self.norms: dict[int, Mapping[str, Any]] = {}  # by the id of the running mean
        self.readers: dict[int, set[int]] = defaultdict(set)
        self.sources: dict[int, set[int]] = defaultdict(set)

    def __torch_function__(self, func: Any, types: Any, args: Sequence[Any] = (), kwargs: Any = None) -> Any:
        result = func(*args, **kwargs or {})
        name = getattr(func, "__name__", "")
        if func is F.batch_norm:
            call = _NORM.bind(*args, **kwargs or {})
            call.apply_defaults()
            self._note_norm(call.arguments)
        elif name not in _LOOKS_AT_SHAPE and (name != "__get__" or isinstance(result, Tensor)):
            map_tensors((args, kwargs), self.note_read)
        if func in _CONVOLUTIONS and len(args) > 2:
            weight, bias = args[1:3]
            self._makers[result] = id(weight)
            same_bias = self.convolutions.setdefault(id(weight), (weight, bias))[1] is bias
            if not ({id(weight), id(bias)} <= self._own and same_bias and result.ndim == weight.ndim):
                self.note_read(result)
        return result

    def note_read(self, value: Any, reader: int = _ELSEWHERE) -> Any:
        if isinstance(value, Tensor) and value in self._makers:
            self.readers[self._makers[value]].add(reader)
        return value

    def _note_norm(self, call: Mapping[str, Any]) -> None:
        key = id(call["running_mean"])
        tensors = {name: call[name] for name in ("running_mean", "running_var", "weight", "bias")}
        first = self.norms.setdefault(key, tensors | {"eps": call["eps"]})
        fixed = all(id(value) in self._own and value is first[name] for name, value in tensors.items())
        self.note_read(call["input"], key if fixed and not call["training"] else _ELSEWHERE)
        self.sources[key].add(self._makers.get(call["input"], _ELSEWHERE))


class _Folded(TorchFunctionMode):
    def __init__(self, weights: Mapping[int, tuple[Tensor, Tensor]], skipped: set[int]) -> None:
        super().__init__()
        self._weights, self._skipped = weights, skipped
        self._kernels: dict[int, Tensor] = {}  # Winograd's, by the id of the folded weight

    def __torch_function__(self, func: Any, types: Any, args: Sequence[Any] = (), kwargs: Any = None) -> Any:
        if func is F.batch_norm and id(args[1]) in self._skipped:
            return args[0]
        if func in _CONVOLUTIONS and len(args) > 2 and id(args[1]) in self._weights:
            args = (args[0], *self._weights[id(args[1])], *args[3:])
            images, weight, bias, *geometry = args
            is_plain = not kwargs and not torch.is_grad_enabled()
            if is_plain and winograd.suits(weight, *geometry) and winograd.gains_on(images):
                if id(weight) not in self._kernels:
                    self._kernels[id(weight)] = winograd.kernels_of(weight)
                return winograd.with_kernels(images, self._kernels[id(weight)], bias)
        return func(*args, **kwargs or {})


@torch.no_grad()
def folded_norms(net: nn.Module, trial: Callable[[], Any]) -> AbstractContextManager[Any]:
    """A context for passes like `trial`, which calls the net in eval mode on a small batch.

    It can be entered again and again, until the weights change.
    """
    if not any(hasattr(module, "running_var") for module in net.modules()):  # frozen norms too
        return nullcontext()
    try:
        with _Watcher(net) as watcher:
            outputs = trial()
    except Exception:  # if it is more than the small batch's fault, the real pass will raise it
        return nullcontext()
    map_tensors(outputs, watcher.note_read)
    pairs = {
        convolution: norm
        for convolution, (norm, *others) in watcher.readers.items()
        if not others and watcher.sources.get(norm) == {convolution}
    }
    weights = {key: _fold(watcher.norms[norm], *watcher.convolutions[key]) for key, norm in pairs.items()}
    return _Folded(weights, set(pairs.values())) if pairs else nullcontext()


def _fold(norm: Mapping[str, Any], weight: Tensor, bias: Tensor | None) -> tuple[Tensor, Tensor]:
    scale = (norm["running_var"] + norm["eps"]).rsqrt()
    if norm["weight"] is not None:
        scale = scale * norm["weight"]
    shift = scale * (-norm["running_mean"] if bias is None else bias - norm["running_mean"])
    if norm["bias"] is not None:
        shift = shift + norm["bias"]
    # `empty_like` keeps a channels-last layout, which a 1x1 kernel's product would lose.
    folded = torch.mul(weight, scale.view(-1, *[1] * (weight.ndim - 1)), out=torch.empty_like(weight))
    return folded, shift.to(weight.dtype)
