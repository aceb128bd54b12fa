"""The check that a model's weights load into one for other labels."""

import torch

from zoo.config.arguments import Arguments
from zoo.config.resolving import Layers
from zoo.models import weight_sources
from zoo.models.building import build_task
from zoo.testing.trial import Trial
from zoo.testing.verdicts import Fault, NotApplicable
from zoo_trainer.contract.task import heads_of
from zoo_trainer.errors import listing
from zoo_trainer.optimizing.ema import model_part
from zoo_trainer.weights.matching import load_weights

_USUAL_VOCABULARIES = ("classes", "symbols")
_NEW_NAMES = ["§", "¶"]  # single characters, as an alphabet needs


def check_head(trial: Trial) -> str:
    trained = trial.training.task
    heads = heads_of(trained)
    modules = dict(trained.named_modules(remove_duplicate=False))
    for name, head in heads.items():
        if name not in modules and name not in trial.training.weights:
            raise Fault(f"`heads` names '{name}', which is no layer of the task. Use its full dotted name.")
        if not isinstance(trained.facts.get(head.vocabulary), list):
            raise Fault(
                f"`heads` names the fact '{head.vocabulary}', but the data source gives no such list."
            )
    keys = {*(head.vocabulary for head in heads.values()), *_USUAL_VOCABULARIES}
    grown = {
        key: _grown(names) for key, names in trained.facts.items() if key in keys and isinstance(names, list)
    }
    if not grown:
        raise NotApplicable("no layer depends on labels")

    weights = trial.task_class.interpret(weight_sources.fetch_weights(str(trial.training.folder.model)))
    resolved = Layers(trial.name, Arguments()).restore(weights.options, weights.name)
    task = build_task(resolved, trained.facts | grown, training=False)
    old, new = weights.tensors, model_part(task, task.state_dict())
    resized = [name for name in new if name not in old or old[name].shape != new[name].shape]
    declared = tuple(f"{name}." for name in heads)
    if undeclared := [name for name in resized if not f"{name}.".startswith(declared)]:
        raise Fault(
            f"The shape of {listing(undeclared)} depends on the labels, so fine-tuning on others would fail. "
            f"Declare it: heads = {{'{undeclared[0].rpartition('.')[0] or undeclared[0]}': '{min(grown)}'}}."
        )
    if not heads:
        raise NotApplicable("no layer depends on labels")
    for name, head in heads.items():
        rows = head.repeats * (head.reserved + len(grown[head.vocabulary]) + head.trailing) * head.width
        found = [len(new[key]) for key in resized if f"{key}.".startswith(f"{name}.")]
        if set(found) != {rows}:
            raise Fault(
                f"For {len(grown[head.vocabulary])} {head.vocabulary}, the head '{name}' should have {rows} "
                f"rows, but {f'has {listing(set(found))}' if found else 'keeps its size'}. Size it by the "
                "facts, and describe its layout with the fields of a zoo.Head."
            )
    load_weights(task, weights)
    body = [name for name in new if name not in resized and new[name].is_floating_point()]
    if lost := [name for name in body if not torch.equal(old[name], new[name])]:
        raise Fault(f"Loading did not keep {listing(lost)}. Let `adapt_weights` pass the model's own files.")
    return f"{listing(heads, 3)} resized, the rest kept"


def _grown(names: list[str]) -> list[str]:
    """The first names stay in place, as they may be special: a padding symbol, a background."""
    return [*names[:-1], *_NEW_NAMES, *names[-1:]]
