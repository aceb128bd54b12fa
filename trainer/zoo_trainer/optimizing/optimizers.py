"""One of a task's optimizers: its parameter groups, rate and state."""

from collections import defaultdict
from collections.abc import Iterator, Mapping
from typing import Any

import msgspec
import torch
from torch import Tensor, nn

from zoo_trainer.contract.task import Optim, Task
from zoo_trainer.errors import ZooError
from zoo_trainer.globs import select
from zoo_trainer.optimizing.schedules import batch_factor, check_schedule, rate_factor
from zoo_trainer.timeline import Timeline


def parameters_of(declared: Optim) -> list[nn.Parameter]:
    single = isinstance(declared.parameters, nn.Module | nn.Parameter)
    parts: Any = [declared.parameters] if single else declared.parameters
    found = (p for part in parts for p in (part.parameters() if isinstance(part, nn.Module) else [part]))
    return list(dict.fromkeys(found))


def _undecayed(task: Task, rule: str) -> set[nn.Parameter]:
    if rule == "vectors":
        return {parameter for parameter in task.parameters() if parameter.ndim <= 1}
    if rule == "none":
        return set()
    # By name, to cover other libraries' norms that subclass none of torch's.
    norms = (m for m in task.modules() if any("Norm" in kind.__name__ for kind in type(m).__mro__))
    return {
        parameter for norm in norms for parameter in norm.parameters(recurse=False) if parameter.ndim <= 1
    }


def _multipliers(task: Task, globs: Mapping[str, float]) -> dict[nn.Parameter, float]:
    """Where several globs match a parameter, the last counts."""
    named = dict(task.named_parameters(remove_duplicate=False))
    return {
        named[name]: factor
        for glob, factor in globs.items()
        for name in select(named, glob, task.network, "lr_multipliers")
    }


class Optimizer:
    def __init__(self, name: str, declared: Optim, task: Task) -> None:
        self.name = name
        self.declared = declared
        try:
            self.options = msgspec.structs.replace(task.options, **declared.overrides)
        except TypeError as error:
            raise ZooError(f"The optimizer '{name}' overrides an unknown option: {error}.") from error
        check_schedule(self.options)
        self.parameters = parameters_of(declared)
        if not self.parameters:
            raise ZooError(f"The optimizer '{name}' has no parameters. Check the task's `optimizers`.")
        if not set(self.parameters) <= set(task.parameters()):
            raise ZooError(
                f"The optimizer '{name}' has parameters that are not the task's, so none saves them."
            )
        undecayed = _undecayed(task, self.options.no_decay)
        multipliers = _multipliers(task, self.options.lr_multipliers)
        groups = defaultdict(list)
        for parameter in self.parameters:
            decay = 0.0 if parameter in undecayed else self.options.weight_decay
            groups[multipliers.get(parameter, 1.0), decay].append(parameter)
        self.algorithm = self._build(
            [{"params": held, "multiplier": m, "weight_decay": decay} for (m, decay), held in groups.items()]
        )
        self.rate = 0.0
        self.trainable: list[nn.Parameter] = []

    def _build(self, groups: list[dict[str, Any]]) -> torch.optim.Optimizer:
        options = self.options
        fused = options.fused and all(p.is_floating_point() and not p.is_mps for p in self.parameters)
        if options.optimizer == "sgd":
            nesterov = options.nesterov and options.momentum > 0
            kernel: dict[str, Any] = {"fused" if fused else "foreach": True}
            return torch.optim.SGD(groups, 1.0, options.momentum, nesterov=nesterov, **kernel)
        if options.optimizer == "rmsprop":
            return torch.optim.RMSprop(groups, 1.0, eps=options.eps, momentum=options.momentum, foreach=True)
        kind = torch.optim.Adam if options.optimizer == "adam" else torch.optim.AdamW
        return kind(groups, 1.0, options.betas, options.eps, fused=fused or None)

    def rewire(self, stage: str) -> None:
        """Take up the parameters that train in `stage`."""
        active = self.declared.stage in ("", stage)
        self.trainable = [parameter for parameter in self.parameters if active and parameter.requires_grad]

    def set_rate(self, timeline: Timeline, step: int, span: int, plateaus: int, batch_size: int) -> None:
        own = self.declared.schedule
        factor = own(step, span) if own else rate_factor(self.options, timeline, step, span, plateaus)
        self.rate = self.options.lr * self.declared.lr_scale * batch_factor(self.options, batch_size) * factor
        for group in self.algorithm.param_groups:
            group["lr"] = self.rate * group["multiplier"]

    def step(self, scaler: torch.GradScaler | None) -> None:
        if all(parameter.grad is None for parameter in self.trainable):
            return
        if self.options.optimizer == "sgd" and self.options.momentum:
            self._start_momenta()
        if scaler:
            scaler.unscale_(self.algorithm)
        if self.options.clip_norm:
            nn.utils.clip_grad_norm_(self.trainable, self.options.clip_norm)
        if scaler:
            scaler.step(self.algorithm)
        else:
            self.algorithm.step()

    def _start_momenta(self) -> None:
        """Fused SGD cannot start some parameters later than others, as a stage or a rare branch does."""
        state = self.algorithm.state
        if len(state) < len(self.parameters):
            for parameter in self.trainable:
                if parameter.grad is not None and parameter not in state:
                    state[parameter]["momentum_buffer"] = torch.zeros_like(parameter)

    def _numbered(self) -> Iterator[tuple[int, nn.Parameter]]:
        """As a `state_dict` numbers them: in the order of their groups."""
        return enumerate(parameter for group in self.algorithm.param_groups for parameter in group["params"])

    def moments_by_parameter(self, state: Mapping[int, Any]) -> dict[nn.Parameter, Any]:
        return {parameter: state[number] for number, parameter in self._numbered() if number in state}

    def take_moments(self, moments: Mapping[nn.Parameter, Any]) -> None:
        self.load_state_dict({number: moments[p] for number, p in self._numbered() if p in moments})

    def state_dict(self) -> dict[int, Any]:
        """Moments alone: the rest follows from the options."""
        return self.algorithm.state_dict()["state"]

    def load_state_dict(self, state: dict[int, Any]) -> None:
        self.algorithm.load_state_dict({**self.algorithm.state_dict(), "state": state})
        for parameter, moments in self.algorithm.state.items():
            for key, moment in moments.items():
                # Fused kernels pair elements by address, so moments must be laid out as their parameter is.
                if isinstance(moment, Tensor) and moment.ndim > 1 and moment.shape == parameter.shape:
                    moments[key] = torch.empty_like(parameter).copy_(moment)
