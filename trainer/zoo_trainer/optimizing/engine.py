"""One training step: from a task's Updates to changed weights."""

from collections.abc import Callable, Iterator, Mapping
from contextlib import closing
from typing import Any

import torch
from torch import Tensor

from zoo_trainer.contract.task import Task, Update, overrides
from zoo_trainer.errors import ZooError, suggest
from zoo_trainer.hardware.devices import Placement
from zoo_trainer.hardware.distributed import world_size
from zoo_trainer.hardware.exchange import Exchange
from zoo_trainer.optimizing.optimizers import Optimizer
from zoo_trainer.optimizing.step_values import StepValues

# Passes a batch's Updates on, with terms that are not the task's own, such as a teacher's.
ExtraTerms = Callable[[Any, Iterator[Update]], Iterator[Update]]


def _autocast_depth() -> int:
    torch.autocast_increment_nesting()
    return torch.autocast_decrement_nesting()


def _backward(loss: Tensor, parameters: list[torch.nn.Parameter], update: Update) -> None:
    try:
        loss.backward(inputs=parameters)
    except RuntimeError as error:
        if "a second time" not in str(error) and "modified by an inplace operation" not in str(error):
            raise
        raise ZooError(
            f"The graph of {', '.join(update.terms)} is used up or out of date. Run the net again after each "
            "Update that passed through it or changed it, and `detach` what an Update should not reach. "
            f"PyTorch says: {str(error).split('. ')[0]}."
        ) from error


class Engine:
    def __init__(self, task: Task, placement: Placement, extra_terms: ExtraTerms | None = None) -> None:
        self._task = task
        self._extra_terms = extra_terms
        self._placement = placement
        self.optimizers = {name: Optimizer(name, optim, task) for name, optim in task.optimizers().items()}
        self._scalers: dict[str, torch.GradScaler] = {}
        self._exchanges: dict[tuple[Optimizer, ...], Exchange] = {}
        # The Updates of an accumulated step so far, each with its own gradients: an optimizer may recur.
        self._window: list[tuple[list[Optimizer], list[Tensor | None]]] = []
        self._ranks = world_size()
        self.mark: Callable[[str], None] = lambda phase: None  # told as each phase of a step ends
        self._has_one_update = not overrides(task, "step")
        self._acts_after_updates = overrides(task, "after_update") or any(
            hasattr(criterion, "after_update") for criterion in task.criterion.values()
        )

    def rewire(self) -> None:
        self._exchanges.clear()  # an old one would not sync newly unfrozen parameters
        for optimizer in self.optimizers.values():
            optimizer.rewire(self._task.progress.stage)
        if not any(optimizer.trainable for optimizer in self.optimizers.values()):
            raise ZooError("Every parameter is frozen, so there is nothing to train. Freeze fewer.")

    def run_micro_batch(self, batch: Any, share: float, values: StepValues, opens_step: bool) -> None:
        """Train on one micro-batch of a step, which holds `share` of its samples."""
        closes_step, position = self._task.progress.closes_step, 0
        with closing(self._updates(batch)) as updates:  # type: ignore[type-var]
            for update in updates:
                values.terms.update(dict.fromkeys(update.terms))
                values.add(update.terms, share)
                values.add(update.log, share)
                self.mark("forward")
                group = self._named(update)
                if opens_step:
                    self._window.append((group, []))
                elif position >= len(self._window) or self._window[position][0] != group:
                    raise self._uneven_window()
                self._apply(update, position, share, closes_step)
                position += 1
        if position != len(self._window):
            raise self._uneven_window()
        if closes_step:
            self._window.clear()

    def _updates(self, batch: Any) -> Iterator[Update]:
        steps = self._task.step(batch)
        if not isinstance(steps, Iterator):
            raise ZooError(f"{type(self._task).__name__}.step must `yield` each Update, not return it.")
        if self._extra_terms:
            steps = self._extra_terms(batch, steps)
        while True:
            # Around each `next` alone, so that neither backward nor the optimizer runs under autocast.
            with self._placement.autocast():
                depth = _autocast_depth()
                try:
                    update = next(steps)
                except StopIteration:
                    return
                if not torch.is_grad_enabled() or _autocast_depth() != depth:
                    mode = "autocast" if torch.is_grad_enabled() else "no_grad"
                    getattr(steps, "close", lambda: None)()
                    raise ZooError(
                        f"{type(self._task).__name__}.step yields inside `{mode}`, which would leak into "
                        "the trainer. Move the `yield` out of the `with` block."
                    )
            if not isinstance(update, Update) or not isinstance(update.terms, Mapping):
                raise ZooError(
                    f"{type(self._task).__name__} must give its losses by name: return {{'name': tensor}} "
                    "from `loss`, or yield Update(optimizer, {'name': tensor}) from `step`."
                )
            yield update

    def _named(self, update: Update) -> list[Optimizer]:
        """The optimizers that an Update asks for, without those whose parameters are all frozen."""
        names = (update.optimizers,) if isinstance(update.optimizers, str) else update.optimizers
        for name in names:
            if name not in self.optimizers:
                raise ZooError(
                    f"An Update names the unknown optimizer '{name}'.{suggest(name, self.optimizers)}"
                )
            if self.optimizers[name].declared.stage not in ("", self._task.progress.stage):
                raise ZooError(
                    f"An Update names '{name}' outside its stage, in '{self._task.progress.stage}'."
                )
        return [o for name, o in self.optimizers.items() if o.trainable and (name in names or not names)]

    def _apply(self, update: Update, position: int, share: float, closes_step: bool) -> None:
        group, held = self._window[position]
        loss = self._weighted_sum(update.terms, share * self._ranks)  # ranks' gradients are averaged
        if loss is None and self._ranks > 1:  # other ranks may have a loss, and wait for this one
            loss = torch.zeros((), device=self._placement.device, requires_grad=True)
        if not group or loss is None:
            return
        parameters = group[0].trainable
        if len(group) > 1:
            parameters = list(dict.fromkeys(p for optimizer in group for p in optimizer.trainable))
        if not loss.requires_grad:
            raise ZooError(
                f"No gradient flows from {', '.join(update.terms)} to the optimizer '{group[0].name}'. "
                "Look for a `detach`, an `item` or `no_grad` on the way."
            )
        for parameter, gradient in zip(parameters, held, strict=False):
            parameter.grad = gradient
        scaler = self._scaler(position)
        scaled = scaler.scale(loss) if scaler else loss
        if self._ranks == 1:
            _backward(scaled, parameters, update)
        else:
            if tuple(group) not in self._exchanges:
                self._exchanges[tuple(group)] = Exchange(parameters)
            exchange = self._exchanges[tuple(group)]
            # Putting off the exchange of an optimizer that recurs would mix up which parameters were used.
            with exchange.through(scaled, sync=closes_step or not self._has_one_update) as anchored:
                _backward(anchored, [*parameters, *exchange.extra_inputs], update)
        self.mark("backward")
        if closes_step:
            self._step(group, scaler)
        else:
            held[:] = [parameter.grad for parameter in parameters]
        for parameter in parameters:
            parameter.grad = None
        self.mark("optimizer")

    def _weighted_sum(self, terms: Mapping[str, Tensor], scale: float) -> Tensor | None:
        total = None
        for name, term in terms.items():
            if not isinstance(term, Tensor):
                raise ZooError(f"The loss term '{name}' is a {type(term).__name__}. It must be a tensor.")
            if weight := self._task.weight_of(name):
                weighted = term if weight * scale == 1 else term.float() * (weight * scale)
                total = weighted if total is None else total + weighted
        return total

    def _step(self, group: list[Optimizer], scaler: torch.GradScaler | None) -> None:
        any_gradient = scaler and any(p.grad is not None for optimizer in group for p in optimizer.trainable)
        for optimizer in group:
            optimizer.step(scaler)
            if not self._acts_after_updates:
                continue
            with torch.no_grad():
                self._task.after_update(optimizer.name)
                for criterion in self._task.criterion.values():
                    if hasattr(criterion, "after_update"):  # a swapped-in WGAN loss clips in any model
                        criterion.after_update()
        if scaler and any_gradient:
            scaler.update()

    def _scaler(self, position: int) -> torch.GradScaler | None:
        """One for each group, so that one net's overflows do not shrink another's scale."""
        if self._placement.precision != "fp16":
            return None
        group = self._window[position][0]
        key = "+".join(optimizer.name for optimizer in group)
        if self._task.options.accumulate > 1:  # held gradients must keep their scale until they are used
            key += "'" * sum(earlier == group for earlier, _ in self._window[:position])
        if key not in self._scalers:
            self._scalers[key] = torch.GradScaler(self._placement.device.type)
        return self._scalers[key]

    def _uneven_window(self) -> ZooError:
        return ZooError(
            f"With accumulate={self._task.options.accumulate}, {type(self._task).__name__}.step must yield "
            "the same Updates for every micro-batch of a step. Change what decides them only when "
            "`self.progress.closes_step` is true."
        )

    def state_dict(self) -> dict[str, Any]:
        return {
            "optimizers": {name: optimizer.state_dict() for name, optimizer in self.optimizers.items()},
            "scalers": {key: scaler.state_dict() for key, scaler in self._scalers.items()},
        }

    def load_state_dict(self, state: Mapping[str, Any]) -> None:
        for name, optimizer in self.optimizers.items():
            optimizer.load_state_dict(state["optimizers"][name])
        if self._placement.precision == "fp16":
            for key, saved in state["scalers"].items():
                self._scalers[key] = torch.GradScaler(self._placement.device.type)
                self._scalers[key].load_state_dict(saved)
