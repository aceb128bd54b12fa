"""All of a run that can fail for a user's mistake, done before its folder is written to."""

import logging
import math
import platform
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from importlib import metadata
from typing import Any

import msgspec
import numpy as np
import torch

from zoo.catalog import discovery
from zoo.config.resolving import Resolved
from zoo.config.scopes import without_private
from zoo.contract import revision
from zoo.contract.data_source import DataSource
from zoo.contract.options import lora_rank_of
from zoo.datasets import manifest
from zoo.datasets.assembly import Assembly, announce, assemble
from zoo.datasets.contents import record_contents
from zoo.datasets.earlier_run import EarlierRun, fingerprint
from zoo.datasets.opening import open_sources
from zoo.datasets.views import subset
from zoo.graphs.examples import example_entry
from zoo.models import loading, widths
from zoo.models.building import build_task, settle
from zoo.models.weight_sources import Loads, for_whole_model
from zoo.training import lora
from zoo.training.keeping import for_keeping
from zoo.training.plans import Plan
from zoo.training.same_data import read_again
from zoo.training.split_file import SplitFile
from zoo_trainer.contract.task import Task
from zoo_trainer.contract.weights import Weights
from zoo_trainer.errors import ZooError
from zoo_trainer.hardware import distributed
from zoo_trainer.hardware.devices import Placement
from zoo_trainer.loop.saving import ForFile
from zoo_trainer.loop.trainer import TrainingData
from zoo_trainer.optimizing.engine import ExtraTerms
from zoo_trainer.weights.report import LoadReport

log = logging.getLogger("zoo")

_STEPS_TO_JUDGE_BY = 20


@dataclass
class OpenData:
    resolved: Resolved  # with the options that the data has settled
    sources: list[DataSource]
    assembly: Assembly
    training: TrainingData
    split_file: SplitFile

    def changed(self, changes: Mapping[str, Any]) -> "OpenData":
        resolved = self.resolved.changed(changes)
        return replace(self, resolved=resolved, training=_training_data(self.assembly, resolved.options))


@dataclass
class BuiltModel:
    task: Task
    reports: list[LoadReport]
    pruned: widths.Widths
    teacher: str  # its checksum
    extra_terms: ExtraTerms | None
    adapters: lora.Choice
    for_file: ForFile


def open_data(plan: Plan, loads: Loads, stored: SplitFile | None) -> OpenData:
    """`stored` is that of a run that goes on."""
    resolved, whole = plan.resolved, for_whole_model(loads)
    if stored and stored.from_python and plan.datasets is None:
        raise ZooError("This run's data set came from Python. Pass it again, with `out` and resume=True.")
    ahead = plan.take_read_ahead()
    try:
        sources = ahead.sources if ahead else open_sources(resolved, plan.datasets)
    except ZooError as error:
        if not stored:
            raise
        raise ZooError(f"{error}\nIf the run's data has moved, say where it is now with --data.") from error
    if stored:
        sources, assembly = read_again(resolved, sources, stored)
    else:
        earlier = EarlierRun.of(whole[-1].name, whole[-1].config) if whole and whole[-1].model else None
        resolved, kept = for_keeping(resolved, whole)
        assembly = assemble(
            resolved, sources, earlier=earlier, kept=kept, index=ahead.index if ahead else None
        )
    split_file = stored or _new_split_file(sources, assembly)
    announce(sources, assembly.splits, assembly.facts)
    resolved = _with_data_options(settle(resolved, assembly.facts), sources)
    _warn_of_other_reading(resolved, whole)
    training = _training_data(assembly, resolved.options)
    if not stored:
        resolved = _with_fair_patience(resolved, len(training.train.samples))
    if resolved.given.get("balance") and training.train.labels is None:
        log.warning("`balance` has no effect: this data does not give one class for each sample.")
    return OpenData(resolved, sources, assembly, training, split_file)


def build_model(data: OpenData, loads: Loads, stored: SplitFile | None, placement: Placement) -> BuiltModel:
    adapts = lora_rank_of(data.resolved.options)
    # Adapters would leave the user's own object with layers that no weights file fits.
    resolved = data.resolved.with_own_target() if adapts else data.resolved
    task = build_task(resolved, data.assembly.facts, training=True)
    reports, as_built = [], widths.widths_of(task)
    if not stored:  # else the checkpoint has the weights, and their source may be gone
        reports = [*loading.load_published(task, loads), *loading.load_into(task, loads)]
    for report in reports:
        log.info(report.table())
    teacher, extra_terms, first_teacher = "", None, stored.teacher if stored else None
    narrowed = stored.pruned if stored else {}
    if task.options.prune or task.options.teacher or first_teacher or narrowed:
        from zoo.compression.preparing import prepare

        teacher, extra_terms = prepare(
            task, data.resolved, data.sources, data.assembly, placement, first_teacher, narrowed
        )
    pruned, adapters = widths.narrowed_since(as_built, task), stored.lora if stored else {}
    if adapts and not stored:
        adapters = lora.choose(task, reports)
    for_file = lora.inject(task, adapters) if adapters else dict
    return BuiltModel(task, reports, pruned, teacher, extra_terms, adapters, for_file)


def describe_run(
    data: OpenData, model: BuiltModel, stored: SplitFile | None
) -> tuple[SplitFile, dict[str, Any]]:
    """Its split.json, and the metadata of its model files."""
    split_file = stored or replace(
        data.split_file,
        teacher=model.teacher,
        pruned=model.pruned,
        lora=model.adapters,
        extra_metadata=example_entry(model.task, data.training.val or data.training.train),
    )
    record = data.sources[0].record
    return split_file, {
        "model": data.resolved.name,
        "options": without_private(data.resolved.plain_values()),
        "facts": model.task.facts,
        revision.KEY: revision.REVISION,
        "data_source": discovery.unambiguous_name(record) if record else "",
        "split": split_file.fingerprint,
        "versions": _versions(data.resolved),
        **({"pruned": model.pruned} if model.pruned else {}),
        **split_file.extra_metadata,
    }


def _new_split_file(sources: Sequence[DataSource], assembly: Assembly) -> SplitFile:
    listings = [manifest.describe(part) for part in assembly.parts] if distributed.rank() == 0 else []
    paths = [source.path for source in sources]
    prints = distributed.on_rank_zero(lambda: [*map(fingerprint, listings, assembly.automatic, paths)])
    contents = [*map(record_contents, sources, assembly.parts)] if distributed.rank() == 0 else []
    from_python = any(source.record is None for source in sources)
    return SplitFile(assembly.facts, prints, listings, from_python, contents=contents)


def _with_data_options(resolved: Resolved, sources: Sequence[DataSource]) -> Resolved:
    """Stored too, so that a later change of their defaults does not change this run."""
    records = {source.record.name: source.record for source in sources if source.record}
    if len(records) != 1:  # sources of different layouts may have different defaults for one name
        return resolved
    values = msgspec.structs.asdict(resolved.data_options(*records.values()))
    return Resolved(resolved.name, resolved.record, resolved.values | values, resolved.given)


def _warn_of_other_reading(resolved: Resolved, earlier: Sequence[Weights]) -> None:
    """A source's options describe one data set, so they are not inherited; but weights may rely on them."""
    values = resolved.plain_values()
    unsaid = values.keys() - set(resolved.record.options.__struct_fields__) - resolved.given.keys()
    for weights in earlier:
        for key in sorted(unsaid & weights.options.keys()):
            if weights.options[key] != values[key]:
                log.warning(
                    f"{weights.name} read its data with {key}={weights.options[key]!r}, and this run uses "
                    f"{values[key]!r}. If that should stay as it was, give it with --set."
                )


def _with_fair_patience(resolved: Resolved, samples: int) -> Resolved:
    """On tiny data an epoch is a step or two, too few to judge by whether training betters a head fit."""
    options = resolved.options
    steps = max((options.epoch_size or samples) // options.batch_size, 1)
    is_free = options.val_every == "1ep" and not {"val_every", "patience"} & resolved.given.keys()
    if not (options.head_fit and options.patience and is_free):
        return resolved
    return resolved.changed({"val_every": f"{math.ceil(_STEPS_TO_JUDGE_BY / steps)}ep"})


def _training_data(assembly: Assembly, options: Any) -> TrainingData:
    splits = assembly.splits
    if "train" not in splits:
        found = f"only {', '.join(splits)}" if splits else "none at all"
        raise ZooError(f"The data has no training samples: {found}. `zoo data check` shows what is read.")
    sizes = [len(part["train"].samples) if "train" in part else 0 for part in assembly.parts]
    weights = options.data_weights
    if weights and (len(weights) != len(sizes) or not np.dot(weights, sizes)):
        raise ZooError(
            f"data_weights needs one weight for each of the {len(sizes)} --data entries, not all 0."
        )
    val = splits.get("val")
    if val and 0 < options.val_samples < len(val.samples):
        val = subset(val, np.arange(options.val_samples) * len(val.samples) // options.val_samples)
    return TrainingData(splits["train"], val, list(zip(sizes, weights, strict=False)))


def _versions(resolved: Resolved) -> dict[str, str]:
    versions = {"python": platform.python_version(), "torch": str(torch.__version__)}
    entry = discovery.entry_of(resolved.record)
    return (
        versions
        | {"zoo-core": metadata.version("zoo-core")}
        | ({entry.package: entry.version} if entry else {})
    )
