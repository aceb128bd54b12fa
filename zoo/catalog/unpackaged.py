"""Tasks and data sets that come straight from Python, with no entry point."""

import inspect
import sys
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from zoo.contract.data_source import DataSource
from zoo.contract.options import Options
from zoo.contract.records import API_VERSION, Model
from zoo_trainer.contract.split import Split
from zoo_trainer.errors import ZooError

PREFIX = "python:"


def record_for(task: Any) -> Model:
    from zoo_trainer.contract.task import Task

    kind = task if isinstance(task, type) else type(task)
    if not issubclass(kind, Task):
        raise ZooError(f"A model is a name, a zoo.Model or a zoo.Task, and {kind.__name__} is none of them.")
    options = getattr(task, "options", None)
    if not isinstance(options, Options):  # a class may name its options in the annotation of `__init__`
        named = inspect.get_annotations(kind.__init__).get("options")
        named = getattr(sys.modules[kind.__module__], named, None) if isinstance(named, str) else named
        options = named() if isinstance(named, type) and issubclass(named, Options) else Options()
    plain = type(options)()
    changed = {k: v for k in options.__struct_fields__ if (v := getattr(options, k)) != getattr(plain, k)}
    return Model(
        PREFIX + kind.__name__, "", task, api=API_VERSION, data="", options=type(options), defaults=changed
    )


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
