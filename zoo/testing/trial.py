"""What the checks of one model share: its options, its sample and one short run."""

import copy
import functools
import json
import os
import shutil
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any, TypeVar
from unittest import mock

import zoo
from zoo.catalog import discovery
from zoo.catalog.model_files import names_file
from zoo.config.arguments import Arguments
from zoo.config.resolving import Resolved, resolve
from zoo.contract.data_source import DataSource
from zoo.contract.records import Model
from zoo.datasets.assembly import Assembly, assemble
from zoo.datasets.opening import open_sources
from zoo.models.naming import as_model
from zoo.testing.verdicts import Blocked, Fault
from zoo.testing.watch import Recording, declared_state, plain_attributes, weights_of
from zoo_trainer.contract.events import StepInfo, Tracker
from zoo_trainer.contract.task import Task
from zoo_trainer.loop.state import write_state
from zoo_trainer.storage.checkpoints import Checkpoints
from zoo_trainer.storage.run_folder import RunFolder

T = TypeVar("T")

_UNLESS_STATED = {"steps": 8, "batch_size": 4}
_ALWAYS = {
    "device": "cpu",
    "devices": 1,
    "workers": 0,
    "accumulate": 1,
    "pretrained": False,
    "hooks": [],
    # Reusing a net's output after its update raises only in fp32 and unfused.
    "precision": "fp32",
    "fused": False,
    "ema": True,
    "max_bad_share": 0,
    "val_every": 0,
    "sample_every": 0,
    "save_every": "60%",
    "save_minutes": 0,
    "save_in_background": False,  # the run folder is copied between steps
    "patience": 0,
}


def owned_by(check: str) -> Callable[[Callable[["Trial"], T]], Callable[["Trial"], T]]:
    """Do a piece of work once. If it fails, `check` reports that, and others that need it are blocked."""

    def decorate(work: Callable[["Trial"], T]) -> Callable[["Trial"], T]:
        @functools.wraps(work)
        def once(trial: "Trial") -> T:
            if work not in trial.outcomes:
                try:
                    trial.outcomes[work] = work(trial)
                except Blocked:
                    raise
                except Exception as error:
                    trial.outcomes[work] = error
            if isinstance(outcome := trial.outcomes[work], Exception):
                raise Blocked(check) from outcome
            return outcome

        return once

    return decorate


class Trial:
    def __init__(self, model: str, folder: Path) -> None:
        self.model = model
        self.folder = folder
        self.outcomes: dict[object, Any] = {}
        self.ema_error: Exception | None = None  # if the model trains only without the average

    @property
    @owned_by("record")
    def record(self) -> Model:
        model = as_model(self.model, Arguments())
        return discovery.find_model(model) if isinstance(model, str) else model

    @property
    def name(self) -> str | Model:
        """For calls. A family is checked on the member that its `check` or its defaults name."""
        record = self.record
        if names_file(self.model):
            return record
        member = {**record.defaults, **record.check}.get(record.family)
        return f"{self.model}/{member}" if member and "/" not in self.model else self.model

    @property
    @owned_by("options")
    def arguments(self) -> dict[str, Any]:
        """For `zoo.train`."""
        record = self.record
        stated = {key: value for key, value in record.check.items() if key != record.family}
        options = _UNLESS_STATED | ({"steps": 0} if "epochs" in stated else {}) | stated | _ALWAYS
        recipe = "quick" if "quick" in record.recipes else None
        resolve(self.name, recipe=recipe, options=options)
        return {"recipe": recipe, **options}

    def target(self, weights: Path) -> dict[str, Any]:
        """The arguments that open these weights."""
        return (
            {"target": self.record, "load": [str(weights)]} if names_file(self.model) else {"target": weights}
        )

    def resolve(self) -> Resolved:
        options = self.arguments | {"data": str(self.sample)}
        return resolve(self.name, recipe=options.pop("recipe"), options=options)

    @property
    @owned_by("record")
    def task_class(self) -> type[Task]:
        return discovery.import_task(self.record)

    @property
    @owned_by("record")
    def source_class(self) -> type[DataSource]:
        return discovery.import_target(discovery.find_data(self.record.data, beside=self.record))

    def new_folder(self, name: str) -> Path:
        folder = self.folder / name
        shutil.rmtree(folder, ignore_errors=True)
        folder.mkdir()
        return folder

    @property
    @owned_by("sample")
    def sample(self) -> Path:
        return _written_sample(self.source_class, self.new_folder("sample"))

    @property
    @owned_by("sample")
    def assembly(self) -> Assembly:
        return _assembled_sample(self.resolve())

    @property
    @owned_by("loss")
    def training(self) -> "Training":
        _ = self.assembly
        try:
            return Training(self)
        except Blocked:
            raise
        except Exception as error:
            training = Training(self, ema=False)
            self.ema_error = error
            return training


class Training(Tracker):
    """An unbroken run, and a copy of its folder as a kill after the middle would have left it."""

    def __init__(self, trial: Trial, **changes: Any) -> None:
        self.folder = RunFolder(trial.new_folder("run"))
        self.stopped_folder, self.stopped_at = trial.new_folder("stopped"), 0
        self.seen = Recording()
        with self.seen.on(trial.task_class), checkpoints_only(lambda step: step > 0):
            arguments = trial.arguments | changes
            self.run = zoo.train(trial.name, trial.sample, out=self.folder.path, trackers=[self], **arguments)
        self.task = self.seen.task
        self.weights = weights_of(self.task)
        self.state = declared_state(self.task)
        self.attributes = plain_attributes(self.task)

    def on_step(self, step: StepInfo) -> None:
        if not self.stopped_at and (saved := Checkpoints(self.folder.checkpoints).steps()):
            unlocked = shutil.ignore_patterns(".*")
            shutil.copytree(
                self.folder.path, self.stopped_folder, False, unlocked, _share, dirs_exist_ok=True
            )
            self.stopped_at = saved[-1]

    @contextmanager
    def borrowed(self) -> Iterator[Task]:
        """The trained task, to be changed for a while."""
        progress = self.task.progress
        try:
            yield self.task
        finally:
            self.task.progress = progress
            self.task.load_state_dict(self.weights, strict=False)
            write_state(self.task, copy.deepcopy(self.state))


@contextmanager
def checkpoints_only(wanted: Callable[[int], bool]) -> Iterator[None]:
    """Leave out the steps' checkpoints that no check reads: for a large net they take most of the time."""
    write = Checkpoints.write

    def write_if_wanted(checkpoints: Checkpoints, step: int, *content: Any) -> None:
        if wanted(step):
            write(checkpoints, step, *content)

    with mock.patch.object(Checkpoints, "write", write_if_wanted), mock.patch("os.fsync"):
        yield


def _share(source: str, target: str) -> None:
    """Tensor files are replaced and never written into, so both folders can hold the same one."""
    with suppress(OSError):
        if source.endswith(".safetensors"):
            os.link(source, target)
            return
    shutil.copy2(source, target)


def _written_sample(source: type[DataSource], folder: Path) -> Path:
    path = source.sample(folder)
    if not isinstance(path, Path) or not path.exists() or not path.is_relative_to(folder):
        raise Fault(
            f"{source.__name__}.sample returned {path!r}. Return the Path of what it wrote in `folder`."
        )
    if not source.recognises(path):
        raise Fault(f"{source.__name__}.recognises does not know its own sample. Make the two agree.")
    return path


def _assembled_sample(resolved: Resolved) -> Assembly:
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
