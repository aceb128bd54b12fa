"""The option `load_optimizer`: a new run's optimizers start with the state of the loaded run's."""

import logging
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

from zoo.catalog.unpackaged import same_model
from zoo.models.weight_sources import Loads, for_whole_model
from zoo_trainer.contract.weights import Weights
from zoo_trainer.errors import ZooError, listing
from zoo_trainer.loop.trainer import Trainer
from zoo_trainer.optimizing.optimizers import Optimizer
from zoo_trainer.options import is_redeclared
from zoo_trainer.storage.checkpoints import Checkpoints
from zoo_trainer.storage.run_folder import run_around
from zoo_trainer.weights.report import LoadReport

log = logging.getLogger("zoo")

_GROUPING = ("no_decay", "lr_multipliers", "weight_decay")  # they decide how parameters are numbered


def take_moments(trainer: Trainer, model: str, loads: Loads, reports: Sequence[LoadReport]) -> None:
    """From the checkpoint of the loaded weights' step. A layer that loading changed starts afresh."""
    task, whole = trainer.task, for_whole_model(loads)
    if not whole or not same_model(whole[-1].model, model):
        raise _refusal(f"--load names no run of {model}")
    weights = whole[-1]
    ranks = weights.options.get("lora_rank"), task.options.lora_rank
    if any(ranks) and not is_redeclared(type(task.options), "lora_rank"):
        raise _refusal("LoRA's adapters are merged in a model file, and start anew")
    before, now = (
        str(name).replace("adamw", "adam") for name in (weights.options["optimizer"], task.options.optimizer)
    )
    if before != now:
        raise _refusal(f"{weights.name} used {weights.options['optimizer']}, not {task.options.optimizer}")
    saved = _saved_state(weights, trainer)
    if saved.keys() != (ours := trainer.state.engine.optimizers).keys():
        raise _refusal(
            f"{weights.name} had the optimizers {listing(saved)}, and this run's options make {listing(ours)}"
        )
    changed = tuple(f"{name}." for report in reports for name in (*report.adapted, *report.reset))
    fresh = {parameter for name, parameter in task.named_parameters() if f"{name}.".startswith(changed)}
    count = 0
    for name, optimizer in ours.items():
        grouping = {key: weights.options[key] for key in _GROUPING} | dict(optimizer.declared.overrides)
        earlier = Optimizer(name, replace(optimizer.declared, overrides=grouping), task)
        moments = {p: own for p, own in earlier.moments_by_parameter(saved[name]).items() if p not in fresh}
        if any(each.ndim and each.shape != p.shape for p, own in moments.items() for each in own.values()):
            raise _refusal(f"the net of {weights.name} has other layers")
        optimizer.take_moments(moments)
        count += len(moments)
    log.info(f"Took the optimizer's state of {count:,} tensors from step {weights.config['step']:,}.")


def _saved_state(weights: Weights, trainer: Trainer) -> dict[str, Any]:
    path, step = Path(weights.name).expanduser(), weights.config.get("step")
    run = run_around(path)
    if step not in run.saved_steps():
        raise _refusal(f"{weights.name} is not in a run folder that has the checkpoint of its step")
    checkpoints = Checkpoints(run.checkpoints)
    checkpoints.verify(step)
    return checkpoints.read(step, trainer.placement.device)["engine"]["optimizers"]


def _refusal(cause: str) -> ZooError:
    return ZooError(f"There is no optimizer state to take: {cause}. Leave load_optimizer off.")
