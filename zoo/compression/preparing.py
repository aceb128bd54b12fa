"""What the options `prune` and `teacher` do to a run's task, once its weights are loaded."""

from collections.abc import Sequence
from typing import Any

from zoo.compression.distillation import Distillation
from zoo.compression.dry_run import DryRun
from zoo.compression.pruning import prune
from zoo.compression.teacher import checksum, load_teacher
from zoo.config.resolving import Resolved
from zoo.contract.data_source import DataSource
from zoo.datasets.assembly import Assembly
from zoo.models.widths import apply_widths
from zoo_trainer.contract.task import Task
from zoo_trainer.errors import ZooError
from zoo_trainer.hardware.devices import Placement


def prepare(
    task: Task,
    resolved: Resolved,
    sources: Sequence[DataSource],
    assembly: Assembly,
    placement: Placement,
    stored: dict[str, Any] | None,
) -> str:
    """Returns the teacher's checksum, or "". `stored` is the split.json of a run that goes on."""
    options = resolved.options
    teacher = load_teacher(resolved, sources, assembly, placement) if options.teacher else None
    mark = checksum(teacher) if teacher else ""
    if stored is not None:
        if mark != stored.get("teacher", ""):
            raise ZooError(
                "The teacher is not the one that this run began with, so it cannot go on exactly. Name that "
                "one with --set teacher=PATH, or start a new run from these weights."
            )
        apply_widths(task, stored.get("pruned", {}), "The run")
    share = options.prune if stored is None else 0
    if teacher or share:
        dry_run = DryRun(task, assembly.splits["train"], placement)
        distillation = Distillation(dry_run, teacher) if teacher else None
        if share:
            prune(dry_run, share)
        if distillation:
            distillation.begin()
    return mark
