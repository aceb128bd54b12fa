"""Putting the weights of a command's `--load` entries into a task."""

import logging
from collections.abc import Sequence

from zoo.models import weight_sources
from zoo.models.weight_sources import Loads
from zoo.models.widths import apply_widths
from zoo_trainer.contract.task import Task
from zoo_trainer.contract.weights import Weights
from zoo_trainer.errors import ZooError
from zoo_trainer.weights.matching import LoadReport, LoadRules, load_all, load_weights

log = logging.getLogger("zoo")


def load_into(task: Task, loads: Loads) -> list[LoadReport]:
    options = task.options
    rules = LoadRules(options.load_rename, options.load_include, options.load_exclude, options.load_strict)
    for part, weights in loads:
        if weights.model and (pruned := weights.config.get("pruned")):
            if part:
                raise ZooError(
                    f"{weights.name} is pruned, so it fits only a whole model, not the part '{part}'. Load "
                    "the unpruned weights there, and prune the result with `zoo slim`."
                )
            apply_widths(task, pruned, weights.name)
    return load_all(task, loads, rules)


def load_published(task: Task, loads: Sequence[tuple[str, Weights]]) -> list[LoadReport]:
    """The task's default starting weights, for the parts that the user loads nothing into."""
    reports = []
    for part, source in task.pretrained().items() if task.options.pretrained else ():
        if any(f"{part}.".startswith(f"{given}.") or not given for given, _ in loads):
            continue
        try:
            weights = weight_sources.fetch_weights(source)
        except ZooError as error:
            raise ZooError(
                f"{error} The {part} starts from these weights; give others with --load {part}=SRC, or none "
                "with --set pretrained=false."
            ) from error
        reports.append(load_weights(task, weights, part))
    return reports
