"""Names that a fine-tune keeps though its data lacks them, as with the option `keep_classes`."""

from collections.abc import Mapping, Sequence
from typing import Any

from zoo.config.resolving import Resolved
from zoo.models.weight_sources import Loads, for_whole_model
from zoo_trainer.contract.task import Head, Task
from zoo_trainer.contract.weights import Weights
from zoo_trainer.errors import ZooError
from zoo_trainer.options import common_value
from zoo_trainer.scoring import familiarity
from zoo_trainer.scoring.class_statistics import KEY
from zoo_trainer.scoring.head_layer import can_fit_head


def for_keeping(resolved: Resolved, whole: Sequence[Weights]) -> tuple[Resolved, dict[str, list[str]]]:
    """The run's options, and the kept names by vocabulary. A run that keeps classes only fits its head."""
    if not common_value(resolved.options, "keep_classes"):
        heads, facts = resolved.task_class.heads, whole[-1].facts if whole else {}
        declared = heads.values() if isinstance(heads, Mapping) else ()  # a task may work them out when built
        lasting = (head.vocabulary for head in declared if isinstance(head, Head) and head.keeps_names)
        return resolved, {name: facts[name] for name in lasting if name in facts}
    if not whole:
        raise ZooError("keep_classes keeps the classes of a trained model. Give that with --load.")
    if not isinstance(whole[-1].config.get(KEY), dict):
        raise ZooError(
            f"keep_classes needs statistics of the old classes, and {whole[-1].name} has none. The model "
            "file of a finished run has them, if each sample had one class. Else give the old classes' "
            "samples too, as a second --data."
        )
    if resolved.given.get("epochs") or resolved.given.get("steps"):
        raise ZooError(
            "keep_classes fits only the head: training would forget the old classes. Give no length."
        )
    only_head = {"head_fit": True, "steps": 0, "epochs": 0, "min_steps": 0, "val_fraction": 0.0}
    return resolved.changed(only_head), {"classes": list(whole[-1].facts["classes"])}


def kept_classes(task: Task, loads: Loads) -> dict[str, Any] | None:
    """Their statistics. A resume has no loads, and needs none."""
    if not (loads and common_value(task.options, "keep_classes")):
        return None
    if not can_fit_head(task) or task.facts.get("multi_label"):
        raise ZooError("keep_classes needs a linear head, and one class for each sample. Leave it off.")
    config = for_whole_model(loads)[-1].config
    return config[KEY] | {familiarity.KEY: config.get(familiarity.KEY)}
