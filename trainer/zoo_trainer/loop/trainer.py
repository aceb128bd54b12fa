"""The one training loop."""

import logging
import math
from collections.abc import Iterator, Mapping, Sequence
from contextlib import AbstractContextManager, closing, contextmanager, nullcontext
from dataclasses import dataclass
from functools import partial
from typing import Any

from torch import nn

from zoo_trainer.batching.bad_samples import TooManyBad
from zoo_trainer.batching.batches import LoadedBatch, Prepared, read_for_training, training_requests
from zoo_trainer.batching.loaders import LoaderDied
from zoo_trainer.batching.sampler import Sampler
from zoo_trainer.contract.events import RunInfo, Tracker, TrackerGroup
from zoo_trainer.contract.split import Split
from zoo_trainer.contract.task import Task, overrides
from zoo_trainer.errors import ZooError
from zoo_trainer.hardware import distributed
from zoo_trainer.hardware.devices import Placement
from zoo_trainer.hardware.sync_norm import synchronise_norms
from zoo_trainer.loop.finishing import Finishing
from zoo_trainer.loop.outcome import Outcome
from zoo_trainer.loop.profiling import Profile, Timed
from zoo_trainer.loop.sample_losses import require_a_loss
from zoo_trainer.loop.saving import ForFile, Saver
from zoo_trainer.loop.state import RunState
from zoo_trainer.loop.step_log import StepLog
from zoo_trainer.loop.stepper import Stepper
from zoo_trainer.loop.stopping import Stopping, interruption
from zoo_trainer.optimizing.engine import ExtraTerms
from zoo_trainer.optimizing.freezing import Freezing
from zoo_trainer.scoring.evaluation import calibrated, make_samples, score
from zoo_trainer.scoring.head_fit import (
    Fitted,
    Start,
    fit_head,
)
from zoo_trainer.scoring.head_layer import can_fit_head
from zoo_trainer.speed import kernels
from zoo_trainer.speed.recomputing import blocks_to_recompute, recomputed
from zoo_trainer.speed.stored_outputs import Store
from zoo_trainer.storage.run_folder import RunFolder
from zoo_trainer.timeline import Timeline
from zoo_trainer.weights.report import LoadReport

log = logging.getLogger("zoo")


@dataclass
class TrainingData:
    train: Split
    val: Split | None = None
    sources: Sequence[tuple[int, float]] = ()  # (samples, weight) of each part of `train`, if it is weighted


class Trainer:
    def __init__(
        self,
        task: Task,
        data: TrainingData,
        placement: Placement,
        loads: Sequence[LoadReport] = (),
        scores_start: bool = False,
        extra_terms: ExtraTerms | None = None,
        for_file: ForFile = dict,
        kept_classes: Mapping[str, Any] | None = None,
        store: Store | None = None,
    ) -> None:
        """Checks all that it can, and writes nothing yet.

        `loads` tell what was loaded into the task. With `scores_start` those weights compete with the
        trained ones. `for_file` turns the task's tensors into those of its weights files. `kept_classes`
        are the statistics of classes that the data lacks. `store` keeps the loaded net's features for
        later runs.
        """
        self.task, self.options, self.placement = task, task.options, placement
        self._prepare_task()
        self.train = Prepared(data.train, task.transform(training=True))
        self.plain_train = Prepared(data.train, task.transform(training=False))
        self.val = Prepared(data.val, task.transform(training=False)) if data.val else None
        self.scored = self.val if task.metrics() else None
        self.sampler = Sampler(data.train, self.options, data.sources)
        self.timeline = Timeline(self.options, self.sampler.epoch_steps)
        task.progress.total_steps = self.timeline.total_steps
        self.freezing = Freezing(task)
        sizes = len(self.train), len(self.val or ())
        self.state = RunState(task, placement, self.timeline, *sizes, extra_terms)
        self.state.loads = [report.as_json() for report in loads]
        self.state.stages.advance(0)
        self._rewire()
        self.stepper = Stepper(self.state, self.sampler)
        carried = {head: rows for report in loads for head, rows in report.carried_rows.items()}
        self._start, self._is_late = Start(carried, kept_classes), False
        self._scores_start, self._for_file = scores_start, for_file
        self._store = store if self.options.head_fit else None
        self._blocks = blocks_to_recompute(task)
        if (plateau := self.state.scoreboard.plateau) and not (self.scored and plateau.metric):
            raise ZooError("The schedule 'plateau' follows a validation score, and this run has none.")
        if self.options.log_sample_losses:
            require_a_loss(task)

    def run(
        self,
        folder: RunFolder,
        metadata: Mapping[str, Any],
        trackers: Sequence[Tracker],
        deadline: float = math.inf,
    ) -> dict[str, Any]:
        """Train in a folder that the caller has locked, from its checkpoint if it has one.

        After `deadline`, a `time.time()`, it only validates and saves.
        """
        state, self._folder, self._deadline = self.state, folder, deadline
        self._trackers = TrackerGroup(trackers if distributed.rank() == 0 else ())
        self._saver = Saver(state, folder, metadata, self._for_file)
        resumed = self._saver.resume()
        self._rewire()
        was_finished = resumed and self._is_over()
        if resumed:
            verb = "is already finished, at" if was_finished else "resumes from"
            log.info(f"The run {verb} step {state.step:,}.")
        self._log = StepLog(state, self.stepper, folder, self._trackers, self._is_validated)
        self._stopping = Stopping(self._trackers, self.options.save_minutes, deadline)
        self._outcome = Outcome(state, self._saver, folder, metadata, self._trackers)
        model, options = metadata["model"], metadata["options"]
        info = RunInfo(state.id, folder.path, model, options, state.step, self.timeline.total_steps)
        self._trackers.notify("on_start", info)
        try:
            if not resumed:
                self._initialise()
            with self._stopping.on_signals():
                self._outcome.write_summary()
                self._train()
                self._saver.wait()
            finishing = Finishing(
                state, self._saver, folder, self._trackers, self.plain_train, self.val, self._store
            )
            distributed.on_rank_zero(lambda: finishing.run(shows=not was_finished))
        except BaseException as error:
            self._saver.settle()
            if (told := self._outcome.fail(error, resumed)) is not error:
                raise told from error
            raise
        return self._outcome.end("finished")

    def _train(self) -> None:
        state = self.state
        if state.validation_owed:
            self._close_step()
        if self._is_over():
            return
        if not self.scored:
            state.scoreboard.latest = None  # a cross-validation says nothing of later weights
        with self.stepping(self.timeline, self.options.seed) as stream, self._profile() as timed:
            while not self._is_over():
                if state.stages.advance(state.step):
                    log.info(f"Step {state.step:,} begins the stage '{self.task.progress.stage}'.")
                    self._rewire()
                    self.freezing.enter_training_mode()
                self._log.announce_step()
                with timed(state.step):
                    self._take_step(stream)
                self._is_late = state.step < self.timeline.total_steps and self._stopping.is_late()
                if self._is_late:
                    log.info(
                        f"The time is up at step {state.step:,}. For the rest: {self._folder.resume_command}"
                    )
                state.validation_owed = self._is_validated(state.step)
                if state.validation_owed:
                    self._log.catch_up()
                    # A scheduler waits only seconds after its signal, so the resume does the validation.
                    if stop_signal := self._stopping.agree()[0]:
                        self._save()
                        raise interruption(stop_signal, state.step, self._folder)
                self._close_step()

    def _take_step(self, stream: Iterator[LoadedBatch]) -> None:
        try:
            self._log.add_step(self.stepper.launch(stream))
        except LoaderDied:
            # Otherwise the step may be half taken, or the other ranks would not join the save.
            if self.options.accumulate == 1 and distributed.world_size() == 1:
                self._save()
            raise

    def _close_step(self) -> None:
        """What is due after a step: validation, samples, a checkpoint, a stop."""
        state, options, step, due = self.state, self.options, self.state.step, self.timeline.is_due
        if state.validation_owed:
            try:
                self._validate()
            except TooManyBad:
                self._save()
                raise
            state.validation_owed = False
        over = self._is_over()
        if over:
            state.share_buffers()
        if over or due(options.sample_every, step):
            self._log.catch_up()
            self._show_samples()
        epochs, rest = self.timeline.locate(step)
        if not rest:
            self._log.catch_up()
            self._trackers.notify("on_epoch", epochs)

        stop_signal, overdue = self._stopping.agree()
        improved = state.scoreboard.best is not None and state.scoreboard.best.step == step
        if over or stop_signal or overdue or improved or due(options.save_every, step):
            self._save(goes_on=not (over or stop_signal))
            self._outcome.write_summary()
        if stop_signal and not over:
            raise interruption(stop_signal, step, self._folder)

    def _is_over(self) -> bool:
        # After a head fit, training goes on only where validation can tell whether it helps.
        pointless = self.state.head_fitted and (self.options.head_only or not self.scored)
        return not self.state.validation_owed and (
            self.state.step >= self.timeline.total_steps
            or self._is_late
            or self.state.scoreboard.out_of_patience
            or (pointless and self.options.patience > 0)
        )

    def _is_validated(self, step: int) -> bool:
        timeline = self.timeline
        return self.scored is not None and (
            step == timeline.total_steps or timeline.is_due(timeline.val_every, step) or self._is_late
        )

    def _validate(self) -> None:
        if self.scored is None:
            return
        state = self.state
        state.share_buffers()
        scores = partial(score, self.task, self.scored, self.placement, state.bad_val, calibrates=True)
        candidates = {"live": scores(store=None if state.step else self._store)}
        values = dict(candidates["live"].metrics)
        if state.average and state.step:
            with state.average.applied():
                candidates["ema"] = scores()
            values |= {f"ema_{name}": value for name, value in candidates["ema"].metrics.items()}
        state.scoreboard.record(state.step, candidates, competing=not state.stages.current.adversarial)
        self._log.add_row("val", state.step, values)
        self.freezing.enter_training_mode()
        if state.scoreboard.out_of_patience and state.step < self.timeline.total_steps:
            log.info(f"Stopping early at step {state.step:,}: {self.task.main_metric} has stopped gaining.")

    def _show_samples(self) -> None:
        if distributed.rank() == 0 and overrides(self.task, "samples"):
            average = self.state.average if self.state.better_now == "ema" else None
            calibration = self.state.scores_at(self.state.step).calibration
            with average.applied() if average else nullcontext(), calibrated(self.task, calibration):
                samples = make_samples(self.task, self.val or self.plain_train, self.placement)
            self._trackers.notify("on_samples", self.state.step, samples)
            self.freezing.enter_training_mode()

    def _save(self, goes_on: bool = False) -> None:
        self._log.catch_up()
        self.state.seconds = self._log.seconds
        self._saver.save(in_background=goes_on and self.options.save_in_background)
        self._stopping.note_save()

    def _prepare_task(self) -> None:
        options, ranks = self.options, distributed.world_size()
        smallest = min([options.batch_size, *options.batch_schedule.values()])
        if not options.batch_budget and smallest < ranks * options.accumulate:
            raise ZooError(
                f"A batch of {smallest} is too small for {ranks} devices x accumulate="
                f"{options.accumulate}. --batch-size counts them all together, so raise it."
            )
        for module in (self.task, *self.task.criterion.values(), *self.task.helper.values()):
            if isinstance(module, nn.Module):
                self.placement.place(module)
        distributed.broadcast(self.task.state_dict().values())
        if options.sync_bn and ranks > 1:
            synchronise_norms(self.task)

    def _initialise(self) -> None:
        """Step 0 is saved, so that a resume never loads or fits again."""
        distributed.on_rank_zero(lambda: self._folder.trim_rows(-1))
        if self.options.head_fit and can_fit_head(self.task):
            self.task.eval()
            fitted = distributed.on_rank_zero(self._fit_head)
            self.state.bad_train.add(fitted.unreadable)
            distributed.broadcast(self.task.state_dict().values())
            self.state.head_fitted, self.state.remembered = True, fitted.remembered
            if fitted.scores:
                self.state.scoreboard.record(0, {"live": fitted.scores}, competing=False)
                self._log.add_row("val", 0, fitted.scores.metrics)
            if (
                not self.scored
                and self._is_over()
                and self.timeline.total_steps
                and not self.options.head_only
            ):
                log.info(
                    "Only the head is fitted: with no validation data, nothing could show that training the "
                    "rest helps. To train it anyway, give --epochs."
                )
        elif self.options.head_fit:
            log.info("This model has no linear head to fit on its own, so it goes straight to training.")
        if self.state.average:
            self.state.average.restart()
        if self.options.head_fit or self._scores_start or not self.timeline.total_steps:
            self._validate()
        if self._is_over():
            self._show_samples()
        self._save(goes_on=not (self._is_over() or self.state.head_fitted))  # a fitted head is of use at once

    def _fit_head(self) -> Fitted:
        scored = self.scored is None
        return fit_head(
            self.task,
            self.plain_train,
            self.placement,
            self._start,
            scored,
            self._deadline,
            self._store,
            self._saver.write_draft,
        )

    def _rewire(self) -> None:
        self.freezing.freeze()
        self.state.engine.rewire()
        if self.state.stages.current.adversarial:
            self.state.scoreboard.stop_competing()

    @contextmanager
    def stepping(self, timeline: Timeline, seed: int) -> Iterator[Iterator[LoadedBatch]]:
        """The batches from the present step on, with the task ready to train on them."""
        self.freezing.enter_training_mode()
        parts, rank = self.options.accumulate, distributed.rank()
        mine, everyones = range(rank * parts, (rank + 1) * parts), parts * distributed.world_size()
        requests = training_requests(self.sampler, timeline, seed, self.state.step, mine, everyones)
        bad, singles = self.state.bad_train, self.options.log_sample_losses
        stream = read_for_training(self.train, requests, self.task.collate, self.placement, bad, singles)
        tunes = self.options.autotune and self.placement.device.type == "cuda"
        with (
            closing(stream),
            closing(kernels.autotuned(stream) if tunes else stream) as batches,
            kernels.tuned(self.task, self.placement),
            recomputed(self._blocks),
        ):
            yield batches

    def _profile(self) -> AbstractContextManager[Timed]:
        if not self.options.profile or distributed.rank():
            return nullcontext(lambda step: nullcontext())
        steps = range(self.state.step, self.timeline.total_steps)
        return Profile(self.state.engine, self.placement.device, steps, self._folder.trace)
