"""The check that a resumed run equals an unbroken one."""

import zoo
from zoo.testing.compare import differences
from zoo.testing.trial import Trial, checkpoints_only
from zoo.testing.verdicts import Fault
from zoo.testing.watch import Watch, declared_state, plain_attributes, weights_of
from zoo_trainer.errors import listing


def check_resume(trial: Trial) -> str:
    unbroken, watch = trial.training, Watch()
    if not unbroken.stopped_at:
        raise Fault(
            "The run is too short to stop in its middle. Give the record's `check` 3 `steps` or more."
        )
    with watch.on(trial.task_class), checkpoints_only(lambda step: False):
        zoo.resume(unbroken.stopped_folder, model=trial.name)
    changed = [
        *differences(unbroken.state, declared_state(watch.task)),
        *differences(unbroken.weights, weights_of(watch.task)),
    ]
    if changed:
        suspects = list(differences(unbroken.attributes, plain_attributes(watch.task)))
        advice = (
            f"These attributes differ and are not checkpointed: {listing(suspects)}. Name them in the task's "
            "`shared_state` or `rank_state`, or make them buffers."
            if suspects
            else "Name whatever changes from step to step in the task's `shared_state` or `rank_state`. In "
            "the task, the transform and the data, draw only from the global generators of torch, numpy "
            "and `random`, which the trainer seeds."
        )
        raise Fault(
            f"Resumed at step {unbroken.stopped_at}, the run ends with other {listing(changed, 2)}. {advice}"
        )
    return f"bit-identical from step {unbroken.stopped_at}"
