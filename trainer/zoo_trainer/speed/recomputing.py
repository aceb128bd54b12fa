"""Activation checkpointing: blocks keep only their inputs, and run again in the backward pass."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager, nullcontext
from functools import partial
from typing import Any
from unittest import mock

import torch
from torch import nn
from torch.utils.checkpoint import checkpoint

from zoo_trainer.contract.task import Task
from zoo_trainer.errors import ZooError, listing
from zoo_trainer.globs import modules_matching
from zoo_trainer.layers import statistics_kept
from zoo_trainer.options import is_redeclared


def blocks_to_recompute(task: Task) -> list[nn.Module]:
    asked = task.options.activation_checkpointing
    if not asked or is_redeclared(type(task.options), "activation_checkpointing"):
        return []
    modules = dict(task.named_modules())
    known = f"`zoo info` shows its layers, such as {listing(list(modules)[1:], 4)}."
    globs = task.checkpoint_blocks if asked is True else asked
    if not globs:
        raise ZooError(
            "This model names no blocks to compute twice. Give them as globs: "
            f"""--set 'activation_checkpointing=["blocks.*"]'. {known}"""
        )
    blocks = []
    for glob in globs:
        found = [modules[name] for name in modules_matching(modules, glob, task.network)]
        if not found:
            raise ZooError(f"activation_checkpointing: '{glob}' matches no module of this model. {known}")
        # A list of blocks is never called itself.
        blocks += [b for m in found for b in (m.children() if isinstance(m, nn.ModuleList) else [m])]
    return list(dict.fromkeys(blocks))


@contextmanager
def recomputed(blocks: Sequence[nn.Module]) -> Iterator[None]:
    """In place, so that the blocks' tensors keep their names."""
    with ExitStack() as undo:
        for block in blocks:
            undo.enter_context(mock.patch.object(block, "forward", partial(_twice, block, block.forward)))
        yield


def _twice(block: nn.Module, forward: Callable[..., Any], /, *inputs: Any, **named: Any) -> Any:
    if not torch.is_grad_enabled():
        return forward(*inputs, **named)
    return checkpoint(
        partial(forward, **named),
        *inputs,
        use_reentrant=False,
        context_fn=lambda: (nullcontext(), statistics_kept(block)),
    )
