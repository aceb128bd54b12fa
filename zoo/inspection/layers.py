"""A task's layers by the names that users give, and hooks on them."""

from collections.abc import Callable, Iterator, Mapping
from contextlib import ExitStack, contextmanager
from functools import partial
from typing import Any

import torch
from torch import Tensor, nn

from zoo_trainer.contract.task import Task
from zoo_trainer.errors import ZooError, listing, suggest

Layers = Mapping[str, nn.Module]


def layers_of(task: Task) -> dict[str, nn.Module]:
    """Without the training-only parts, and without the prefix `network` where names stay distinct."""
    left_out = tuple(f"{name}." for name in task.training_only)
    modules = {n: module for n, module in task.named_modules() if n and not f"{n}.".startswith(left_out)}
    short = {name.removeprefix(f"{task.network}."): module for name, module in modules.items()}
    return short if len(short) == len(modules) else modules


def find_layer(task: Task, layers: Layers, name: str) -> str:
    for form in (name, name.removeprefix(f"{task.network}.")):
        if form in layers:
            return form
    parent = name.rpartition(".")[0]
    while parent and parent not in layers:
        parent = parent.rpartition(".")[0]
    beside = [known for known in layers if known.rpartition(".")[0] == parent and known != task.network]
    near = suggest(name, layers)
    offer = near if "Did you" in near else f" There are {listing(beside, 12)}."
    raise ZooError(f"The model has no layer '{name}'.{offer} `zoo info` lists them, with --depth for more.")


def first_tensor(value: Any) -> Tensor | None:
    if isinstance(value, Tensor):
        return value
    items = value.values() if isinstance(value, Mapping) else value if isinstance(value, list | tuple) else ()
    return next((found for item in items if (found := first_tensor(item)) is not None), None)


@contextmanager
def hooked(
    layers: Layers, before: Callable[..., Any] | None = None, after: Callable[..., Any] | None = None
) -> Iterator[None]:
    """Calls `before(name, inputs)` and `after(name, output)`, which may return another output."""

    def on_input(name: str, module: nn.Module, inputs: Any, named: Any) -> None:
        if before:
            before(name, (*inputs, *named.values()))

    def on_output(name: str, module: nn.Module, inputs: Any, output: Any) -> Any:
        return after(name, output) if after else None

    with ExitStack() as hooks:
        for name, module in layers.items():
            if not isinstance(module, torch.jit.ScriptModule):  # which takes no hooks
                hooks.enter_context(
                    module.register_forward_pre_hook(partial(on_input, name), with_kwargs=True)
                )
                hooks.enter_context(module.register_forward_hook(partial(on_output, name)))
        yield
