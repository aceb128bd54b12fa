"""What an entry point names. Records import no torch, so help, listings and option errors are instant."""

from collections.abc import Mapping, Sequence
from dataclasses import KW_ONLY, dataclass, field, fields
from typing import Any

from zoo.contract.options import DataOptions, Options

API_VERSION = 1


@dataclass(frozen=True)
class Record:
    name: str  # the same as the entry point's
    summary: str
    target: Any  # "module:attribute", imported only when it is used
    _: KW_ONLY
    api: int  # the API_VERSION that the plugin was written for, as a literal


@dataclass(frozen=True, kw_only=True)
class Model(Record):
    """An entry of `zoo.models`. `target` is a `Task` subclass."""

    data: str  # its default data source; every source of the same kind fits too
    options: type[Options] = Options
    defaults: Mapping[str, Any] = field(default_factory=dict)
    recipes: Mapping[str, Mapping[str, Any]] = field(default_factory=dict)
    finetune: Mapping[str, Any] = field(default_factory=dict)  # what `zoo finetune` changes in `defaults`
    check: Mapping[str, Any] = field(default_factory=dict)  # shrinks `quick` for the conformance kit
    # The options that it takes from another model's weights. From its own it takes all that it declares.
    inherits: tuple[str, ...] = ()
    # What `zoo info` builds it with, such as the paper's classes; by default, the facts of the data's sample.
    facts: Mapping[str, Any] = field(default_factory=dict)
    # For a family such as `timm/NAME`: the option that NAME sets.
    family: str = ""
    # "module:function" that returns a model's name for foreign `Weights`, or "".
    identify: str = ""
    # "module:function" that returns an `Offer` for a `Situation`, or None.
    offer: str = ""


@dataclass(frozen=True, kw_only=True)
class Base(Model):
    """An entry of `zoo.bases`: a task's base class, with the options and recipes that suit any net."""

    # Where a bare module's data fits several tasks, the highest wins. With 0 it must be asked for.
    priority: int = 0

    def model(self, name: str, summary: str, target: Any, *, api: int, **changes: Any) -> Model:
        """The record of a subclass. Tables in `changes`, such as `defaults`, are laid over the base's."""
        own = {each.name: getattr(self, each.name) for each in fields(Model)}
        merged: dict[str, Any] = {
            key: {**own[key], **new} for key, new in changes.items() if isinstance(own.get(key), Mapping)
        }
        named: dict[str, Any] = {"name": name, "summary": summary, "target": target, "api": api}
        return Model(**own | changes | merged | named)


@dataclass(frozen=True, kw_only=True)
class Data(Record):
    """An entry of `zoo.data`. `target` is a `DataSource` subclass, and `summary` describes the layout."""

    kind: str  # names the form of its raw samples and facts, such as "labelled-images"
    options: type[DataOptions] = DataOptions
    priority: int = 0  # where several sources recognise a path, the highest wins


@dataclass(frozen=True, kw_only=True)
class Loss(Record):
    """An entry of `zoo.losses`. `target` is called with `arguments` and the user's own."""

    kind: str = ""  # names its calling convention; see `zoo.losses.kind_of`
    arguments: Mapping[str, Any] = field(default_factory=dict)


@dataclass(frozen=True, kw_only=True)
class Hook(Record):
    """An entry of `zoo.hooks`. `target` is a `Tracker` subclass, built with no arguments."""

    automatic: bool = True  # if false, it follows only the runs that ask for it in the option `hooks`


@dataclass(frozen=True)
class Situation:
    """What `zoo finetune` knows when it is given only data."""

    facts: Mapping[str, Any]
    samples: int  # to train on
    device: str  # cpu, cuda or mps


@dataclass(frozen=True, kw_only=True)
class Offer:
    """A start that a plugin has tried on such data. The highest `merit` wins."""

    model: str
    load: Sequence[str]  # as --load takes them
    reason: str  # a clause, such as "its features suit any photo"
    merit: float = 1
    recipe: str = ""
    options: Mapping[str, Any] = field(default_factory=dict)
