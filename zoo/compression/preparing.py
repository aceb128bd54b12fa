"""What the options `prune` and `teacher` do to a run's task, once its weights are loaded."""

from collections.abc import Sequence

from zoo.compression.distillation import Distillation
from zoo.compression.dry_run import DryRun
from zoo.compression.pruning import prune
from zoo.compression.teacher import checksum, load_teacher
from zoo.config.resolving import Resolved
from zoo.contract.data_source import DataSource
from zoo.datasets.assembly import Assembly
from zoo.models.widths import Widths, apply_widths
from zoo_trainer.contract.task import Task
from zoo_trainer.errors import ZooError
from zoo_trainer.hardware.devices import Placement
from zoo_trainer.optimizing.engine import ExtraTerms


def prepare(
    task: Task,
    resolved: Resolved,
    sources: Sequence[DataSource],
    assembly: Assembly,
    placement: Placement,
    first_teacher: str | None,
    narrowed: Widths,
) -> tuple[str, ExtraTerms | None]:
    """The teacher's checksum and its loss term. A run that goes on gives its `first_teacher` and widths."""
    options = resolved.options
    teacher = load_teacher(resolved, sources, assembly, placement) if options.teacher else None
    mark = checksum(teacher) if teacher else ""
    if first_teacher not in (None, mark):
        raise ZooError(
            "The teacher is not the one that this run began with, so it cannot go on exactly. Name that "
            "one with --set teacher=PATH, or start a new run from these weights."
        )
    apply_widths(task, narrowed, "The run")  # only now: the teacher may be a copy of the user's own object
    share = options.prune if first_teacher is None else 0
    if not (teacher or share):
        return mark, None
    dry_run = DryRun(task, assembly.splits["train"], placement)
    distillation = Distillation(dry_run, teacher) if teacher else None
    if share:
        prune(dry_run, share)
    return mark, distillation.begin() if distillation else None
