"""A bare `nn.Module` as a task: a subclass of that task's base class, whose `build` makes the module."""

import functools
from dataclasses import dataclass
from typing import Any


@dataclass(frozen=True)
class BareNet:
    """A record's target. Unlike the class that it stands for, it can be sent to other processes."""

    base: str  # "module:Class"
    name: str
    net: Any  # a module, or a class or function that makes one; None where an exported graph does its work

    def task_class(self, base: type) -> type:
        return _subclass(base, self)


@functools.lru_cache(maxsize=4)
def _subclass(base: Any, bare: BareNet) -> type:
    from torch import nn

    from zoo.nets import built_with

    def build(task: Any, **sizes: int) -> Any:
        if bare.net is None:
            return nn.Linear(1, 1)  # a task knows its device by a parameter
        return bare.net if isinstance(bare.net, nn.Module) else built_with(bare.net, sizes, bare.name)

    return type(bare.name, (base,), {"build": build, "tries_net": bare.net is not None})
