"""What a training command is to do, worked out from its arguments."""

import logging
import os
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

from zoo.catalog.unpackaged import PREFIX
from zoo.config.resolving import Resolved, loading_options, read_config, resolve, restore
from zoo.datasets.opening import absolute_place, take_data
from zoo.models import weight_sources
from zoo.models.weight_sources import identified
from zoo_trainer.contract.weights import Weights
from zoo_trainer.errors import ZooError, listing
from zoo_trainer.storage.run_folder import RunFolder

log = logging.getLogger("zoo")

# What may differ from launch to launch without making it another run.
_LENGTH = {"epochs", "steps", "min_steps", "patience"}
_MACHINE = {
    "device",
    "devices",
    "workers",
    "precision",
    "accumulate",
    "fused",
    "channels_last",
    "autotune",
    "compile",
    "rank_timeout",
}
_UPKEEP = {
    "log_every",
    "profile",
    "val_every",
    "sample_every",
    "save_every",
    "save_minutes",
    "keep_checkpoints",
    "hooks",
}
_FREE = _LENGTH | _MACHINE | _UPKEEP | {"data", "teacher", "max_bad_share", "eval_batch_size"}
_RESCUE = {"lr", "lr_batch", "clip_norm"}  # for a run that diverged


@dataclass
class Plan:
    resolved: Resolved
    out: Path | None
    resume: bool
    datasets: Any = None
    loads: list[tuple[str, Weights]] | None = field(default=None, repr=False)  # None: not fetched yet

    @property
    def changes_length(self) -> bool:
        return not _LENGTH.isdisjoint(self.resolved.given)

    def __getstate__(self) -> dict[str, Any]:
        return {**self.__dict__, "loads": None}  # each rank reads the files itself


def plan_new_run(
    model: Any,
    data: Any,
    out: Any,
    recipe: str | None,
    config_file: Any,
    resume: bool,
    settings: Sequence[str],
    options: Mapping[str, Any],
    finetune: bool = False,
) -> Plan:
    datasets, options = take_data(data, options)
    folder = None if out is None else RunFolder(Path(out).expanduser())
    if resume and folder is None:
        raise ZooError("--resume needs --out, the folder of the run. Or use `zoo resume RUN`.")
    if model is None and config_file:
        model = read_config(config_file)[0] or None
    arguments: dict[str, Any] = {
        "recipe": recipe,
        "config": config_file,
        "settings": settings,
        "options": options,
    }
    if folder and folder.holds_run():
        if not resume:
            raise occupied(folder)
        return replace(_plan_requeue(folder, model, arguments), datasets=datasets)
    if folder:
        _refuse_other_files(folder)

    resolved = None if model is None else resolve(model, finetune=finetune, **arguments)
    early = resolved.options if resolved else loading_options(settings, options, config_file)
    if finetune and not early.load:
        raise ZooError("Fine-tuning starts from weights. Give them with --load, or use `zoo train`.")
    loads = []
    if early.load:
        from zoo.models import loading

        loads = loading.fetch_all(early)
        model = identified(loads) if model is None else model
        loads = loading.interpreted(resolved or resolve(model, **arguments), loads)
        resolved = resolve(model, finetune=finetune, weights=loading.for_whole_model(loads), **arguments)
    if resolved is None:
        raise ZooError("Name the model to train. `zoo list` shows them all.")
    return Plan(_anchored(resolved), folder.path if folder else None, resume, datasets, loads)


def plan_resume(path: Path, data: Any, settings: Sequence[str], options: Mapping[str, Any]) -> Plan:
    folder = RunFolder(path.expanduser())
    datasets, options = take_data(data, options)
    name, stored = _stored_config(folder)
    if not (folder.holds_run() or folder.lock_file.exists()):
        raise ZooError(f"{path} holds a config.toml, but no run. Start one with `zoo train --config`.")
    if name.startswith(PREFIX):
        raise ZooError(
            f"{path} trained a task from Python. Repeat that call of zoo.train, with `out` and resume=True."
        )
    before = restore(name, stored, folder.config)
    resolved = restore(name, stored, folder.config, settings, options)
    changed = [key for key in resolved.given if resolved.values[key] != before.values.get(key)]
    if fixed := [key for key in changed if key not in _FREE | _RESCUE]:
        raise ZooError(
            f"A resume cannot change {listing(fixed)}. Start a new run from these weights, with --load."
        )
    for key in sorted(_RESCUE.intersection(changed)):
        log.info(f"{key} changes from {before.values[key]} to {resolved.values[key]}.")
    if before.options.patience and not resolved.options.patience:
        log.info("The run goes on to its end, without stopping early.")
    return Plan(_anchored(resolved), folder.path, True, datasets)


def _plan_requeue(folder: RunFolder, model: Any, arguments: Mapping[str, Any]) -> Plan:
    """The command is repeated, so it must still describe the run that is there."""
    name, stored = _stored_config(folder)
    asked = _anchored(resolve(name if model is None else model, **arguments))
    if asked.name.rpartition(":")[2] != name.rpartition(":")[2]:
        raise ZooError(f"{folder.path} holds a run of {name}, not of {asked.name}. Choose another --out.")
    model = name if model is None else model
    before = restore(model, stored, folder.config)
    by_recipe = asked.record.recipes.get(arguments["recipe"] or "", {}).keys() - set(asked.record.inherits)
    asked_for = (asked.given.keys() | by_recipe - _RESCUE) - _FREE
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
    free = {key: value for key, value in asked.given.items() if key in _FREE}
    if all(free[key] == before.values[key] for key in free.keys() & _LENGTH):
        free = {key: value for key, value in free.items() if key not in _LENGTH}
    return Plan(_anchored(restore(model, stored, folder.config, options=free)), folder.path, True)


def _same_source(asked: str, stored: str) -> bool:
    """A file that has gone, or moved with the project, can be told only by its name."""
    now, then = (Path(weight_sources.split_entry(entry)[1]) for entry in (asked, stored))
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
    own += [folder.trace]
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
        *map(weight_sources.absolute_entry, options.load),
    ):
        if place.encode(errors="replace").decode() != place:
            raise ZooError(
                f"The path {place!r} is not valid UTF-8, so config.toml cannot hold it. Rename it."
            )
    return resolved.changed(
        {
            "data": list(map(absolute_place, options.data)),
            "load": list(map(weight_sources.absolute_entry, options.load)),
            "teacher": teacher,
        }
    )
