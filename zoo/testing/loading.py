"""The checks of a data source's sample, and of its way to loader processes."""

import pickle
from pathlib import Path

from zoo.testing.compare import differences
from zoo.testing.trial import Trial
from zoo.testing.verdicts import Fault, explain
from zoo_trainer.errors import listing


def _contents(folder: Path) -> dict[Path, bytes]:
    return {file.relative_to(folder): file.read_bytes() for file in folder.rglob("*") if file.is_file()}


def check_sample(trial: Trial) -> str:
    _ = trial.sample
    first, again = trial.folder / "sample", trial.new_folder("sample-again")
    trial.source_class.sample(again)
    if changed := list(differences(_contents(first), _contents(again))):
        raise Fault(
            f"The sample differs from call to call ({listing(changed, 3)}), so a run without --data could "
            "not resume. Seed its generator, and write no time or absolute path."
        )
    return ", ".join(f"{len(split.samples):,} {name}" for name, split in trial.assembly.splits.items())


def check_workers(trial: Trial) -> str:
    """On Linux loaders are forked, so an author there would never notice."""
    task = trial.training.task
    sent = {
        "The task's `transform`": (task.transform(training=True), task.transform(training=False)),
        "The task's `collate`": task.collate,
        "A split of the data source": [split.samples for split in trial.assembly.splits.values()],
    }
    for title, value in sent.items():
        try:
            pickle.dumps(value)
        except Exception as error:
            raise Fault(
                f"{title} cannot be sent to loader processes on macOS and Windows. Use a function or class "
                "at the top of a module, or a functools.partial of one, and hold no open file. "
                + explain(error)
            ) from error
    return "the transform and the samples pickle"
