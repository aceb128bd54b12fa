"""The checks that a model learns."""

import copy
from collections import defaultdict

from torch import Tensor

from zoo.testing.trial import Trial
from zoo.testing.verdicts import Fault
from zoo.testing.watch import StageStart
from zoo_trainer.contract.task import Task
from zoo_trainer.errors import listing
from zoo_trainer.hardware.seeding import seed_globals
from zoo_trainer.loop.state import write_state
from zoo_trainer.optimizing.freezing import Freezing


def check_loss(trial: Trial) -> str:
    """Compares the same batches and noise before and after each stage, since a short curve is all noise."""
    seen, task = trial.training.seen, trial.training.task
    stages = {stage.name: stage for stage in task.stages()}
    if missed := [name for name in stages if name not in seen.stages and _may_run(task, name)]:
        raise Fault(
            f"The run of {trial.training.run.step} steps never reached the stage {listing(missed)}. "
            "In the record's `check`, start it earlier or raise `steps`."
        )
    ends = [*(start.weights for start in list(seen.stages.values())[1:]), trial.training.weights]
    falls = []
    with trial.training.borrowed():
        for (name, start), end in zip(seen.stages.items(), ends, strict=True):
            task.enter_stage(name)
            before, after = _terms(task, start, start.weights), _terms(task, start, end)
            pairs = {term: (before[term], after[term]) for term in before if term in after}
            if not stages[name].adversarial:  # where nets compete, one's gain is the other's loss
                pairs = {"loss": (sum(a for a, _ in pairs.values()), sum(b for _, b in pairs.values()))}
            changes = {term: f"{term} {a:.4g} -> {b:.4g}" for term, (a, b) in pairs.items()}
            fallen = [changes[term] for term, (a, b) in pairs.items() if b < a]
            if not fallen:
                raise Fault(
                    f"Training{f' in the stage {name}' if len(stages) > 1 else ''} did not lower the loss "
                    f"on its first batches ({listing(changes.values())}). Check the loss and the labels, "
                    "or give the record's `check` another `lr` or more `steps`. If nets compete here, "
                    "declare the task or the stage `adversarial`."
                )
            falls.append(f"{name}: {fallen[0]}" if len(stages) > 1 else fallen[0])
    return f"{'; '.join(falls)} in {trial.training.run.step} steps"


def _may_run(task: Task, name: str) -> bool:
    """Options switch a stage off by giving the next one the same start."""
    stages = list(task.stages())
    at = [stage.name for stage in stages].index(name)
    return all(later.start != stages[at].start for later in stages[at + 1 :])


def _terms(task: Task, start: StageStart, weights: dict[str, Tensor]) -> dict[str, float]:
    """The mean of each weighted term over the stage's first batches, with no update."""
    values = defaultdict(list)
    task.load_state_dict(weights, strict=False)
    write_state(task, copy.deepcopy(start.state))
    Freezing(task).enter_training_mode()
    for number, batch in enumerate(start.batches):
        task.progress = copy.copy(start.progress)
        task.progress.step += number
        seed_globals(number)
        for update in task.step(copy.deepcopy(batch)):
            for name, term in update.terms.items():
                if weight := task.weight_of(name):
                    values[name].append(weight * term.item())
    return {name: sum(each) / len(each) for name, each in values.items()}


def check_gradients(trial: Trial) -> str:
    """A gradient of zeros counts: in a few steps of a tiny net, whole layers may sit behind dead ReLUs."""
    seen, task = trial.training.seen, trial.training.task
    trainable = {name: p for name, p in task.named_parameters() if p in seen.trainable}
    if seen.strays:
        raise Fault(
            f"The loss depends on parameters that are not the task's, so they are never trained or saved "
            f"(shapes {listing(sorted(tuple(p.shape) for p in seen.strays), 3)}). Keep layers in an "
            "nn.ModuleList or nn.ModuleDict, not a plain list or dict, and fixed nets in `helpers`."
        )
    if left_out := [name for name, parameter in trainable.items() if parameter not in seen.optimized]:
        idle = [] if "" in seen.updated else [name for name in task.optimizers() if name not in seen.updated]
        advice = (
            f"No Update named the optimizer {listing(idle)}: yield one, or raise `steps` in `check`."
            if idle
            else "Add them to one of `optimizers`, or freeze them."
        )
        raise Fault(f"No optimizer updated {listing(left_out)}. {advice}")
    if unreached := [name for name, parameter in trainable.items() if parameter not in seen.reached]:
        raise Fault(
            f"No gradient reached {listing(unreached)}. Look for an unused layer or a `detach`, and remove "
            "or freeze what is not meant to train. If only other data reaches them, add such a case to the "
            "data source's `sample`, or list them under `freeze` in the record's `check`."
        )
    if not seen.moved:
        raise Fault("Every gradient was zero. Look for a `round`, a `sign` or a factor of 0 on the way.")
    zeros = [name for name, parameter in trainable.items() if parameter not in seen.moved]
    return f"all {len(trainable)} trainable tensors" + (
        f"; only zeros for {listing(zeros, 2)}" if zeros else ""
    )
