"""Putting weights into a task: all of them that should fit, or none."""

import logging
import re
import shlex
from collections.abc import Sequence

import torch

from zoo_trainer.contract.task import Task
from zoo_trainer.contract.weights import Weights
from zoo_trainer.errors import ZooError, listing
from zoo_trainer.weights.plan import Plan
from zoo_trainer.weights.prefixes import likely_part
from zoo_trainer.weights.report import LoadReport
from zoo_trainer.weights.rules import LoadRules

__all__ = ["LoadReport", "LoadRules", "load_all", "load_weights"]

log = logging.getLogger("zoo")

_NO_RULES = LoadRules()
_NEXT_TO_NOTHING = 0.1  # of the values that a load should have filled


def load_weights(task: Task, weights: Weights, part: str = "", rules: LoadRules = _NO_RULES) -> LoadReport:
    """Load into the sub-module `part`, or into the whole task."""
    return load_all(task, [(part, weights)], rules)[0]


def load_all(
    task: Task, sources: Sequence[tuple[str, Weights]], rules: LoadRules = _NO_RULES
) -> list[LoadReport]:
    """Load (part, weights) pairs in order. One may lack what another fills. A refusal changes nothing."""
    plans = [Plan(task, weights, part, rules) for part, weights in sources]
    filled = {name for plan in plans for name in plan.values}
    _warn_of_idle_rules(plans, rules)
    for plan in plans:
        plan.excuse(filled)
        _check(plan)
    with torch.no_grad():
        for plan in plans:
            for name, value in plan.values.items():
                plan.state[name].copy_(value)  # keeps ties and the memory format
            plan.report.untouched = [name for name in plan.report.untouched if name not in filled]
    return [plan.report for plan in plans]


def _warn_of_idle_rules(plans: list[Plan], rules: LoadRules) -> None:
    if not plans or not (rules.rename or rules.include or rules.exclude):
        return
    idle = []
    for plan in plans:
        spellings = [*plan.source, *(spelling for name in plan.wanted for spelling in plan.spellings(name))]
        idle.append(rules.idle(plan.weights.tensors, spellings))
    example = max(plans[0].source, key=lambda name: name.endswith("weight"), default="")
    for rule in sorted(set.intersection(*idle)):
        log.warning("The load rule '%s' matches no tensor. Names look like %s.", rule, example)


def _check(plan: Plan) -> None:
    report, name = plan.report, plan.weights.name
    filled, unfilled = plan.size(plan.values), plan.size([*report.missing, *report.wrong_shape])
    if filled <= _NEXT_TO_NOTHING * (filled + unfilled):
        raise ZooError(f"{report.table()}\nNext to nothing in {name} fits this model. {_advice(plan)}")
    if plan.alignment.rivals:
        prefixes = [plan.alignment.source, *plan.alignment.rivals]
        rule = "^" + re.escape(prefixes[0]).replace(r"\.", "[.]") + "="
        raise ZooError(
            f"{name} holds several nets that fit equally well, under {listing(map(repr, prefixes))}. "
            f"Choose one by cutting its prefix: --set {shlex.quote(f'load_rename=[{rule!r}]')}"
        )
    if not report.fits and plan.rules.strict:
        causes = {
            "missing": len(report.missing),
            "of the wrong shape": len(report.wrong_shape),
            "with no place in the model": len(report.surplus),
        }
        counts = ", ".join(f"{count:,} {cause}" for cause, count in causes.items() if count)
        raise ZooError(
            f"{report.table()}\n{name} does not fit this model (tensors: {counts}). {_advice(plan)} "
            "To load only what fits, add --set load_strict=false."
        )
    if broken := [tensor for tensor, value in plan.values.items() if _holds_nan(value)]:
        raise ZooError(
            f"{name} holds NaN in {listing(broken, 3)}: its run had diverged. Use earlier weights."
        )


def _holds_nan(values: torch.Tensor) -> bool:
    """A sum is several times as quick as a test of each value, and a NaN always shows in it."""
    is_cleared = values.dtype == torch.float32 and not values.sum().isnan()
    return not is_cleared and bool(values.isnan().any())


def _advice(plan: Plan) -> str:
    report = plan.report
    if report.fits and report.skipped:
        return "Check load_include and load_exclude."
    if not plan.part and (part := likely_part(plan.source, plan.target)) not in ("", plan.task.network):
        return f"It fits the part '{part}': use --load {shlex.quote(f'{part}={plan.weights.name}')}."
    if (model := plan.weights.model or plan.weights.resembles) and not plan.part:
        return f"These are weights of {model}: check the model's name and its options, or leave the name out."
    if stated := plan.weights.config.get("model_type"):  # no rule turns one architecture into another
        return f"These are weights of a {stated} net, as transformers builds it. Name a model that has one."
    if report.missing and report.unused:
        return (
            f"The source has names like {report.unused[0]} where the model has {report.missing[0]}. "
            "If it is the same architecture, map the names with --set load_rename=OLD=NEW."
        )
    return "Check that the model and its options are the ones that these weights were trained with."
