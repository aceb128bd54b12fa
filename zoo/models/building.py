"""From options and facts to a task, with its losses and helpers."""

import inspect
import logging
from collections.abc import Mapping
from typing import Any

from zoo.catalog import discovery
from zoo.config.resolving import Resolved
from zoo.losses import kind_of
from zoo_trainer.contract.task import Facts, Task
from zoo_trainer.errors import ZooError, suggest
from zoo_trainer.hardware.seeding import derive_seed, seed_globals

log = logging.getLogger("zoo")


def settle(resolved: Resolved, facts: Facts) -> Resolved:
    return resolved.changed(resolved.task_class.settle(resolved.options, facts))


def build_task(resolved: Resolved, facts: Facts, training: bool) -> Task:
    """Nothing is loaded into it yet. Helpers are built only for `training`."""
    options = settle(resolved, facts).options
    target = discovery.import_target(resolved.record)
    seed_globals(derive_seed(options.seed, "weights"))
    if isinstance(target, type) and inspect.signature(target).parameters:
        try:
            inspect.signature(target).bind(options, facts)
        except TypeError as error:
            raise ZooError(
                f"{target.__name__}.__init__ must take (options, facts), or nothing: {error}."
            ) from error
        task: Task = target(options, facts)
    else:
        task = target() if isinstance(target, type) else target
    task.options, task.facts = options, task.facts or facts
    task.criterion = _criteria(task, resolved.name)
    if training:
        task.helper = {name: net.eval().requires_grad_(False) for name, net in task.helpers().items()}
    return task


def _criteria(task: Task, model: str) -> dict[str, Any]:
    criteria = dict(task.criteria())
    for slot, choice in task.options.losses.items():
        if slot not in criteria:
            near = suggest(slot, criteria) if criteria else " It has none to swap."
            raise ZooError(f"losses: {model} has no loss called '{slot}'.{near}")
        criteria[slot] = _registered_loss(slot, choice, kind_of(criteria[slot]), model)
    return criteria


def _registered_loss(slot: str, choice: str | Mapping[str, Any], kind: str, model: str) -> Any:
    arguments = {"name": choice} if isinstance(choice, str) else dict(choice)
    record = discovery.find_loss(arguments.pop("name"))
    if kind and record.kind and record.kind != kind:
        fitting = [other.name for other in discovery.records("zoo.losses") if other.kind == kind]
        raise ZooError(
            f"losses.{slot}: {record.name} is of the kind '{record.kind}', but {model} needs '{kind}' "
            f"there. These fit: {', '.join(fitting)}."
        )
    try:
        return discovery.import_target(record)(**{**record.arguments, **arguments})
    except (TypeError, ValueError) as error:
        raise ZooError(f"losses.{slot}: {record.name} does not take these arguments: {error}.") from error
