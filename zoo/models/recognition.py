"""Which model weights are for: as they or a registry say, or as a plugin finds. Nothing is guessed."""

import fnmatch
import logging
import os
import re
from collections.abc import Collection, Mapping, Sequence
from pathlib import Path
from typing import Any

from zoo.catalog import discovery
from zoo.catalog.model_files import NotImported, names_file
from zoo.catalog.unpackaged import PREFIX
from zoo.config.arguments import read_config
from zoo.models.published import Listed
from zoo.registry import index as registry
from zoo_trainer.contract.weights import Weights
from zoo_trainer.errors import ZooError, listing
from zoo_trainer.storage.run_folder import RunFolder

log = logging.getLogger("zoo")


def stated_architecture(config: Mapping[str, Any]) -> str:
    """The class that a config.json of transformers names, or ""."""
    names = config.get("architectures")
    return str(names[0]) if "model_type" in config and isinstance(names, list) and names else ""


def identify(weights: Weights) -> str:
    """The name of the model that the weights belong to, or "" if no plugin knows them."""
    if weights.model:
        return weights.model
    listed = weights.entry.model if isinstance(weights, Listed) else ""
    families = (
        e.name for e in discovery.entries("zoo.models") if e.name == listed and e.record and e.record.family
    )
    if listed and listed not in families:  # a family's name says less than its plugin can find
        return listed
    for target in dict.fromkeys(r.identify for r in discovery.records("zoo.models") if r.identify):
        try:
            if name := discovery.import_target(target)(weights):
                return name
        except Exception as error:  # one broken plugin must not hide what the others know
            log.warning("%s failed to look at %s: %s", target, weights.name, error)
    return ""


def _require_plugin(model: str, weights: Weights) -> None:
    try:
        discovery.find_model(model)
    except ZooError as error:
        versions = weights.config.get("versions", {}) if weights.model else {}
        packages = [f"{name} {versions[name]}" for name in versions.keys() - {"python", "torch", "zoo-core"}]
        if not packages:
            raise
        raise ZooError(f"{weights.name} needs {listing(packages)}, which trained it. {error}") from error


def _full_reference(name: str, source: Path) -> str:
    """A model file holds no path, but the config.toml of its run does."""
    for folder in (source, *source.parents[:2]):
        if (config := RunFolder(folder).config).is_file():
            stored = read_config(config)[0]
            return stored if os.path.basename(stored) == name else name
    return name


def identified(loads: Sequence[tuple[str, Weights]]) -> str:
    for part, weights in loads:
        if not part and (name := identify(weights)):
            if name.startswith(PREFIX):
                raise ZooError(
                    f"{weights.name} holds a task that was trained from Python. Pass its class as the model: "
                    f"zoo.load({name.removeprefix(PREFIX)}, load={weights.name!r})."
                )
            if names_file(name):
                raise NotImported(
                    _full_reference(name, Path(weights.name).expanduser()), weights.name, weights.name
                )
            _require_plugin(name, weights)
            return name
    raise _unknown(loads[0][1])


def _unknown(weights: Weights) -> ZooError:
    stated = stated_architecture(weights.config)
    installed = {discovery.canonical(entry.package) for entry in discovery.entries("zoo.models")}
    for plugin in _readers([stated] if stated else weights.tensors):
        if discovery.canonical(plugin.name) not in installed:
            return ZooError(
                f"{weights.name} holds {f'a {stated}' if stated else 'a net'}, which needs {plugin.name}. "
                f"Install it with:\n  {registry.install_command(plugin)}"
            )
    if stated and "auto_map" in weights.config:
        return ZooError(
            f"{weights.name} holds a {stated}, which needs its repository's own code. zoo runs none."
        )
    if stated:
        return _of_another_task(weights.name, stated)
    return ZooError(
        f"{weights.name} does not say which model it is for. Name the model too, as MODEL --load SRC; "
        "`zoo list` shows them all."
    )


def _readers(names: Collection[str]) -> list[registry.Plugin]:
    return [
        plugin
        for plugin in registry.plugins()
        if any(fnmatch.fnmatchcase(name, glob) for glob in plugin.reads for name in names)
    ]


def _of_another_task(name: str, architecture: str) -> ZooError:
    return ZooError(
        f"{name} holds a {architecture}, and zoo has no model for its task. `zoo list` shows what there is."
    )


def refuse_other_tasks(name: str, config: Mapping[str, Any]) -> None:
    """Before gigabytes are fetched, unless an outside plugin might know the file by its tensors."""
    stated = stated_architecture(config)
    if not re.search("For[A-Z]|LMHead", stated) or _readers([stated]):
        return
    ours = {discovery.canonical(plugin.name) for plugin in registry.plugins() if plugin.path}
    others = (e for e in discovery.entries("zoo.models") if discovery.canonical(e.package) not in ours)
    if not any(entry.record and entry.record.identify for entry in others):
        raise _of_another_task(name, stated)
