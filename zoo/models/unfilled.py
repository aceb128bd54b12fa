"""Building a net without drawing the random weights that a load is about to replace."""

import weakref
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any, TypeVar

import torch
from torch import Tensor, nn
from torch.overrides import TorchFunctionMode

Net = TypeVar("Net", bound=nn.Module)

_DRAWS = {"uniform_", "normal_", "kaiming_uniform_", "trunc_normal_"}
# These write only to the tensor itself. Truncated normals are made with them.
_REWRITES = {*_DRAWS, "erfinv_", "mul_", "add_", "div_", "clamp_", "zero_", "fill_", "constant_"}
_SIZES = {"size", "dim", "numel", "is_floating_point", "__len__", "requires_grad_"}


def built_unfilled(build: Callable[[], Net]) -> Net | None:
    """The net with arbitrary values in its parameters, all of which the caller must overwrite.

    None if anything else about it could differ from a net that was built as usual.
    """
    try:
        with _DrawsSkipped() as mode:
            net = build()
    except _ValuesNeeded:
        return None
    hidden = set(mode.skipped) - set(map(id, net.parameters()))
    return None if hidden else net


class _ValuesNeeded(BaseException):
    """Not an `Exception`, which the net's own code might catch."""


class _DrawsSkipped(TorchFunctionMode):
    def __init__(self) -> None:
        super().__init__()
        self.skipped: weakref.WeakValueDictionary[int, Tensor] = weakref.WeakValueDictionary()
        self._generator: Tensor | None = None  # its state at the first skipped draw

    def __torch_function__(
        self, func: Any, types: Any, args: Sequence[Any] = (), kwargs: Mapping[str, Any] | None = None
    ) -> Any:
        name, kwargs = getattr(func, "__name__", ""), kwargs or {}
        first = args[0] if args else kwargs.get("tensor")
        if name in _DRAWS and type(first) is nn.Parameter and kwargs.get("generator") is None:
            self.skipped[id(first)] = first
            if self._generator is None:
                self._generator = torch.get_rng_state()
        if name in _REWRITES and id(first) in self.skipped:
            return first
        is_skipped = any(id(each) in self.skipped for each in _flat([*args, *kwargs.values()]))
        if is_skipped and name not in _SIZES and name != "__get__":
            raise _ValuesNeeded
        result = func(*args, **kwargs)
        if is_skipped and name == "__get__" and isinstance(result, Tensor):  # `.data`, unlike `.shape`
            raise _ValuesNeeded
        # Later draws are not those of a usual build, and may be kept where no load reaches.
        if self._generator is not None and not torch.equal(self._generator, torch.get_rng_state()):
            raise _ValuesNeeded
        return result


def _flat(values: Sequence[Any]) -> Iterator[Any]:
    for value in values:
        yield from _flat(value) if isinstance(value, list | tuple) else (value,)
