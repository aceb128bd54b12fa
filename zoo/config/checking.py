"""The options that a model has, and checking values against them."""

import functools
import logging
from collections.abc import Mapping, Sequence
from typing import Any

import msgspec
from msgspec.structs import FieldInfo

from zoo.catalog import discovery
from zoo.catalog.unpackaged import PREFIX
from zoo.config.values import checked, parsed, split_setting
from zoo.contract.records import Data, Model
from zoo_trainer.errors import ZooError, suggest

log = logging.getLogger("zoo")


def data_records(record: Model) -> list[Data]:
    """The sources that fit a model, with its default first."""
    if not record.data:
        return []
    default = discovery.find_data(record.data, beside=record)
    others = discovery.records("zoo.data")
    return [default, *(other for other in others if other.kind == default.kind and other is not default)]


@functools.cache
def fields_of(kind: type[msgspec.Struct]) -> dict[str, FieldInfo]:
    return {field.name: field for field in msgspec.structs.fields(kind)}


def option_fields(record: Model) -> dict[str, FieldInfo]:
    fields = dict(fields_of(record.options))
    for source in data_records(record):
        fields |= {name: field for name, field in fields_of(source.options).items() if name not in fields}
    return fields


class Checker:
    def __init__(self, name: str, record: Model) -> None:
        self._name = name
        self._record = record

    def field(self, key: str, origin: str = "") -> FieldInfo:
        # Data sources' records are imported only for a key that the model lacks.
        if field := fields_of(self._record.options).get(key) or option_fields(self._record).get(key):
            return field
        near = suggest(key, option_fields(self._record))
        where = f"`zoo info {self._name}` lists them."
        if self._name.startswith(PREFIX) and not self._record.data:
            where = "For options of its own, annotate `options` in its `__init__` with their class."
        raise ZooError(f"{origin}{self._name} has no option '{key}'.{near} {where}")

    def layer(self, values: Mapping[str, Any], origin: str = "") -> dict[str, Any]:
        return {key: checked(self.field(key, origin), value, origin) for key, value in values.items()}

    def flags(self, settings: Sequence[str], options: Mapping[str, Any]) -> dict[str, Any]:
        layer: dict[str, Any] = {}
        for setting in [settings] if isinstance(settings, str) else settings:
            key, entry, text = split_setting(setting)
            merge(layer, {key: parsed(self.field(key), entry, text)})
        absent = [
            key for key, value in options.items() if value is None or (type(value) is tuple and not value)
        ]
        merge(layer, self.layer({key: value for key, value in options.items() if key not in absent}))
        if layer.get("steps") == 0:
            layer.setdefault("epochs", 0)
        return layer

    def stored(self, values: Mapping[str, Any], origin: str) -> dict[str, Any]:
        known = fields_of(self._record.options)
        known = known if values.keys() <= known.keys() else option_fields(self._record)
        for key in sorted(values.keys() - known.keys()):
            log.warning(f"{origin}no installed plugin has the stored option '{key}', so it is ignored.")
        return self.layer({key: value for key, value in values.items() if key in known}, origin)


def merge(values: dict[str, Any], layer: Mapping[str, Any]) -> None:
    for key, value in layer.items():
        # Tables merge, so that one loss weight can change alone. An empty one clears the table.
        values[key] = values.get(key, {}) | value if isinstance(value, dict) and value else value
