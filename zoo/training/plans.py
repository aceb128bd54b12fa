"""What a training command is to do, worked out from its arguments."""

import logging
import math
import os
import time
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import TYPE_CHECKING, Any

from zoo.catalog.model_files import NotImported, names_file
from zoo.catalog.unpackaged import PREFIX
from zoo.config.arguments import Arguments, read_config
from zoo.config.resolving import Layers, Resolved, loading_options
from zoo.config.scopes import scope_of
from zoo.contract.records import Model
from zoo.datasets.opening import absolute_place, take_data
from zoo.models.defaults import default_source, source_named
from zoo.models.naming import as_model
from zoo.models.recognition import identified
from zoo.models.weight_sources import (
    Loads,
    absolute_entry,
    fetch_all,
    for_whole_model,
    interpreted,
    split_entry,
)
from zoo.training.branching import chosen_step
from zoo.training.offers import choose_start
from zoo_trainer.errors import ZooError, listing
from zoo_trainer.options import common_value, seconds_of
from zoo_trainer.storage.files import is_ours, read_metadata
from zoo_trainer.storage.run_folder import RunFolder, checkpoint_at

if TYPE_CHECKING:
    from zoo.datasets.read_ahead import ReadAhead

log = logging.getLogger("zoo")


@dataclass
class Plan:
    resolved: Resolved
    out: Path | None
    resume: bool
    datasets: Any = None
    loads: Loads | None = field(default=None, repr=False)  # None: not fetched yet
    branch: tuple[Path, int] | None = None  # the run and the step that a new run goes on from
    started: float = field(default_factory=time.time)  # when the command began
    read_ahead: "ReadAhead | None" = field(default=None, repr=False)

    @property
    def deadline(self) -> float:
        """A stored time limit was that of another command."""
        limit = seconds_of(common_value(self.resolved.options, "time_limit"))
        is_stored = self.resume and "time_limit" not in self.resolved.given
        return self.started + limit if limit and not is_stored else math.inf

    @property
    def changes_length(self) -> bool:
        return any(scope_of(key).resume == "length" for key in self.resolved.given)

    def take_loads(self) -> Loads:
        """The plan forgets them, so that their memory is free once they are in the task."""
        loads, self.loads = self.loads, None
        return loads or interpreted(self.resolved.record, fetch_all(self.resolved.options))

    def take_read_ahead(self) -> "ReadAhead | None":
        """The data, if it has been indexed already as this run reads it. Its messages are shown now."""
        data, self.read_ahead = self.read_ahead, None
        if data is None or not data.serves(self.resolved):
            return None
        data.show_messages()
        return data

    def __getstate__(self) -> dict[str, Any]:
        return {**self.__dict__, "loads": None, "read_ahead": None}  # each rank reads the files itself


def plan_new_run(
    model: Any, data: Any, out: Any, resume: bool, arguments: Arguments, finetune: bool = False
) -> Plan:
    datasets, options = take_data(data, arguments.options)
    arguments = replace(arguments, options=options)
    is_name = isinstance(model, str | os.PathLike) and not names_file(model)
    loads_nothing = finetune and is_name and not loading_options(arguments).load
    if loads_nothing and (source := source_named(os.fspath(model), has_load=False)):
        model, arguments = None, _loading(source, arguments)
    folder = None if out is None else RunFolder(Path(out).expanduser())
    if resume and folder is None:
        raise ZooError("--resume needs --out, the folder of the run. Or use `zoo resume RUN`.")
    if model is None and names_file(arguments.written[0]):
        raise NotImported(arguments.written[0], arguments.config_file)
    if folder and folder.holds_run():
        if not resume:
            raise occupied(folder)
        return replace(_plan_requeue(folder, model, arguments), datasets=datasets)
    if folder:
        _refuse_other_files(folder)

    model = (arguments.written[0] or None) if model is None else as_model(model, arguments)
    read_ahead = None
    if finetune and model is None and loading_options(arguments).data and not loading_options(arguments).load:
        model, arguments, read_ahead = choose_start(arguments, out)
    layers = None if model is None else Layers(model, arguments, finetune)
    loading = layers.loading if layers else loading_options(arguments)
    if layers and loads_nothing and not loading.load:
        layers = Layers(model, _loading(default_source(layers.name, layers.record), arguments), finetune)
        loading = layers.loading
    if finetune and not loading.load:
        raise ZooError("Fine-tuning starts from weights. Give them with --load, or let --data choose them.")
    if not (layers or loading.load):
        raise ZooError("Name the model to train. `zoo list` shows them all.")
    loads = fetch_all(loading, names_model=layers is None)
    layers = layers or Layers(identified(loads), arguments, finetune)
    loads = loads and interpreted(layers.record, loads)
    resolved = layers.resolve(for_whole_model(loads))
    path = folder.path if folder else None
    return Plan(_anchored(resolved), path, resume, datasets, loads, read_ahead=read_ahead)


def _loading(source: str, arguments: Arguments) -> Arguments:
    return replace(arguments, options={**arguments.options, "load": [source]})


def plan_resume(
    path: Path, data: Any, arguments: Arguments, model: Any, checkpoint: int | str | None, out: Path | None
) -> Plan:
    """With a `checkpoint` or an `out`, a new run goes on from this one, which stays as it is."""
    if checkpoint is not None and checkpoint_at(path):
        raise ZooError(f"{path} is a checkpoint already. Leave --from out, or name the run.")
    folder, checkpoint = checkpoint_at(path) or (RunFolder(path), checkpoint)
    datasets, options = take_data(data, arguments.options)
    name, stored = _stored_config(folder)
    if not (folder.holds_run() or folder.lock_file.exists()):
        raise ZooError(f"{path} holds a config.toml, but no run. Start one with `zoo train --config`.")
    if name.startswith(PREFIX) and model is None:
        raise ZooError(
            f"{path} trained a task from Python. Repeat that call of zoo.train, with `out` and resume=True."
        )
    model = _model_of_run(folder, model, Arguments(options=_data_options(stored)))
    before = Layers(model, Arguments()).restore(stored, folder.config)
    resolved = Layers(model, Arguments(arguments.settings, options)).restore(stored, folder.config)
    changed = [key for key in resolved.given if resolved.values[key] != before.values.get(key)]
    if fixed := _having(changed, "fixed"):
        raise ZooError(
            f"A resume cannot change {listing(fixed)}. Start a new run from these weights, with --load."
        )
    for key in sorted(_having(changed, "rescue")):
        log.info(f"{key} changes from {before.values[key]} to {resolved.values[key]}.")
    if before.options.patience and not resolved.options.patience:
        log.info("The run goes on to its end, without stopping early.")
    if checkpoint is None and out is None:
        return Plan(_anchored(resolved), folder.path, True, datasets)
    if out and RunFolder(out).holds_run():
        raise occupied(RunFolder(out))
    if out:
        _refuse_other_files(RunFolder(out))
    return Plan(
        _anchored(resolved), out, True, datasets, branch=(folder.path, chosen_step(folder, checkpoint))
    )


def _data_options(stored: Mapping[str, Any]) -> dict[str, Any]:
    return {key: stored[key] for key in ("data", "data_source") if key in stored}


def _model_of_run(folder: RunFolder, given: Any, arguments: Arguments) -> str | Model:
    """The stored one, or the one that the user gave if it is the same."""
    name = _stored_config(folder)[0]
    if given is None:
        if names_file(name):
            raise NotImported(name, folder.path)
        return name
    trained_on = read_metadata(folder.model).get("data_source", "") if is_ours(folder.model) else ""
    model = as_model(given, arguments, trained_on)
    asked = model if isinstance(model, str) else model.name
    if asked.rpartition(":")[2] != name.rpartition(":")[2]:
        raise ZooError(f"{folder.path} holds a run of {name}, not of {asked}. Choose another --out or model.")
    return model


def _plan_requeue(folder: RunFolder, model: Any, arguments: Arguments) -> Plan:
    """The command is repeated, so it must still describe the run that is there."""
    stored = _stored_config(folder)[1]
    model = _model_of_run(folder, (arguments.written[0] or None) if model is None else model, arguments)
    asked = _anchored(Layers(model, arguments).resolve())
    before = Layers(model, Arguments()).restore(stored, folder.config)
    by_recipe = asked.record.recipes.get(arguments.recipe or "", {}).keys() - set(asked.record.inherits)
    asked_for = {*_having(asked.given, "fixed", "rescue"), *_having(by_recipe, "fixed")}
    differing = [
        f"{key} ({asked.values[key]!r} now, {before.values[key]!r} then)"
        for key in sorted(asked_for & before.values.keys())
        if not _agrees(key, asked.values[key], before.values[key])
    ]
    if differing:
        raise ZooError(
            f"{folder.path} holds a run with other options: {listing(differing)}. Choose another --out, "
            f"or go on with it as it is: {folder.resume_command}"
        )
    free = _having(asked.given, "free", "length")
    is_paced = common_value(before.options, "time_limit")  # its length was worked out, and stays
    if is_paced or all(asked.given[key] == before.values[key] for key in _having(free, "length")):
        free = _having(free, "free")
    changes = Arguments(options={key: asked.given[key] for key in free})
    return Plan(_anchored(Layers(model, changes).restore(stored, folder.config)), folder.path, True)


def _having(options: Iterable[str], *resume_scopes: str) -> list[str]:
    return [key for key in options if scope_of(key).resume in resume_scopes]


def _same_source(asked: str, stored: str) -> bool:
    """A file that has gone, or moved with the project, can be told only by its name."""
    now, then = (Path(split_entry(entry)[1]) for entry in (asked, stored))
    return now.samefile(then) if os.path.exists(now) and os.path.exists(then) else now.name == then.name


def _agrees(key: str, asked: Any, stored: Any) -> bool:
    if key == "load":
        return len(asked) == len(stored) and all(map(_same_source, asked, stored))
    if isinstance(asked, dict) and isinstance(stored, dict):
        return all(stored.get(entry) == value for entry, value in asked.items())
    return asked in ("auto", stored)


def _stored_config(folder: RunFolder) -> tuple[str, dict[str, Any]]:
    name, stored = read_config(folder.config) if folder.config.is_file() else ("", {})
    if not name:
        problem = "has no config.toml that names a model" if folder.path.is_dir() else "is not a folder"
        raise ZooError(f"{folder.path} {problem}, so there is no run to resume. Check the path.")
    return name, stored


def occupied(folder: RunFolder) -> ZooError:
    return ZooError(
        f"{folder.path} already holds a run, which is never overwritten. Choose another --out, or go on "
        f"with it: {folder.resume_command}"
    )


def _refuse_other_files(folder: RunFolder) -> None:
    """A folder may hold a scheduler's logs, but nothing of the user's that a run would replace."""
    if os.path.exists(folder.path) and not folder.path.is_dir():
        raise ZooError(f"--out {folder.path} is a file. Give a folder for the run.")
    own = [folder.config, folder.split, folder.metrics, folder.summary, folder.report, folder.checkpoints]
    own += [folder.trace, folder.sample_losses]
    if not folder.lock_file.exists() and (found := [path.name for path in own if path.exists()]):
        raise ZooError(
            f"{folder.path} holds {listing(found)}, which a run would replace. Choose another --out."
        )


def _anchored(resolved: Resolved) -> Resolved:
    """With paths that mean the same from any folder."""
    options = resolved.options
    teacher = absolute_place(options.teacher)
    for place in (
        teacher,
        *map(absolute_place, options.data),
        *map(absolute_entry, options.load),
    ):
        if place.encode(errors="replace").decode() != place:
            raise ZooError(
                f"The path {place!r} is not valid UTF-8, so config.toml cannot hold it. Rename it."
            )
    return resolved.changed(
        {
            "data": list(map(absolute_place, options.data)),
            "load": list(map(absolute_entry, options.load)),
            "teacher": teacher,
        }
    )
