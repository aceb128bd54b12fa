"""Carrying out `zoo slim`: the recovery run, the int8 file, and the comparison."""

import logging
import os
import tempfile
from collections.abc import Sequence
from dataclasses import asdict
from functools import cached_property
from pathlib import Path
from typing import Any

from zoo.base.extras import require
from zoo.compression.errors import CannotQuantise, CannotTeach, Unsuited
from zoo.config.arguments import read_config
from zoo.datasets.assembly import assemble, facts_of
from zoo.datasets.earlier_run import EarlierRun
from zoo.datasets.opening import open_sources
from zoo.exporting.writing import write_checked
from zoo.inference.evaluation import model_facts
from zoo.models.trained import find_trained, with_own_task
from zoo.slimming.measuring import Measures, Subject, milliseconds_per_sample
from zoo.slimming.quantising import quantise
from zoo.slimming.request import Request
from zoo.training.api import Run, train
from zoo.training.running import new_folder
from zoo_trainer.contract.events import Tracker
from zoo_trainer.errors import Interrupted, ZooError
from zoo_trainer.hardware.seeding import callers_randomness_kept
from zoo_trainer.storage.files import WriteFailed, write_bytes, write_errors
from zoo_trainer.storage.run_folder import RunFolder

log = logging.getLogger("zoo")

INT8_FILE = "int8.onnx"


@callers_randomness_kept()
def carry_out(request: Request, trackers: Sequence[Tracker]) -> dict[str, Any]:
    if int(os.environ.get("WORLD_SIZE", 1)) > 1:
        raise ZooError("`zoo slim` starts its own processes: use --devices N in place of torchrun.")
    with tempfile.TemporaryDirectory(prefix="zoo-slim-") as scratch:
        return _Slimming(request, Path(scratch)).run(trackers)


class _Slimming:
    def __init__(self, request: Request, scratch: Path) -> None:
        self._request, self._scratch = request, scratch
        self._notes: list[str] = []
        if request.resolved.options.prune:
            require("torch_pruning", "export", "Pruning")
        for module in ("onnx", "onnxscript", "onnxruntime") if request.int8 else ():
            require(module, "export", "Quantising")
        main, sources = request.original.main, open_sources(request.resolved, request.datasets)
        facts = model_facts(request.original, sources)
        earlier = EarlierRun.of(main.name, main.config) if main.model else None
        # The recovery run splits the data in the same way, so it never trains on what is scored here.
        self._splits = assemble(request.resolved, sources, facts, earlier).splits
        if "train" not in self._splits:
            raise ZooError("The data has no training samples to slim on. Give the run's own, with --data.")
        self._subjects = [Subject("original", request.original, self._splits, facts)]
        if request.trains:
            self._require_same_heads(facts_of(sources))

    def _require_same_heads(self, found: dict[str, Any]) -> None:
        task = self._subjects[0].task
        for key in (head if isinstance(head, str) else head.vocabulary for head in task.heads.values()):
            if key in found and found[key] != task.facts.get(key):
                raise ZooError(
                    f"The data does not have the model's {key}, in the model's order, and slimming keeps a "
                    "model's outputs. Adapt it to this data first, with `zoo finetune`."
                )

    def run(self, trackers: Sequence[Tracker]) -> dict[str, Any]:
        request, int8 = self._request, None
        # The original first: a graph that cannot be exported should be known before the training.
        quantises = request.int8 and self._attempt(self._export, self._subjects[0])
        if request.trains:
            self._attempt(self._recover, trackers)
        if quantises and self._attempt(self._quantise):
            int8 = self._folder / INT8_FILE
        if not int8 and len(self._subjects) == 1:
            raise ZooError(" ".join(self._notes))
        return self._compare(int8)

    def _attempt(self, step: Any, *arguments: Any) -> bool:
        try:
            step(*arguments)
        except Unsuited as error:
            if self._request.insists:
                raise
            log.info(f"{error} Going on without that step.")
            self._notes.append(str(error))
            return False
        return True

    @cached_property
    def _folder(self) -> Path:
        """Asked for only once any training is over."""
        run = self._subjects[-1].trained.run
        return self._request.out or (run.path if run else new_folder(self._request.resolved.name))

    def _float_file(self, subject: Subject) -> Path:
        return self._scratch / f"{subject.name}.onnx"

    def _export(self, subject: Subject) -> None:
        log.info(f"Exporting the {subject.name} model to ONNX.")
        try:
            next(subject.feeds())
            write_checked(subject.trained, "onnx", self._float_file(subject))
        except (WriteFailed, CannotQuantise):
            raise
        except ZooError as error:
            cause = str(error).partition(" Nothing was written.")[0].rstrip(".")
            raise CannotQuantise(f"that needs an ONNX file. {cause}") from error

    def _recover(self, trackers: Sequence[Tracker]) -> None:
        request, options = self._request, self._request.resolved.options
        teacher = options.teacher or self._default_teacher()
        try:
            run = self._train(teacher, trackers)
        except CannotTeach as error:
            if options.teacher:
                raise
            log.info(f"The pruned model recovers by its own loss, without the original: {error.args[0]}.")
            run = self._train("", trackers)
        model = request.model
        named = {"device": options.device, "workers": options.workers}
        named |= {} if isinstance(model, str) else {"load": [os.fspath(run)]}
        trained = find_trained(run.folder if isinstance(model, str) else model, (), named)
        self._subjects.append(
            Subject("pruned" if options.prune else "distilled", trained, self._splits, None)
        )

    def _default_teacher(self) -> str:
        """The model itself, as it was before pruning."""
        out, original = self._request.out, self._request.original
        if out and RunFolder(out).holds_run() and not read_config(RunFolder(out).config)[1].get("teacher"):
            return ""
        return original.main.name if len(original.loads) == 1 and original.main.model else ""

    def _train(self, teacher: str, trackers: Sequence[Tracker]) -> Run:
        request = self._request
        values = request.resolved.plain_values() | {"teacher": teacher}
        places = values.pop("data")
        data = (places or None) if request.datasets is None else request.datasets
        model = (
            request.model
            if isinstance(request.model, str)
            else with_own_task(request.original).resolved.record
        )
        try:
            return train(model, data, out=request.out, resume=request.resume, trackers=trackers, **values)
        except Interrupted as stop:
            whole = (
                "To finish all of the slimming, repeat the command with --resume and that folder as --out."
            )
            raise Interrupted(f"{stop}\n{whole}", stop.signal_number) from stop

    def _quantise(self) -> None:
        subject, folder, draft = self._subjects[-1], self._folder, self._scratch / INT8_FILE
        if len(self._subjects) > 1:
            self._export(subject)
        log.info("Calibrating int8 on training data.")
        quantise(self._float_file(subject), draft, subject.feeds())
        try:
            subject.pass_in_onnx(draft)[0]()
        except Exception as error:  # onnxruntime's errors have no common base
            raise CannotQuantise(f"onnxruntime cannot run the result ({error})") from error
        with write_errors(folder):
            folder.mkdir(parents=True, exist_ok=True)
        write_bytes(folder / INT8_FILE, draft.read_bytes())

    def _compare(self, int8: Path | None) -> dict[str, Any]:
        log.info("Timing and scoring the models.")
        last = self._subjects[-1]
        rows = [subject.measures() for subject in self._subjects]
        if int8:  # all in one runtime, or the gain would be partly the runtime's
            passes = [subject.pass_in_onnx(self._float_file(subject)) for subject in self._subjects]
            passes.append(last.pass_in_onnx(int8))
            rows.append(self._int8_measures(int8, rows[-1]))
        else:
            passes = [subject.pass_in_torch() for subject in self._subjects]
        for row, milliseconds in zip(rows, milliseconds_per_sample(passes), strict=True):
            row.ms_per_sample = milliseconds
        if not rows[0].metrics:
            why = "the data has no validation split" if last.task.metrics() else "the model has no metrics"
            self._notes.append(f"Nothing is scored, as {why}. Compare the models' outputs yourself.")
        return {
            "folder": str(self._folder),
            "before": asdict(rows[0]),
            "recovered": asdict(rows[1]) if len(self._subjects) > 1 else None,
            "after": asdict(rows[-1]),
            "main_metric": last.task.main_metric,
            "timing": {
                "runtime": "onnxruntime" if int8 else "torch",
                "device": "cpu" if int8 else str(last.placement.device),
                "batch_size": passes[0][1],
            },
            "notes": self._notes,
        }

    def _int8_measures(self, path: Path, unquantised: Measures) -> Measures:
        subject = self._subjects[-1]
        measures = subject.measures_of("int8", path)
        if self._float_file(subject).stat().st_size < 0.8 * unquantised.bytes:
            self._notes.append("The int8 file is the exported graph, which holds only a part of the weights.")
        if unquantised.metrics:
            try:
                subject.score_in_place_of_weights(measures)
            except ZooError as error:
                self._notes.append(f"The int8 file is not scored. {error}")
        return measures
