"""Tasks and data sets that come straight from Python or a file, with no entry point."""

import inspect
import sys
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, fields
from pathlib import Path
from typing import Any

from zoo.catalog import discovery
from zoo.catalog.model_files import names_file
from zoo.contract.data_source import DataSource
from zoo.contract.options import Options
from zoo.contract.records import API_VERSION, Base, Model
from zoo_trainer.contract.split import Split
from zoo_trainer.errors import ZooError

PREFIX = "python:"

# What a subclass must leave to its base, if an exported graph is to predict without the subclass.
_AROUND_THE_GRAPH = ("transform", "collate", "predict", "evaluate", "metrics", "graph")


@dataclass(frozen=True, kw_only=True)
class Unpackaged(Model):
    reference: str = ""  # FILE.py:NAME with the full path, if it is from a file
    base: str = ""  # the entry of `zoo.bases` that can run its exported graph, if any

    @classmethod
    def of(cls, record: Model, **changes: Any) -> "Unpackaged":
        return cls(**{field.name: getattr(record, field.name) for field in fields(Model)} | changes)


def is_unpackaged(name: str) -> bool:
    return name.startswith(PREFIX) or names_file(name)


def same_model(first: str, second: str) -> bool:
    """A class is the same model in a file of any name, and in Python."""
    if is_unpackaged(first) and is_unpackaged(second):
        return first.rpartition(":")[2] == second.rpartition(":")[2]
    return first == second


def base_of(kind: type) -> Base | None:
    """The base that a task's class derives from. This imports no other."""
    ancestors = [f"{each.__module__}:{each.__qualname__}" for each in kind.__mro__]
    return next((base for base in discovery.records("zoo.bases") if base.target in ancestors), None)


def stands_alone(kind: type, base: Base) -> bool:
    plain = discovery.import_target(base)
    return all(inspect.getattr_static(kind, n) is inspect.getattr_static(plain, n) for n in _AROUND_THE_GRAPH)


def record_for(task: Any) -> Model:
    """Of a `Task` class or object."""
    kind = task if isinstance(task, type) else type(task)
    base = base_of(kind)
    options = getattr(task, "options", None)
    if not isinstance(options, Options):
        options = _annotated_options(kind, kind.__mro__ if base else ())()
    plain = type(options)()
    changed = {k: v for k in options.__struct_fields__ if (v := getattr(options, k)) != getattr(plain, k)}
    base = base or Base("", "", None, api=API_VERSION, data="")
    return base.model(
        PREFIX + kind.__name__, "", task, api=API_VERSION, options=type(options), defaults=changed
    )


def _annotated_options(kind: type, classes: Sequence[type]) -> type[Options]:
    """The options that the first of `classes` annotates, or else the task's `__init__`."""
    for owner in (*classes, kind.__init__):  # type: ignore[misc]
        named = inspect.get_annotations(owner).get("options")
        named = getattr(sys.modules[owner.__module__], named, None) if isinstance(named, str) else named
        if isinstance(named, type) and issubclass(named, Options):
            return named
    return Options


class Datasets(DataSource):
    """Map-style data sets by split. Their `classes` and `targets` are used, as torchvision names them."""

    def __init__(self, data: Any) -> None:
        super().__init__(Path("the data set"), None)
        named = data if isinstance(data, Mapping) else {"train": data}
        self._splits = {name: self._as_split(name, samples) for name, samples in named.items()}

    @staticmethod
    def _as_split(name: str, samples: Any) -> Split:
        if name not in ("train", "val", "test"):
            raise ZooError(f"The splits of `data` are called train, val and test, not '{name}'.")
        if isinstance(samples, Split):
            return samples
        streamed = any(kind.__name__ == "IterableDataset" for kind in type(samples).__mro__)
        if streamed or not (hasattr(samples, "__len__") and hasattr(samples, "__getitem__")):
            raise ZooError(
                f"{type(samples).__name__} is a stream or a loader. An exact resume must jump to any sample, "
                "so give a data set with `__len__` and `__getitem__`."
            )
        targets = getattr(samples, "targets", None)
        targets = targets.tolist() if hasattr(targets, "tolist") else targets  # type: ignore[union-attr]
        usable = isinstance(targets, list) and len(targets) == len(samples)
        return Split(samples, labels=targets if usable and all(type(t) is int for t in targets) else None)  # type: ignore[union-attr]

    def facts(self) -> dict[str, Any]:
        lists = [getattr(split.samples, "classes", None) for split in self._splits.values()]
        known = [[str(name) for name in names] for names in lists if names is not None]
        if any(names != known[0] for names in known):
            raise ZooError("The data sets list different `classes`, so their labels would not mean the same.")
        return {"classes": known[0]} if known else {}

    def splits(self, facts: dict[str, Any]) -> dict[str, Split]:
        if (own := self.facts()) and own["classes"] != facts.get("classes"):
            raise ZooError(
                "The data set's `classes` are not the model's, in the model's order. Renumber them."
            )
        return dict(self._splits)

    @classmethod
    def read_input(cls, item: Any, job: Any) -> Any:
        return item
