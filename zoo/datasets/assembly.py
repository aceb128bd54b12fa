"""Joining a run's data sources into its facts and splits."""

import logging
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any, TypeGuard

import numpy as np

from zoo.config.resolving import Resolved
from zoo.contract import revision
from zoo.contract.data_source import DataSource
from zoo.datasets.earlier_run import EarlierRun
from zoo.datasets.manifest import Listing, names_of
from zoo.datasets.splitting import hold_out
from zoo.datasets.views import join, numbered, subset
from zoo_trainer.contract.split import Split
from zoo_trainer.contract.task import Facts, overrides
from zoo_trainer.errors import ZooError, listing
from zoo_trainer.hardware.distributed import on_rank_zero
from zoo_trainer.options import common_value

log = logging.getLogger("zoo")

_OTHER_NAMES_OF_VAL = ("valid", "validation", "dev")


@dataclass
class Index:
    """What sources say of themselves."""

    facts: Facts
    splits: list[dict[str, Split]]  # each source's, for these facts


@dataclass
class Assembly:
    facts: Facts
    parts: list[dict[str, Split]]  # each source's splits
    automatic: list[bool]  # whether a source's `val` was held out here

    @property
    def splits(self) -> dict[str, Split]:
        names = dict.fromkeys(name for part in self.parts for name in part)
        return {name: join([part[name] for part in self.parts if name in part]) for name in names}


def facts_of(sources: Sequence[DataSource]) -> Facts:
    """Vocabularies are joined by name. Of other facts the first source's count, and any true flag."""
    facts: Facts = {}
    for source in sources:
        for key, value in source.facts().items():
            held = facts.setdefault(key, value)
            if isinstance(held, bool):
                facts[key] = held or value
            elif _is_vocabulary(held) and _is_vocabulary(value) and held != value:
                names = list(dict.fromkeys([*held, *value]))
                facts[key] = sorted(names) if held == sorted(held) and value == sorted(value) else names
    return facts


def read_as_for(facts: Facts, sources: Sequence[DataSource]) -> None:
    """Have the sources read by the rules under which the model of these facts was trained."""
    for source in sources:
        source.data_revision = facts.get(revision.KEY, revision.REVISION)


def _is_vocabulary(value: Any) -> TypeGuard[list[str]]:
    return isinstance(value, list) and all(isinstance(item, str) for item in value)


def names_beyond(found: Facts, known: Facts) -> str:
    vocabularies = (key for key in found if _is_vocabulary(found[key]) and _is_vocabulary(known.get(key)))
    beyond = {key: sorted(set(found[key]) - set(known[key])) for key in vocabularies}
    return " and ".join(f"{key} ({listing(names)})" for key, names in beyond.items() if names)


def splits_of(source: DataSource, facts: Facts) -> dict[str, Split]:
    """A source's splits that are not empty, checked and with a name for every sample."""
    try:
        given = source.splits(facts)
    except (KeyError, ValueError) as error:
        if not (unknown := names_beyond(source.facts(), facts)):
            raise
        raise ZooError(f"{source.path} has {unknown} that the model does not know.") from error
    alias = "" if "val" in given else next((name for name in _OTHER_NAMES_OF_VAL if name in given), "")
    splits = {"val" if name == alias else name: split for name, split in given.items() if len(split.samples)}
    for name, split in splits.items():
        for column in ("names", "labels", "lengths", "files", "stamps"):
            if (values := getattr(split, column)) is not None and len(values) != len(split.samples):
                raise ZooError(
                    f"{type(source).__name__} gives {len(split.samples):,} samples for {name}, but "
                    f"{len(values):,} {column}. Each column of a Split has one entry a sample."
                )
        if split.names is None:
            prefix = "sample" if name == "train" else f"{name} sample"
            splits[name] = replace(split, names=numbered(len(split.samples), prefix))
    return splits


def assemble(
    resolved: Resolved,
    sources: Sequence[DataSource],
    facts: Facts | None = None,
    earlier: EarlierRun | None = None,
    stored: Sequence[Listing] | None = None,
    kept: Mapping[str, Sequence[str]] | None = None,
    index: Index | None = None,
) -> Assembly:
    """`earlier` keeps a former run's samples on their side; `stored` repeats this run's own split.

    `index` is what these sources have said already.
    """
    own = dict(index.facts) if index else facts_of(sources) if facts is None else facts
    assembly = Assembly(own, [], [])
    for vocabulary, names in (kept or {}).items():
        assembly.facts[vocabulary] = list(dict.fromkeys([*names, *assembly.facts.get(vocabulary, ())]))
    if index and index.facts == assembly.facts:
        found = index.splits
    else:
        found = [splits_of(source, assembly.facts) for source in sources]
    for source in sources if facts is None else ():
        source.check_learnable(assembly.facts)
    holds_out = stored is None and _holds_out(resolved, found)
    for number, (source, splits) in enumerate(zip(sources, found, strict=True)):
        automatic = "train" in splits and "val" not in splits
        if automatic and stored is not None:
            held_names = set(stored[number].get("val", {}).get("names", ()))
            held = np.array([name in held_names for name in names_of(splits["train"])])
        elif automatic := automatic and holds_out:
            held = _hold_out(splits["train"], source, resolved, earlier)
        if automatic := automatic and bool(held.any()):
            whole = splits["train"]
            splits |= {"train": subset(whole, (~held).nonzero()[0]), "val": subset(whole, held.nonzero()[0])}
        assembly.parts.append(splits)
        assembly.automatic.append(automatic)
    if facts is None and (train := assembly.splits.get("train")):
        measure = resolved.task_class.measure
        assembly.facts = assembly.facts | on_rank_zero(
            lambda: measure(resolved.options, assembly.facts, train)
        )
    return assembly


def _holds_out(resolved: Resolved, found: Sequence[Mapping[str, Split]]) -> bool:
    options = resolved.options
    if not options.val_fraction or all("val" in splits for splits in found):
        return False
    if not overrides(resolved.task_class, "metrics"):
        return False
    count = sum(len(splits["train"].samples) for splits in found if "train" in splits)
    is_free = options.head_fit and options.patience and "val_fraction" not in resolved.given
    is_tiny = count * options.val_fraction < common_value(options, "least_val_samples")
    if is_free and is_tiny and not any("val" in splits for splits in found):
        log.info(f"{count:,} samples are too few to hold some out, so all are used for training.")
        return False
    return True


def _hold_out(split: Split, source: DataSource, resolved: Resolved, earlier: EarlierRun | None) -> np.ndarray:
    options = resolved.options
    sides = earlier.sides(split, source.path, loosely=True) if earlier else None
    held = on_rank_zero(lambda: hold_out(split, options.val_fraction, options.seed, sides))
    if held.all():  # all of it was a former run's validation data
        held = on_rank_zero(lambda: hold_out(split, options.val_fraction, options.seed))
    elif sides and any(sides):
        log.info(f"{sum(map(bool, sides)):,} samples stay on the side that they had in the earlier run.")
    if held.any():
        log.info(f"{source.path} has no validation split, so {held.sum():,} of {len(held):,} are held out.")
    elif not (sides and all(sides)):
        log.warning(f"{source.path} has no validation split, and too few distinct samples to hold some out.")
    return held


def announce(sources: Sequence[DataSource], splits: Mapping[str, Split], facts: Facts) -> None:
    for source in sources:
        for note in source.notes():
            log.warning(f"{source.path}: {note}")
    words = [", ".join(f"{len(split.samples):,} {name}" for name, split in splits.items())]
    if classes := facts.get("classes"):
        words.append(f"{len(classes):,} classes ({listing(classes, 10)})")
    log.info(f"Data: {'; '.join(words)}.")
