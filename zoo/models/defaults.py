"""What a command starts from when the user names a model or a source of weights, and loads nothing."""

import logging
import os
from pathlib import Path

from zoo.catalog import discovery
from zoo.config.checking import data_records
from zoo.contract.records import Model
from zoo.registry import index as registry
from zoo_trainer.errors import ZooError, listing
from zoo_trainer.storage.run_folder import RunFolder

log = logging.getLogger("zoo")


def source_named(target: str, has_load: bool) -> str:
    """The weights that stand in the place of MODEL, or "" if `target` is a model."""
    head, slash, member = target.partition("/")
    models = [e for e in discovery.entries("zoo.models") if e.name == head.rpartition(":")[2]]
    families = [entry.record for entry in models if entry.record and entry.record.family]
    is_model, path = bool(families if slash else models), Path(target).expanduser()
    if is_model and (has_load or not (slash or RunFolder(path).holds_run())):
        return ""  # a folder may have a model's name: `zoo plugin new okapi` makes one
    if os.path.exists(path):
        return target
    if is_model:
        listed = registry.default_weights(f"{families[0].name}/{member}")
        return listed or discovery.import_task(families[0]).published_weights(member) or target
    return target if slash or "." in target or (not has_load and registry.find_weights(target)) else ""


def default_source(name: str, record: Model) -> str:
    if not (entry := registry.find_weights(registry.default_weights(record.name))):
        raise ZooError(f"{name} has no default weights. {_other_starts(name, record)}")
    log.info(f"{name} starts from {entry.name} ({entry.licence}).")
    return entry.name


def _other_starts(name: str, record: Model) -> str:
    if listed := [entry for entry in registry.weights() if entry.model == record.name]:
        lines = (f"\n  --load {entry.name}  lacks {' and '.join(entry.lacks)}" for entry in listed[:3])
        return f"Choose published ones yourself; `zoo weights list {record.name}` has all:{''.join(lines)}"
    sources = {source.name for source in data_records(record)}
    others = (other for other in discovery.records("zoo.models") if other.data in sources)
    ready = listing((other.name for other in others if registry.default_weights(other.name)), 3)
    return (
        f"None are published for it. Train it with `zoo train {name} --data D`, or give a run or a file "
        f"with --load SRC.{f' For the same task, these have weights: {ready}.' if ready else ''}"
    )
