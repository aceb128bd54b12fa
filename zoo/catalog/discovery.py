"""Find what is installed, through entry points. A faulty plugin costs only its own entries."""

import functools
import importlib
import logging
import os
import pkgutil
import re
import sys
from collections.abc import Iterator
from contextlib import contextmanager, redirect_stdout
from dataclasses import dataclass
from importlib import metadata
from typing import TYPE_CHECKING, Any, cast

import msgspec

from zoo.catalog.bare_nets import BareNet
from zoo.contract.options import DataOptions, Options
from zoo.contract.records import API_VERSION, Base, Data, Hook, Loss, Model, Record
from zoo.registry import index as registry
from zoo_trainer.errors import ZooError, suggest

if TYPE_CHECKING:
    from zoo_trainer.contract.task import Task

GROUPS: dict[str, type[Record]] = {
    "zoo.models": Model,
    "zoo.data": Data,
    "zoo.losses": Loss,
    "zoo.hooks": Hook,
    "zoo.bases": Base,
}
_NOUNS = dict(zip(GROUPS, ("model", "data source", "loss", "hook", "base class"), strict=True))
# Listings read these fields of every record, so a wrong type in one would break them for all.
_FIELD_TYPES: dict[str, Any] = {
    **dict.fromkeys(("summary", "data", "family", "identify", "offer", "kind"), str),
    **dict.fromkeys(("defaults", "finetune", "check", "arguments"), dict[str, Any]),
    "recipes": dict[str, dict[str, Any]],
    "inherits": tuple[str, ...],
    "priority": int,
}

log = logging.getLogger("zoo")


@dataclass
class Entry:
    """One entry point. Its record is imported when `record` or `error` is first read."""

    group: str
    name: str
    package: str
    version: str
    value: str  # "module:attribute"

    @property
    def record(self) -> Any:
        """The record, or None if the entry is faulty."""
        return self._outcome[0]

    @property
    def error(self) -> str:
        """Why the entry cannot be used, or ""."""
        return self._outcome[1]

    @property
    def qualified_name(self) -> str:
        return f"{self.package}:{self.name}"

    @functools.cached_property
    def _outcome(self) -> tuple[Any, str]:
        try:
            with _contained(self.value):
                record = _resolve(self.value)
        except ZooError as error:
            return None, str(error)
        fault = self._fault_of(record)
        return (None, fault) if fault else (record, "")

    def _fault_of(self, record: object) -> str:
        expected = GROUPS[self.group]
        if not isinstance(record, expected):
            found = (
                f"the class {record.__name__}" if isinstance(record, type) else f"a {type(record).__name__}"
            )
            return f"{self.value} is {found}, but {self.group} takes a zoo.{expected.__name__} record"
        if record.api != API_VERSION:
            return f"it needs API version {record.api!r}, and this zoo has version {API_VERSION}"
        if record.name != self.name:
            return f"the entry point is named {self.name!r}, but its record is named {record.name!r}"
        if isinstance(record, Model | Data):
            base = Options if isinstance(record, Model) else DataOptions
            if not (isinstance(record.options, type) and issubclass(record.options, base)):
                return f"the `options` of {self.value} must be a subclass of zoo.{base.__name__}"
        for name, kind in _FIELD_TYPES.items():
            try:
                if hasattr(record, name):
                    msgspec.convert(getattr(record, name), kind)
            except msgspec.ValidationError as error:
                return f"the `{name}` of {self.value} has the wrong type: {error}"
        return ""


def entries(group: str) -> list[Entry]:
    """Every entry of a group, faulty ones too, by name and package. This imports nothing."""
    return [entry for entry in _scan(_state_of_path()) if entry.group == group]


def records(group: str) -> list[Any]:
    """The records of a group's healthy entries."""
    return [entry.record for entry in entries(group) if not entry.error]


def find_model(name: str) -> Model:
    """The record for `name`, `package:name` or a family's member such as `timm/NAME`."""
    return cast(Model, find_entry("zoo.models", name).record)


def find_data(name: str, beside: Record | None = None) -> Data:
    """A data source's record. In a clash, the package that holds the record `beside` wins."""
    return cast(Data, find_entry("zoo.data", name, beside).record)


def find_loss(name: str) -> Loss:
    return cast(Loss, find_entry("zoo.losses", name).record)


def find_entry(group: str, name: str, beside: Record | None = None) -> Entry:
    """The one healthy entry that `name` means. Only entries of that name are imported."""
    noun = _NOUNS[group]
    package, short, member = _split_name(name)
    named = [entry for entry in entries(group) if entry.name == short]
    if package:
        named = [entry for entry in named if canonical(entry.package) == canonical(package)]
    if not named:
        raise ZooError(_unknown(group, name))
    healthy = [entry for entry in named if not entry.error]
    faults = [
        f"The {noun} {e.name} of the package {e.package} cannot be used: {e.error}." for e in named if e.error
    ]
    if not healthy:
        raise ZooError(" ".join([*faults, "Mend, upgrade or uninstall that package."]))
    if len(healthy) > 1 and beside is not None and (owner := entry_of(beside)):
        healthy = [entry for entry in healthy if entry.package == owner.package] or healthy
    if len(healthy) > 1:
        packages = " and ".join(entry.package for entry in healthy)
        choices = " or ".join(entry.qualified_name + member for entry in healthy)
        raise ZooError(f"The packages {packages} each have a {noun} named {short}. Name one: {choices}.")
    (entry,) = healthy
    if member and not getattr(entry.record, "family", ""):
        raise ZooError(f"There is no {noun} named '{name}'. Did you mean {short}?")
    for fault in faults:
        _warn_once(f"{fault} Using {entry.qualified_name}.")
    return entry


def entry_of(record: Record) -> Entry | None:
    """The entry that names `record`; None for a record that was made in Python and not installed."""
    named = (entry for entry in _scan(_state_of_path()) if entry.name == record.name)
    return next((entry for entry in named if entry.record is record), None)


def unambiguous_name(record: Record) -> str:
    """The name to store for a record: `package:name` if another package uses the name too."""
    entry = entry_of(record)
    if entry and sum(other.name == entry.name for other in entries(entry.group)) > 1:
        return entry.qualified_name
    return record.name


def import_target(target: Record | str) -> Any:
    """Import a record's `target`, or "module:attribute". This is where a plugin is imported in full."""
    reference = target.target if isinstance(target, Record) else target
    if isinstance(reference, BareNet):
        return reference.task_class(import_target(reference.base))
    if not isinstance(reference, str):
        return reference
    try:
        with _contained(reference):
            return _resolve(reference)
    except ZooError as error:
        package = _package_of(target)
        culprit = f"The package {package}" if package else "A plugin"
        raise ZooError(f"{culprit} cannot be used: {error}. Mend, upgrade or reinstall it.") from error


def import_task(model: Model) -> "type[Task]":
    """The class of a model's task. This imports torch."""
    from zoo_trainer.contract.task import Task

    target = import_target(model)
    kind = target if isinstance(target, type) else type(target)
    if not issubclass(kind, Task):
        raise ZooError(f"The target of the model {model.name} must be a subclass of zoo.Task.")
    return kind


def canonical(package: str) -> str:
    """A package's name as pip compares it."""
    return re.sub(r"[-_.]+", "-", package).lower()


@functools.cache  # a command looks a name up many times
def _warn_once(text: str) -> None:
    log.warning(text)


def _split_name(name: str) -> tuple[str, str, str]:
    """("zoo-core", "timm", "/vit") for "zoo-core:timm/vit". A member's own name may hold colons."""
    head, slash, member = name.partition("/")
    package, _, short = head.rpartition(":")
    return package, short, slash + member


def _unknown(group: str, name: str) -> str:
    noun, known = _NOUNS[group], entries(group)
    package, short, member = _split_name(name)
    if others := [entry.qualified_name + member for entry in known if entry.name == short]:
        return f"The package {package} has no {noun} named {short}. Did you mean {' or '.join(others)}?"
    names = [entry.name for entry in known]
    if group != "zoo.models":
        return f"There is no {noun} named '{name}'.{suggest(short, names)} `zoo plugin list` shows them all."
    for plugin in registry.plugins():
        names += plugin.models
        if short in plugin.models and canonical(package or plugin.name) == canonical(plugin.name):
            return (
                f"The model {short} comes with {plugin.name}, which is not installed. Install it with:\n"
                f"  {registry.install_command(plugin)}"
            )
    families = " or ".join(f"{record.name}/NAME" for record in records(group) if record.family)
    more = f" For more nets, write {families}." if families and not member else ""
    if member or registry.find_weights(name):
        more = f" To start from weights of that name, use `zoo finetune {name} --data D`."
    return f"There is no model named '{name}'.{suggest(short, names)} `zoo list` shows them all.{more}"


def _package_of(target: Record | str) -> str:
    if isinstance(target, Record):
        entry = entry_of(target)
        return entry.package if entry else ""
    for entry in _scan(_state_of_path()):
        if entry.record and target in (entry.record.target, getattr(entry.record, "identify", "")):
            return entry.package
    return ""


def _resolve(reference: str) -> Any:
    return pkgutil.resolve_name(reference.partition("[")[0].replace(" ", ""))  # entry points may list extras


@contextmanager
def _contained(reference: str) -> Iterator[None]:
    """Run a stranger's import: it may neither end the process nor print into a command's results."""
    try:
        with redirect_stdout(sys.stderr):
            yield
    except KeyboardInterrupt:
        raise
    except SystemExit as error:
        raise ZooError(f"importing {reference} called exit({error.code!r})") from error
    except BaseException as error:
        cause = " ".join(str(error).split()).rstrip(".")
        raise ZooError(f"importing {reference} raised {type(error).__name__}: {cause}") from error


def _state_of_path() -> tuple[tuple[str, int], ...]:
    """Changes when a package is installed or removed, so that a notebook sees it without a restart."""
    return tuple((folder, os.stat(folder).st_mtime_ns if os.path.isdir(folder) else 0) for folder in sys.path)


@functools.lru_cache(maxsize=1)
def _scan(_state: object) -> list[Entry]:
    importlib.invalidate_caches()
    found: dict[str, list[Entry]] = {}
    for distribution in metadata.distributions():
        try:
            # Most packages are no plugins, and parsing their metadata would be most of the time spent.
            if "[zoo." not in (distribution.read_text("entry_points.txt") or ""):
                continue
            about = distribution.metadata
            package, version = about["Name"], about["Version"]
            own = [
                Entry(point.group, point.name, package, version, point.value)
                for point in distribution.entry_points
                if point.group in GROUPS
            ]
            found.setdefault(canonical(package), own)  # the first on the path is the one that imports
        except (OSError, ValueError, TypeError, KeyError) as error:
            where = getattr(distribution, "_path", "an installed package")
            _warn_once(f"Skipping {where}, whose metadata cannot be read ({error}). Reinstall it.")
    return sorted((entry for own in found.values() for entry in own), key=lambda e: (e.name, e.package))
