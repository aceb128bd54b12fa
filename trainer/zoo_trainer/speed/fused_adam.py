"""Fused Adam without the bookkeeping that torch repeats at every step, which is much of a tiny net's time."""

from collections.abc import Callable
from functools import partial
from typing import Any

import torch


def direct_step(optimizer: torch.optim.Optimizer) -> Callable[[], bool] | None:
    """A function that does just what `optimizer.step` would, if the optimizer is fused Adam.

    It covers the parameters that have gradients now, and must have had a step with those. While other
    parameters have them, it does nothing and returns False.
    """
    if not isinstance(optimizer, torch.optim.Adam) or not optimizer.defaults["fused"]:
        return None
    everyone = [parameter for group in optimizer.param_groups for parameter in group["params"]]
    if len({(parameter.device, parameter.dtype) for parameter in everyone}) > 1:
        return None
    used = [parameter.grad is not None for parameter in everyone]
    kernel = torch._fused_adamw_ if isinstance(optimizer, torch.optim.AdamW) else torch._fused_adam_
    calls: list[tuple[Any, ...]] = []
    counts = []
    for group in optimizer.param_groups:
        if parameters := [parameter for parameter in group["params"] if parameter.grad is not None]:
            means, squares, steps = (
                [optimizer.state[parameter][key] for parameter in parameters]
                for key in ("exp_avg", "exp_avg_sq", "step")
            )
            settings = dict(zip(("beta1", "beta2"), group["betas"], strict=True))
            settings |= {name: group[name] for name in ("weight_decay", "eps", "amsgrad", "maximize")}
            calls.append((group, parameters, partial(kernel, **settings), (means, squares, [], steps)))
            counts += steps
    # One tensor for all step counts, so that one addition advances them.
    joined = torch.stack(counts)
    for count, view in zip(counts, joined, strict=True):
        count.data = view

    def step() -> bool:
        if [parameter.grad is not None for parameter in everyone] != used:
            return False
        with torch.no_grad():
            joined.add_(1)
            for group, parameters, call, moments in calls:
                call(parameters, [parameter.grad for parameter in parameters], *moments, lr=group["lr"])
        return True

    return step
