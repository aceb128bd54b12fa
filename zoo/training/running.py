"""Carrying out a plan in one process: data, task, weights, run folder, then the loop."""

import functools
import gc
import logging
import math
import re
import time
from collections.abc import Sequence
from contextlib import ExitStack
from itertools import count
from pathlib import Path
from typing import Any

import tomli_w

from zoo.base.bounded_cache import FEATURES
from zoo.catalog.unpackaged import PREFIX
from zoo.config.resolving import Resolved
from zoo.reporting.writer import ReportWriter
from zoo.tracking import hooks
from zoo.tracking.run_log import RunLog
from zoo.tracking.sample_writer import SampleWriter
from zoo.training.branching import copy_run
from zoo.training.keeping import kept_classes
from zoo.training.moments import take_moments
from zoo.training.plans import Plan, occupied
from zoo.training.setup import build_model, describe_run, open_data
from zoo.training.split_file import SplitFile
from zoo_trainer.contract.events import Tracker
from zoo_trainer.errors import ZooError
from zoo_trainer.hardware import distributed
from zoo_trainer.hardware.devices import Placement
from zoo_trainer.hardware.seeding import callers_randomness_kept
from zoo_trainer.loop.pacing import pace
from zoo_trainer.loop.trainer import Trainer
from zoo_trainer.storage.files import read_json, write_bytes, write_errors
from zoo_trainer.storage.run_folder import RunFolder

log = logging.getLogger("zoo")

_NFS_SECONDS = 65
_CLOSING_SHARE = 0.15  # of a resume's time limit, for its last validation and save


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
        claim = functools.partial(_claim, plan, held, run_log)
        resumed, stored, steps_done = None, None, 0
        if plan.branch:
            stored, steps_done = SplitFile.read(RunFolder(plan.branch[0]).split), plan.branch[1]
        elif plan.out and plan.resume and distributed.on_rank_zero(RunFolder(plan.out).holds_run):
            resumed = claim(plan.out)
            if not (saved := resumed.saved_steps()):
                return resumed.path, _finished_summary(resumed, plan)
            stored, steps_done = SplitFile.read(resumed.split), saved[-1]

        loads = [] if stored else plan.take_loads()
        if placement.device.type == "cuda" and placement.cores < 2:
            log.warning(
                "This GPU has no CPU core to itself for reading data, so it will mostly wait. Give the job "
                "several cores for each GPU; under SLURM that is --cpus-per-task."
            )
        data = open_data(plan, loads, stored)
        model = build_model(data, loads, stored, placement)
        scores_start = bool(options.load and (options.prune or options.teacher))
        parts = (
            model.reports,
            scores_start,
            model.extra_terms,
            model.for_file,
            kept_classes(model.task, loads),
            FEATURES,
        )
        trainer, deadline = Trainer(model.task, data.training, placement, *parts), plan.deadline
        if deadline < math.inf and stored:
            deadline -= _CLOSING_SHARE * (deadline - time.time())
        elif deadline < math.inf:
            found = pace(trainer, deadline, may_lengthen=not plan.changes_length)
            del trainer  # with its optimizers, and its hooks on the gradients
            gc.collect()
            data, deadline = data.changed(found.changes), deadline - found.closing_seconds
            model.task.options = data.resolved.options
            trainer = Trainer(model.task, data.training, placement, *parts)
        if options.load_optimizer and not stored:
            take_moments(trainer, plan.resolved.name, loads, model.reports)
        if (total := trainer.timeline.total_steps) < steps_done:
            raise ZooError(
                f"{plan.branch[0] if plan.branch else plan.out} has done {steps_done:,} steps, more than the "
                f"{total:,} asked for. --steps and --epochs give the length of the whole run."
            )
        split_file, metadata = describe_run(data, model, stored)

        folder = resumed or claim(
            plan.out or distributed.on_rank_zero(lambda: new_folder(plan.resolved.name))
        )
        if not resumed and distributed.on_rank_zero(folder.holds_run):  # another job has used it meanwhile
            raise occupied(folder)
        if plan.branch:
            distributed.on_rank_zero(
                functools.partial(copy_run, RunFolder(plan.branch[0]), steps_done, folder)
            )
        # In a finished run, config.toml would come to name options that no step has used.
        if not resumed or total > steps_done or plan.changes_length:
            distributed.on_rank_zero(
                functools.partial(_write_files, folder, data.resolved, None if resumed else split_file)
            )
        own = [run_log, SampleWriter(), ReportWriter(data.training.val or data.training.train)]
        del loads, data, model, stored, split_file  # weights and a million names, which loaders would inherit
        return folder.path, trainer.run(folder, metadata, [*own, *installed, *trackers], deadline)


def _write_files(folder: RunFolder, resolved: Resolved, split_file: SplitFile | None) -> None:
    if split_file:
        split_file.write(folder.split)
    write_bytes(folder.config, tomli_w.dumps(resolved.config_file()).encode())


def _claim(plan: Plan, held: ExitStack, run_log: RunLog, path: Path) -> RunFolder:
    from_python = plan.datasets is not None or plan.resolved.name.startswith(PREFIX)
    folder = RunFolder(path, from_python, getattr(plan.resolved.record, "reference", ""))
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
