"""Adding a teacher's loss term to any task's step (Hinton et al., 2015).

One function of the student is watched during its step, and the teacher's counterpart is called with the same
arguments. So both see the same crop, mixture or noise, and the student runs only once.
"""

import functools
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace
from typing import Any

import torch
from torch import Tensor, nn

from zoo.compression.distances import distance_for
from zoo.compression.dry_run import DryRun, first_line
from zoo.compression.errors import CannotTeach
from zoo.compression.teacher import class_columns, image_bridge, require_same_inputs
from zoo.graphs.graphs import place_of
from zoo.graphs.inferred import tensors_in
from zoo_trainer.contract.task import Task, Update, overrides
from zoo_trainer.optimizing.ema import model_part
from zoo_trainer.optimizing.engine import ExtraTerms
from zoo_trainer.optimizing.optimizers import parameters_of

TERM = "distillation"

Call = tuple[tuple[Any, ...], dict[str, Any], list[Tensor]]  # arguments, named ones, and the outputs


@dataclass
class _Function:
    owner: nn.Module
    method: str

    @contextmanager
    def watched(self, calls: list[Call]) -> Iterator[None]:
        shadows, original = vars(self.owner), getattr(self.owner, self.method)
        was_shadowed = self.method in shadows

        def watch(*arguments: Any, **named: Any) -> Any:
            output = original(*arguments, **named)
            calls.append((arguments, named, _floats(output)))
            return output

        shadows[self.method] = watch
        try:
            yield
        finally:
            if was_shadowed:
                shadows[self.method] = original
            else:
                del shadows[self.method]


def _floats(output: Any) -> list[Tensor]:
    return [tensor for tensor in tensors_in(output) if tensor.is_floating_point()]


def _functions(task: Task) -> dict[str, _Function]:
    """What may stand for the whole model in a training step, the surest first."""
    found = {}
    if (graph := task.graph()) and not graph.ranked and (place := place_of(task, graph)):
        found["graph"] = _Function(task.get_submodule(place["module"]), place["method"])
    if overrides(task, "predict"):
        found["predict"] = _Function(task, "predict")
    parts = model_part(task, dict(task.named_children()))  # type: ignore[arg-type]
    if len(nets := [name for name in parts if list(task.get_submodule(name).parameters())]) == 1:
        found["net"] = _Function(task.get_submodule(nets[0]), "forward")
    return found


class Distillation:
    """Building it checks that the student can learn from this teacher, and changes nothing."""

    def __init__(self, dry_run: DryRun, teacher: Task) -> None:
        self._student, self._teacher = dry_run.task, teacher.requires_grad_(False)
        class_columns(self._student, teacher)  # the likeliest mistake, so it is named first
        self._convert: Callable[[Tensor], Tensor] | None = None
        self._predicts_anew = False
        kind, call = self._find_function(dry_run, _functions(teacher))
        ours, theirs = self._student.graph(), teacher.graph()
        if kind == "graph" and ours and theirs:
            resize = all(each.ndim == 2 for each in call[2])  # a dense output must keep its size
            self._convert = image_bridge(ours, theirs, resize, teacher.device)
        if self._convert is None:
            require_same_inputs(dry_run, teacher)
        try:
            targets = self._targets(call)
        except Exception as error:  # the teacher's code, on what it may not have been made for
            raise CannotTeach(f"the teacher fails on the student's inputs ({first_line(error)})") from error
        if len(targets) != len(call[2]):
            raise CannotTeach(f"it has {len(call[2])} outputs, and the teacher {len(targets)}")
        pairs = zip(call[2], targets, strict=True)
        self._distances = [distance_for(self._student, teacher, *pair) for pair in pairs]

    def _find_function(self, dry_run: DryRun, theirs: dict[str, _Function]) -> tuple[str, Call]:
        ours = _functions(self._student)
        for kind in [*(kind for kind in ours if kind in theirs), "anew"]:
            self._predicts_anew = kind == "anew"
            name = "predict" if self._predicts_anew else kind
            calls: list[Call] = []
            if name in ours and name in theirs:
                self._ours, self._theirs = ours[name], theirs[name]
                with self._ours.watched(calls), dry_run.step(dry_run.batch):
                    if self._predicts_anew and not self._predicts_tensor(dry_run.batch):
                        break
            if calls := [call for call in calls if _has_gradient(call)]:
                return kind, calls[0]
        raise CannotTeach(
            "training calls no part of it whose outputs could be set against a teacher's, as with a "
            "detector's boxes"
        )

    def _predicts_tensor(self, batch: Any) -> bool:
        try:
            return isinstance(self._student.predict(batch), Tensor)
        except Exception:  # training batches may be of another form
            return False

    def begin(self) -> ExtraTerms:
        """Makes the teacher one of the student's helpers, and returns what the engine is to add."""
        task = self._student
        model = set(model_part(task, dict(task.named_parameters())).values())
        learners = {name for name, optim in task.optimizers().items() if model & set(parameters_of(optim))}
        task.helper["teacher"] = self._teacher
        task.loss_weights = {TERM: 1.0, **task.loss_weights}
        return functools.partial(self._add_term, learners)

    def _add_term(self, learners: set[str], batch: Any, updates: Iterator[Update]) -> Iterator[Update]:
        """To each update of the optimizers that train the student's model."""
        calls: list[Call] = []
        owed = self._predicts_anew
        with self._ours.watched(calls):
            for update in updates:
                names = [update.optimizers] if isinstance(update.optimizers, str) else update.optimizers
                if self._student.weight_of(TERM) and (not names or learners.intersection(names)):
                    if owed:
                        self._student.predict(batch)
                    if losses := [self._loss(call) for call in calls if _has_gradient(call)]:
                        update = replace(update, terms={**update.terms, TERM: torch.stack(losses).mean()})
                    owed = False
                    calls.clear()
                yield update

    @torch.no_grad()
    def _targets(self, call: Call) -> list[Tensor]:
        arguments, named, _ = call
        if self._convert:
            arguments = (self._convert(arguments[0]), *arguments[1:])
        return _floats(getattr(self._theirs.owner, self._theirs.method)(*arguments, **named))

    def _loss(self, call: Call) -> Tensor:
        parts = zip(self._distances, call[2], self._targets(call), strict=True)
        return torch.stack([distance(ours.float(), theirs.float()) for distance, ours, theirs in parts]).sum()


def _has_gradient(call: Call) -> bool:
    return any(output.requires_grad for output in call[2])
