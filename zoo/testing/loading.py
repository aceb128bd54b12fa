"""The checks of a data source's sample, and of its way to loader processes."""

import json
import pickle
from pathlib import Path

from zoo.assembly import Assembly, assemble, open_sources
from zoo.config import Resolved
from zoo.data import DataSource
from zoo.testing.compare import differences
from zoo.testing.trial import Trial
from zoo.testing.verdicts import Fault, explain
from zoo_trainer.errors import listing


def written_sample(source: type[DataSource], folder: Path) -> Path:
    path = source.sample(folder)
    if not isinstance(path, Path) or not path.exists() or not path.is_relative_to(folder):
        raise Fault(
            f"{source.__name__}.sample returned {path!r}. Return the Path of what it wrote in `folder`."
        )
    if not source.recognises(path):
        raise Fault(f"{source.__name__}.recognises does not know its own sample. Make the two agree.")
    return path


def assembled_sample(resolved: Resolved) -> Assembly:
    assembly = assemble(resolved, open_sources(resolved))
    if "train" not in assembly.splits:
        raise Fault("The sample has no training samples. Return a `train` split from `splits`.")
    try:
        plain = json.loads(json.dumps(assembly.facts)) == assembly.facts
    except TypeError:
        plain = False
    if not plain:
        raise Fault("The facts change when stored as JSON. Use lists, not tuples or sets, and text as keys.")
    return assembly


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
