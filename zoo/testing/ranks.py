"""The check that two processes train and score as one."""

import functools
import zlib
from typing import Any

import torch

import zoo
from zoo.catalog import discovery
from zoo.processes import launcher
from zoo.testing.compare import differences
from zoo.testing.trial import Trial, checkpoints_only
from zoo.testing.verdicts import Fault
from zoo.testing.watch import Watch, declared_state
from zoo_trainer.contract.task import Update
from zoo_trainer.errors import listing
from zoo_trainer.hardware.distributed import gather

_STEPS_OF_A_PLAIN_MODEL = 2
_ROUNDING = 1e-4


def check_ranks(trial: Trial) -> str:
    task, out = trial.training.task, trial.new_folder("ranks")
    arguments = trial.arguments | {
        "batch_size": max(task.options.batch_size, 2),
        "eval_batch_size": 2,
        "val_samples": 0,
        "ema": False,
        "save_every": 0,
        "rank_timeout": 2,
    }
    # With one stage, one optimizer and no state, every step is like the next.
    if len(trial.training.seen.updated) == len(task.stages()) == 1 and not task.shared_state:
        arguments["steps"] = _STEPS_OF_A_PLAIN_MODEL
    run = launcher.run_ranks(functools.partial(_train, trial.name, trial.sample, out, arguments), 2)[0]
    if not run.metrics:
        return "equal weights"
    alone = zoo.evaluate(**trial.target(run.folder), device="cpu")["metrics"]
    if unequal := list(differences(alone, run.metrics, _ROUNDING)):
        scores = (f"{name} {alone.get(name)} against {run.metrics.get(name)}" for name in unequal)
        raise Fault(
            f"One rank and two score the same weights differently: {listing(scores, 2)}. A metric's `merge` "
            "must add all of the other's evidence: keep sums and counts, and divide only in `compute`."
        )
    return "equal weights and scores"


def _train(model: Any, sample: Any, out: Any, arguments: dict[str, Any]) -> zoo.Run:
    task_class = discovery.import_task(discovery.find_model(model) if isinstance(model, str) else model)
    with _Lockstep().on(task_class), checkpoints_only(lambda step: False):
        return zoo.train(model, sample, out=out, **arguments)


def _unequal(values: dict[str, Any]) -> list[str]:
    first, second = gather(values)
    return list(differences(first, second))


class _Lockstep(Watch):
    """Compares the ranks at every Update, so that a disagreement is named before it can become a hang."""

    def on_update(self, update: Update | None) -> None:
        step = self.task.progress.step + 1
        ours, theirs = gather("nothing more" if update is None else repr(update.optimizers))
        if ours != theirs:
            raise Fault(
                f"In step {step} one rank updates {ours} and the other {theirs}, which would hang. Pass "
                "every value that decides on an Update through `self.mean_over_ranks`."
            )
        if update is not None:
            return
        task, state = self.task, declared_state(self.task)
        if unequal := _unequal({name: state[name] for name in task.shared_state}):
            raise Fault(
                f"After step {step} the ranks disagree on the shared state {listing(unequal)}. Compute it "
                "from `self.mean_over_ranks(...)`, or list it under `rank_state`."
            )
        checksums = {
            name: zlib.crc32(parameter.detach().contiguous().view(-1).view(torch.uint8).numpy().data)
            for name, parameter in task.named_parameters()
        }
        if unequal := _unequal(checksums):
            raise Fault(
                f"After step {step} the ranks hold different {listing(unequal)}. Change parameters only "
                "through an Update, or alike on every rank: each has its own batch and random numbers."
            )
