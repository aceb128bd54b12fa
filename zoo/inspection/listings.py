"""The models, plugins and published weights that are installed or known."""

import fnmatch
import re
from collections import Counter
from typing import Any

import msgspec

from zoo.catalog import discovery
from zoo.registry import index as registry


def list_models(pattern: str = "") -> list[dict[str, Any]]:
    """Installed models, faulty ones too, then those that only a registry knows.

    `pattern` is a part of a model's or a plugin's name, or a glob. Where two packages use one name, each
    model is listed as `package:name`.
    """
    entries = discovery.entries("zoo.models")
    uses = Counter(entry.name for entry in entries)
    models = [
        {
            "name": entry.name if uses[entry.name] == 1 else entry.qualified_name,
            "plugin": entry.package,
            "installed": True,
            "summary": entry.record.summary if entry.record else "",
            "family": bool(entry.record and entry.record.family),
            "weights": registry.default_weights(entry.name) or None,
            "error": entry.error,
            "install": "",
        }
        for entry in sorted(entries, key=lambda entry: (entry.package, _natural(entry.name)))
        if _matches(pattern, entry.name, entry.package)
    ]
    present = {(discovery.canonical(entry.package), entry.name) for entry in entries}
    for plugin in registry.plugins():
        absent = [name for name in plugin.models if (discovery.canonical(plugin.name), name) not in present]
        if absent := [name for name in absent if _matches(pattern, name, plugin.name)]:
            shared = {"plugin": plugin.name, "installed": False, "summary": plugin.summary, "family": False}
            shared |= {"error": "", "install": registry.install_command(plugin)}
            models += [
                {"name": name, **shared, "weights": registry.default_weights(name) or None} for name in absent
            ]
    return models


def list_weights(pattern: str = "") -> list[dict[str, Any]]:
    """The published weights of all registries. `pattern` is a part of their or a model's name, or a glob."""
    entries = {entry.name: registry.find_weights(entry.name) or entry for entry in registry.weights()}
    return [
        msgspec.to_builtins(entry)
        | {"default": entry.name == registry.default_weights(entry.model), "lacks": entry.lacks}
        for entry in entries.values()
        if _matches(pattern, entry.name, entry.model)
    ]


def list_plugins() -> list[dict[str, Any]]:
    """Each package with its entries by kind, its faults and its clashes; then those not installed."""
    plugins: dict[str, dict[str, Any]] = {}
    for group in discovery.GROUPS:
        by_name: dict[str, list[discovery.Entry]] = {}
        for entry in discovery.entries(group):
            by_name.setdefault(entry.name, []).append(entry)
        for name in sorted(by_name, key=_natural):
            for entry in by_name[name]:
                plugin = plugins.setdefault(
                    discovery.canonical(entry.package), _plugin(entry.package, entry.version)
                )
                if entry.error:
                    plugin["errors"].append({"group": group, "name": name, "error": entry.error})
                else:
                    plugin[group.removeprefix("zoo.")].append(name)
                others = (other.package for other in by_name[name] if other is not entry)
                plugin["clashes"] += [{"group": group, "name": name, "with": other} for other in others]
    absent = [
        _plugin(known.name, "")
        | {"installed": False, "models": known.models, "install": registry.install_command(known)}
        for known in registry.plugins()
        if discovery.canonical(known.name) not in plugins
    ]
    return [plugins[name] for name in sorted(plugins)] + absent


def _plugin(name: str, version: str) -> dict[str, Any]:
    lists = [*(group.removeprefix("zoo.") for group in discovery.GROUPS), "errors", "clashes"]
    return {"name": name, "version": version, "installed": True, **{key: [] for key in lists}, "install": ""}


def _matches(pattern: str, *names: str) -> bool:
    glob = pattern.lower() if set(pattern) & set("*?[") else f"*{pattern.lower()}*"
    return any(fnmatch.fnmatchcase(name.lower(), glob) for name in names)


def _natural(name: str) -> str:
    """Sorts resnet50 before resnet101."""
    return re.sub(r"\d+", lambda digits: digits[0].zfill(12), name)
