"""Carrying out a plan in one process: data, task, weights, run folder, then the loop."""

import logging
import platform
import re
import time
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from importlib import metadata
from itertools import count
from pathlib import Path
from typing import Any

import msgspec
import numpy as np
import tomli_w
import torch

from zoo.catalog import discovery
from zoo.catalog.unpackaged import PREFIX
from zoo.compression import preparing
from zoo.config.resolving import Resolved
from zoo.contract.data_source import DataSource
from zoo.datasets import manifest
from zoo.datasets.assembly import Assembly, announce, assemble, facts_of, names_beyond
from zoo.datasets.earlier_run import EarlierRun, file_trace, fingerprint
from zoo.datasets.opening import open_sources
from zoo.datasets.views import subset
from zoo.graphs.examples import example_entry
from zoo.models import loading, widths
from zoo.models.building import build_task, settle
from zoo.reporting.writer import ReportWriter
from zoo.tracking import hooks
from zoo.tracking.run_log import RunLog
from zoo.tracking.sample_writer import SampleWriter
from zoo.training.plans import Plan, occupied
from zoo_trainer.contract.events import Tracker
from zoo_trainer.contract.weights import Weights
from zoo_trainer.errors import ZooError
from zoo_trainer.hardware import distributed
from zoo_trainer.hardware.devices import Placement
from zoo_trainer.hardware.seeding import callers_randomness_kept
from zoo_trainer.loop.trainer import Trainer, TrainingData
from zoo_trainer.storage.checkpoints import Checkpoints
from zoo_trainer.storage.files import read_json, write_bytes, write_errors, write_json
from zoo_trainer.storage.run_folder import RunFolder

log = logging.getLogger("zoo")

_NFS_SECONDS = 65
_PRIVATE = ("data", "load", "teacher")  # the user's paths stay out of a model file, which gets shared


@callers_randomness_kept()
def carry_out(plan: Plan, trackers: Sequence[Tracker]) -> tuple[Path, dict[str, Any]]:
    options = plan.resolved.options
    placement = Placement(options)
    with (
        RunLog().attached() as run_log,
        distributed.process_group(placement.device, options.rank_timeout),
        ExitStack() as held,
    ):
        installed = hooks.installed_trackers(options.hooks) if distributed.rank() == 0 else []
        if plan.out and plan.resume and distributed.on_rank_zero(RunFolder(plan.out).holds_run):
            folder = _claim(plan, plan.out, held, run_log)
            if not (saved := Checkpoints(folder.checkpoints).steps()):
                return folder.path, _finished_summary(folder, plan)
            launch = _Launch(plan, placement, read_json(folder.split))
            if (steps_left := launch.trainer.timeline.total_steps - saved[-1]) < 0:
                raise ZooError(
                    f"{folder.path} has done {saved[-1]:,} steps, more than the {saved[-1] + steps_left:,} "
                    "asked for. --steps and --epochs give the length of the whole run."
                )
        else:
            launch, steps_left = _Launch(plan, placement, None), 1
            path = plan.out or distributed.on_rank_zero(lambda: new_folder(plan.resolved.name))
            folder = _claim(plan, path, held, run_log)
            if distributed.on_rank_zero(folder.holds_run):  # another job has used it meanwhile
                raise occupied(folder)
        if steps_left or plan.changes_length:  # else config.toml would name options that no step has used
            distributed.on_rank_zero(lambda: launch.write_files(folder))
        trackers = [run_log, SampleWriter(), ReportWriter(launch.validation), *installed, *trackers]
        return folder.path, launch.trainer.run(folder, launch.metadata, trackers, launch.carried_rows)


def _claim(plan: Plan, path: Path, held: ExitStack, run_log: RunLog) -> RunFolder:
    folder = RunFolder(path, plan.datasets is not None or plan.resolved.name.startswith(PREFIX))
    distributed.on_rank_zero(lambda: held.enter_context(folder.locked()))
    if not all(distributed.gather(_appears(folder.lock_file))):
        raise ZooError(f"Not every machine sees {path}. Give an --out on a file system that they share.")
    run_log.open(folder.log_file(distributed.rank()))
    return folder


def _appears(path: Path) -> bool:
    """NFS remembers for up to a minute that a name did not exist."""
    deadline = time.monotonic() + _NFS_SECONDS
    while not path.exists() and time.monotonic() < deadline:
        time.sleep(1)
    return path.exists()


def _finished_summary(folder: RunFolder, plan: Plan) -> dict[str, Any]:
    """Of a run whose checkpoints were cleared away."""
    summary = read_json(folder.summary) if folder.summary.exists() else {}
    if summary.get("status") != "finished" or plan.changes_length:
        raise ZooError(
            f"{folder.path} has no checkpoint, so it cannot go on exactly. Start a new run from its "
            "weights, with --load."
        )
    log.info(f"The run is already finished, at step {summary['step']:,}.")
    return summary


def new_folder(model: str) -> Path:
    stem = re.sub(r"[^\w.-]+", "-", model.rpartition(":")[2]) + time.strftime("-%Y%m%d-%H%M%S")
    with write_errors(Path("runs")):
        Path("runs").mkdir(exist_ok=True)
        for copy in count(1):
            path = Path("runs", stem if copy == 1 else f"{stem}-{copy}")
            try:
                path.mkdir()
                break
            except FileExistsError:
                continue
    return path


class _Launch:
    """All that can fail for a user's mistake, done before a run folder is written to."""

    def __init__(self, plan: Plan, placement: Placement, stored: dict[str, Any] | None) -> None:
        """`stored` is the split.json of a run that goes on."""
        resolved, self._is_new = plan.resolved, stored is None
        loads: loading.Loads = []
        if self._is_new:
            loads = plan.loads or loading.interpreted(resolved, loading.fetch_all(resolved.options))
        elif stored and stored["from_python"] and plan.datasets is None:
            raise ZooError("This run's data set came from Python. Pass it again, with `out` and resume=True.")
        with _moved_data_hint(not self._is_new):
            sources = open_sources(resolved, plan.datasets)
        assembly = self._assemble(resolved, sources, loads, stored)
        announce(sources, assembly.splits, assembly.facts)
        self.resolved = _with_data_options(settle(resolved, assembly.facts), sources)
        _warn_of_other_reading(self.resolved, loading.for_whole_model(loads))
        data = _training_data(assembly, self.resolved.options)
        self.validation = data.val
        if resolved.given.get("balance") and data.train.labels is None:
            log.warning("`balance` has no effect: this data does not give one class for each sample.")

        task = build_task(self.resolved, assembly.facts, training=True)
        reports, as_built = [], widths.widths_of(task)
        if self._is_new:  # on a resume the checkpoint has the weights, and their source may be gone
            reports = [*loading.load_published(task, loads), *loading.load_into(task, loads)]
        for report in reports:
            log.info(report.table())
        plan.loads = None
        if teacher := preparing.prepare(task, self.resolved, sources, assembly, placement, stored):
            self._split["teacher"] = teacher
        if pruned := widths.narrowed_since(as_built, task):
            self._split["pruned"] = pruned
        self.carried_rows = {head: rows for report in reports for head, rows in report.carried_rows.items()}
        self.trainer = Trainer(task, data, placement)
        self.trainer.scores_start = bool(task.options.load and (task.options.prune or task.options.teacher))
        self.trainer.state.loads = [report.as_json() for report in reports]
        if self._is_new and (example := example_entry(task, data.val or data.train)):
            self._split["extra_metadata"] = example  # kept, so that a resume reads no sample for it
        self.metadata = {
            "model": resolved.name,
            "options": {
                key: value for key, value in self.resolved.plain_values().items() if key not in _PRIVATE
            },
            "facts": task.facts,
            "data_source": discovery.unambiguous_name(sources[0].record) if sources[0].record else "",
            "split": self._split["fingerprint"],
            "versions": _versions(resolved),
            **({"pruned": pruned} if pruned else {}),
            **self._split.get("extra_metadata", {}),
        }

    def _assemble(
        self,
        resolved: Resolved,
        sources: list[DataSource],
        loads: loading.Loads,
        stored: dict[str, Any] | None,
    ) -> Assembly:
        if stored is not None:
            self._split = stored
            return _assemble_again(resolved, sources, stored)
        whole = loading.for_whole_model(loads)
        earlier = EarlierRun.of(whole[-1].name, whole[-1].config) if whole and whole[-1].model else None
        assembly = assemble(resolved, sources, earlier=earlier)
        listings = [manifest.describe(part) for part in assembly.parts] if distributed.rank() == 0 else []
        paths = [source.path for source in sources]
        prints = distributed.on_rank_zero(lambda: [*map(fingerprint, listings, assembly.automatic, paths)])
        self._split = {"facts": assembly.facts, "fingerprint": prints, "sources": listings}
        self._split["from_python"] = any(source.record is None for source in sources)
        return assembly

    def write_files(self, folder: RunFolder) -> None:
        if self._is_new:
            write_json(folder.split, self._split)
        self._split = {}  # a million names, which loader processes should not inherit
        text = tomli_w.dumps(self.resolved.config_file())
        write_bytes(folder.config, text.encode())


@contextmanager
def _moved_data_hint(resuming: bool) -> Iterator[None]:
    try:
        yield
    except ZooError as error:
        if not resuming:
            raise
        raise ZooError(f"{error}\nIf the run's data has moved, say where it is now with --data.") from error


def _assemble_again(resolved: Resolved, sources: list[DataSource], stored: dict[str, Any]) -> Assembly:
    """The run's own split of the data, which must be as it was."""

    def refuse(changes: list[str]) -> None:
        if changes:
            raise ZooError(
                f"The data has changed since this run began: {'; '.join(changes)}. Put it back as it was, or "
                "start a new run on it from this one's weights, with `zoo finetune --load`."
            )

    if len(sources) != len(stored["sources"]):
        refuse([f"it had {len(stored['sources'])} sources, and now has {len(sources)}"])
    for source, then, known in zip(sources, stored["sources"], stored["fingerprint"], strict=True):
        if known.get("trace") and known["trace"] != file_trace(then["train"], source.path):
            refuse([f"{source.path} has other contents"])
    try:  # with the stored facts: finding them again may read samples
        assembly = assemble(resolved, sources, stored["facts"], stored=stored["sources"])
    except ZooError:
        refuse([f"it now has {added}"] if (added := names_beyond(facts_of(sources), stored["facts"])) else [])
        raise
    pairs = list(zip(stored["sources"], assembly.parts, strict=True))
    distributed.on_rank_zero(
        lambda: refuse(
            [w for then, part in pairs for w in manifest.differences(then, manifest.describe(part))]
        )
    )
    return assembly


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
