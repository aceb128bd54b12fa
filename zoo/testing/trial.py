"""What the checks of one model share: its options, its sample and one short run."""

import copy
import functools
import os
import shutil
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any, TypeVar
from unittest import mock

import zoo
from zoo import building, config, discovery
from zoo.data import DataSource
from zoo.records import Model
from zoo.testing.verdicts import Blocked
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
    "patience": 0,
}


def _owned_by(check: str) -> Callable[[Callable[["Trial"], T]], Callable[["Trial"], T]]:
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
    @_owned_by("record")
    def record(self) -> Model:
        return discovery.find_model(self.model)

    @property
    def name(self) -> str:
        """A family is checked on the member that its `check` or its defaults name."""
        record = self.record
        member = {**record.defaults, **record.check}.get(record.family)
        return f"{self.model}/{member}" if member and "/" not in self.model else self.model

    @property
    @_owned_by("options")
    def arguments(self) -> dict[str, Any]:
        """For `zoo.train`."""
        record = self.record
        stated = {key: value for key, value in record.check.items() if key != record.family}
        options = _UNLESS_STATED | ({"steps": 0} if "epochs" in stated else {}) | stated | _ALWAYS
        recipe = "quick" if "quick" in record.recipes else None
        config.resolve(self.name, recipe=recipe, options=options)
        return {"recipe": recipe, **options}

    def resolve(self) -> config.Resolved:
        options = self.arguments | {"data": str(self.sample)}
        return config.resolve(self.name, recipe=options.pop("recipe"), options=options)

    @property
    @_owned_by("record")
    def task_class(self) -> type[Task]:
        return building.task_class(config.Resolved(self.model, self.record, {}, {}))

    @property
    @_owned_by("record")
    def source_class(self) -> type[DataSource]:
        return discovery.import_target(discovery.find_data(self.record.data, beside=self.record))

    def new_folder(self, name: str) -> Path:
        folder = self.folder / name
        shutil.rmtree(folder, ignore_errors=True)
        folder.mkdir()
        return folder

    @property
    @_owned_by("sample")
    def sample(self) -> Path:
        from zoo.testing.loading import written_sample

        return written_sample(self.source_class, self.new_folder("sample"))

    @property
    @_owned_by("sample")
    def assembly(self) -> Any:
        from zoo.testing.loading import assembled_sample

        return assembled_sample(self.resolve())

    @property
    @_owned_by("loss")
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

    @property
    @_owned_by("predict")
    def predictions(self) -> Any:
        from zoo.testing.inference import predictions_of_run

        return predictions_of_run(self)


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
