"""`train`, `finetune` and `resume`. Options are checked here, before anything imports torch."""

import functools
import os
import time
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from zoo.config.arguments import Arguments
from zoo.processes import launcher
from zoo.training.plans import Plan, plan_new_run, plan_resume
from zoo_trainer.contract.events import Tracker

Place = str | os.PathLike[str]


@dataclass(frozen=True)
class Run:
    folder: Path
    summary: Mapping[str, Any]  # what summary.json holds

    @property
    def status(self) -> str:
        return self.summary["status"]

    @property
    def step(self) -> int:
        return self.summary["step"]

    @property
    def metrics(self) -> dict[str, float]:
        """The validation scores of the weights in model.safetensors."""
        return self.summary["metrics"]

    def __fspath__(self) -> str:
        return os.fspath(self.folder)

    def __repr__(self) -> str:
        return f"Run({str(self.folder)!r}, {self.status} at step {self.step}, {self.metrics})"


def train(
    model: Any,
    data: Any = None,
    *,
    out: Place | None = None,
    recipe: str | None = None,
    config: Place | None = None,
    resume: bool = False,
    settings: Sequence[str] = (),
    trackers: Sequence[Tracker] = (),
    **options: Any,
) -> Run:
    """Train a model, given by name, as FILE.py:NAME, or as a `Model`, a `Task` or a bare `nn.Module`.

    `data` is a path, a list of paths, a torch `Dataset`, or data sets by split: {"train": ..., "val": ...}.
    `options` are the model's, typed; `settings` gives them as the KEY=VALUE text of `--set`.
    With `resume`, a run that is already in `out` goes on.
    """
    arguments = Arguments(settings, options, recipe, config)
    return _carry_out(time.time(), plan_new_run(model, data, out, resume, arguments), trackers)


def finetune(
    model: Any = None,
    data: Any = None,
    *,
    out: Place | None = None,
    recipe: str | None = None,
    config: Place | None = None,
    resume: bool = False,
    settings: Sequence[str] = (),
    trackers: Sequence[Tracker] = (),
    **options: Any,
) -> Run:
    """Adapt trained weights to new data. As `train`, but `load` or the data alone may choose the model."""
    arguments = Arguments(settings, options, recipe, config)
    return _carry_out(time.time(), plan_new_run(model, data, out, resume, arguments, finetune=True), trackers)


def resume(
    run: Place,
    data: Any = None,
    *,
    model: Any = None,
    checkpoint: int | str | None = None,
    out: Place | None = None,
    settings: Sequence[str] = (),
    trackers: Sequence[Tracker] = (),
    **options: Any,
) -> Run:
    """Go on from a run's newest checkpoint. `data` says where the same data is now, if it has moved.

    With `checkpoint`, a step or "best", or with `out`, a new run goes on and this one stays as it is.
    `model` is needed for one that no package holds.
    """
    path, new = Path(run).expanduser(), None if out is None else Path(out).expanduser()
    arguments = Arguments(settings, options)
    return _carry_out(time.time(), plan_resume(path, data, arguments, model, checkpoint, new), trackers)


def _carry_out(started: float, plan: Plan, trackers: Sequence[Tracker]) -> Run:
    from zoo.training.running import carry_out

    plan.started = started
    return Run(*launcher.on_devices(functools.partial(carry_out, plan), plan.resolved.options, trackers))
