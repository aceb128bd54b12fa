"""From defaults, weights, a recipe, a config file and flags to one checked set of options. No torch."""

import functools
import json
import logging
import os
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import TYPE_CHECKING, Any

import msgspec
from msgspec.structs import FieldInfo

from zoo import limits
from zoo.catalog import discovery
from zoo.catalog.unpackaged import PREFIX, record_for
from zoo.config.values import checked, parsed, split_setting
from zoo.contract.options import Options
from zoo.contract.records import API_VERSION, Data, Model
from zoo_trainer.contract.weights import Weights
from zoo_trainer.errors import ZooError, suggest
from zoo_trainer.storage.files import FORMAT_VERSION, check_version

if TYPE_CHECKING:
    from zoo_trainer.contract.task import Task

log = logging.getLogger("zoo")


@dataclass(frozen=True)
class Resolved:
    name: str  # as it is stored: "resnet50", "timm/vit_base_patch16_224" or "package:name"
    record: Model
    values: dict[str, Any]  # every option of the model, and those of data sources that were set
    given: dict[str, Any]  # what the config file and the flags said

    @functools.cached_property
    def options(self) -> Any:
        return self._struct(self.record.options)

    @property
    def task_class(self) -> "type[Task]":
        """This imports the plugin, and with it torch."""
        from zoo_trainer.contract.task import Task

        target = discovery.import_target(self.record)
        kind = target if isinstance(target, type) else type(target)
        if not issubclass(kind, Task):
            raise ZooError(f"The target of the model {self.name} must be a subclass of zoo.Task.")
        return kind

    def data_options(self, record: Data) -> Any:
        return self._struct(record.options)

    def changed(self, changes: Mapping[str, Any]) -> "Resolved":
        return replace(self, values=self.values | _Checker(self.name, self.record).layer(changes))

    def plain_values(self) -> dict[str, Any]:
        """As JSON and TOML hold them. TOML has no None, so such an option is left to its default."""
        values = {key: value for key, value in self.values.items() if value is not None}
        return json.loads(json.dumps(msgspec.to_builtins(values)))

    def config_file(self) -> dict[str, Any]:
        return {"format_version": FORMAT_VERSION, "model": self.name, **self.plain_values()}

    def _struct(self, kind: Any) -> Any:
        try:
            return kind(**{key: self.values[key] for key in kind.__struct_fields__ if key in self.values})
        except (TypeError, ValueError) as error:  # a missing option, or the plugin's own `__post_init__`
            raise ZooError(f"The options of {self.name} do not work: {error}") from error


def data_records(record: Model) -> list[Data]:
    """The sources that fit a model, with its default first."""
    if not record.data:
        return []
    default = discovery.find_data(record.data, beside=record)
    others = discovery.records("zoo.data")
    return [default, *(other for other in others if other.kind == default.kind and other is not default)]


@functools.cache
def _fields(kind: type[msgspec.Struct]) -> dict[str, FieldInfo]:
    return {field.name: field for field in msgspec.structs.fields(kind)}


def option_fields(record: Model) -> dict[str, FieldInfo]:
    fields = dict(_fields(record.options))
    for source in data_records(record):
        fields |= {name: field for name, field in _fields(source.options).items() if name not in fields}
    return fields


class _Checker:
    def __init__(self, name: str, record: Model) -> None:
        self._name = name
        self._record = record

    def field(self, key: str, origin: str = "") -> FieldInfo:
        # Data sources' records are imported only for a key that the model lacks.
        if field := _fields(self._record.options).get(key) or option_fields(self._record).get(key):
            return field
        near = suggest(key, option_fields(self._record))
        where = f"`zoo info {self._name}` lists them."
        if self._name.startswith(PREFIX):
            where = "For options of its own, annotate `options` in its `__init__` with their class."
        raise ZooError(f"{origin}{self._name} has no option '{key}'.{near} {where}")

    def layer(self, values: Mapping[str, Any], origin: str = "") -> dict[str, Any]:
        return {key: checked(self.field(key, origin), value, origin) for key, value in values.items()}

    def flags(self, settings: Sequence[str], options: Mapping[str, Any]) -> dict[str, Any]:
        layer: dict[str, Any] = {}
        for setting in [settings] if isinstance(settings, str) else settings:
            key, entry, text = split_setting(setting)
            _merge(layer, {key: parsed(self.field(key), entry, text)})
        absent = [
            key for key, value in options.items() if value is None or (type(value) is tuple and not value)
        ]
        _merge(layer, self.layer({key: value for key, value in options.items() if key not in absent}))
        if layer.get("steps") == 0:
            layer.setdefault("epochs", 0)
        return layer

    def stored(self, values: Mapping[str, Any], origin: str) -> dict[str, Any]:
        known = _fields(self._record.options)
        known = known if values.keys() <= known.keys() else option_fields(self._record)
        for key in sorted(values.keys() - known.keys()):
            log.warning(f"{origin}no installed plugin has the stored option '{key}', so it is ignored.")
        return self.layer({key: value for key, value in values.items() if key in known}, origin)


def _merge(values: dict[str, Any], layer: Mapping[str, Any]) -> None:
    for key, value in layer.items():
        # Tables merge, so that one loss weight can change alone. An empty one clears the table.
        values[key] = values.get(key, {}) | value if isinstance(value, dict) and value else value


def _apply(values: dict[str, Any], layer: Mapping[str, Any]) -> None:
    if "epochs" in layer:
        values["steps"] = 0
    _merge(values, layer)


def _apply_given(values: dict[str, Any], layer: Mapping[str, Any]) -> None:
    """What the user says holds as said: a length is reached, a rate is not scaled, a batch is counted."""
    if "epochs" in layer or "steps" in layer:
        values |= {"min_steps": 0, "patience": 0}
    if "lr" in layer:
        values["lr_batch"] = 0
    if "batch_size" in layer:
        values["batch_budget"] = 0
    _apply(values, layer)


def find(model: Any) -> tuple[str, Model, dict[str, Any]]:
    """The name to store, the record, and the option that a family's member sets."""
    if not isinstance(model, str):
        record = model if isinstance(model, Model) else record_for(model)
        return record.name, record, {}
    record = discovery.find_model(model)
    member = model.partition("/")[2]
    if record.family and not member:
        raise ZooError(f"{record.name} is a family of models. Name one, as {record.name}/NAME.")
    name = discovery.unambiguous_name(record)
    return (f"{name}/{member}", record, {record.family: member}) if member else (name, record, {})


def _defaults(name: str, record: Model) -> dict[str, Any]:
    values = {
        key: field.default_factory() if field.default is msgspec.NODEFAULT else field.default
        for key, field in _fields(record.options).items()
        if not field.required
    }
    _apply(values, _Checker(name, record).layer(record.defaults, f"The defaults of {name}: "))
    return values


def read_config(path: str | Path) -> tuple[str, dict[str, Any]]:
    """The model that a config file names, if any, and its options."""
    values = limits.read_toml(path)
    check_version(values.pop("format_version", FORMAT_VERSION), Path(path))
    for key in values.keys() & {"data", "load", "teacher"}:
        values[key] = _beside(Path(path), values[key])
    return str(values.pop("model", "")), values


def _beside(config: Path, entry: Any) -> Any:
    """A relative path in a config file counts from the file's folder, if there is something there."""
    if not isinstance(entry, str):
        return [_beside(config, item) for item in entry] if isinstance(entry, list) else entry
    part, equals, rest = entry.partition("=")
    for prefix, path in (("", entry), (part + equals, rest)):
        if path and os.path.exists(config.parent / path):
            return f"{prefix}{config.parent / path}"
    return entry


def resolve(
    model: Any,
    *,
    recipe: str | None = None,
    config: str | Path | None = None,
    settings: Sequence[str] = (),
    options: Mapping[str, Any] | None = None,
    finetune: bool = False,
    weights: Sequence[Weights] = (),
) -> Resolved:
    """The options of a new run. `weights` are the sources for the whole model, already interpreted."""
    name, record, member = find(model)
    checker, values = _Checker(name, record), _defaults(name, record)
    own = _fields(record.options).keys() - _fields(Options).keys()
    inherited: dict[str, Any] = {}
    for source in weights:
        keys = {*record.inherits, *(own if source.model in ("", name) else ())}
        taken = checker.layer({k: v for k, v in source.options.items() if k in keys}, f"{source.name}: ")
        values |= taken
        inherited |= {key: value for key, value in taken.items() if key in record.inherits}
    if finetune:
        _apply(values, checker.layer(record.finetune, f"The fine-tuning defaults of {name}: "))
    if recipe:
        if recipe not in record.recipes:
            raise ZooError(f"{name} has no recipe '{recipe}'.{suggest(recipe, record.recipes)}")
        _apply(values, checker.layer(record.recipes[recipe], f"The recipe {recipe} of {name}: "))
    values |= inherited | member  # a recipe must not narrow a net that its weights need wide

    given = checker.flags(settings, options or {})
    if config:
        written_for, content = read_config(config)
        if written_for and written_for.rpartition(":")[2] != name.rpartition(":")[2]:
            raise ZooError(
                f"{config} is for the model {written_for}, not {name}. To use it, remove its `model` line "
                "and the options that describe the other network."
            )
        flags, given = given, checker.layer(content, f"{config}: ")
        if "lr" in flags:
            given.pop("lr_batch", None)
        if "batch_size" in flags:
            given.pop("batch_budget", None)
        if "epochs" in flags or "steps" in flags:
            given = {key: value for key, value in given.items() if key not in ("steps", "min_steps")}
        _merge(given, flags)
    _apply_given(values, given)
    return _finished(Resolved(name, record, values, given))


def restore(
    model: Any,
    stored: Mapping[str, Any],
    origin: object,
    settings: Sequence[str] = (),
    options: Mapping[str, Any] | None = None,
) -> Resolved:
    """The options that a run or a model file stored, under the user's flags."""
    name, record, member = find(model)
    checker = _Checker(name, record)
    values = _defaults(name, record) | member | checker.stored(stored, f"{origin}: ")
    given = checker.flags(settings, options or {})
    _apply_given(values, given)
    return _finished(Resolved(name, record, values, given))


def _finished(resolved: Resolved) -> Resolved:
    options, family = resolved.options, resolved.record.family
    member = resolved.name.partition("/")[2]
    if str(resolved.given.get(family, member)) != member:
        raise ZooError(
            f"The name {resolved.name} sets `{family}`. Name the model "
            f"{resolved.record.name}/{resolved.values[family]} instead."
        )
    for slot, choice in options.losses.items():
        name = choice if isinstance(choice, str) else choice.get("name")
        if not isinstance(name, str):
            raise ZooError(f'losses.{slot} needs the name of a loss: {{name = "charbonnier", ...}}.')
        discovery.find_loss(name)
    if options.data_source != "auto":
        source = discovery.find_data(options.data_source, beside=resolved.record)
        fitting = data_records(resolved.record)
        if fitting and source.kind != fitting[0].kind:
            raise ZooError(
                f"The data source {source.name} gives {source.kind}, but {resolved.name} needs "
                f"{fitting[0].kind}. These fit: {', '.join(record.name for record in fitting)}."
            )
    return resolved


# Stands in while the weights have yet to name the model.
ANY_MODEL = Model("this model", "", None, api=API_VERSION, data="")


def loading_options(settings: Sequence[str], options: Mapping[str, Any], config_file: Any = None) -> Options:
    """The options that say which weights to read, before it is known which model takes the others."""
    keys = ("load", "load_key", "trust_pickle")
    written = read_config(config_file)[1] if config_file else {}
    return restore(
        ANY_MODEL,
        {key: value for key, value in written.items() if key in keys},
        config_file,
        [setting for setting in settings if setting.partition("=")[0].strip().replace("-", "_") in keys],
        {key: value for key, value in options.items() if key in keys},
    ).options
