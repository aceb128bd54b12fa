"""The one training loop."""

import logging
import time
from collections.abc import Iterator, Mapping, Sequence
from contextlib import ExitStack, closing, nullcontext, suppress
from dataclasses import dataclass
from typing import Any

from torch import nn

from zoo_trainer.batching.bad_samples import TooManyBad
from zoo_trainer.batching.batches import LoadedBatch, Prepared, read_for_training, training_requests
from zoo_trainer.batching.sampler import Sampler
from zoo_trainer.contract.events import RunInfo, Tracker, TrackerGroup
from zoo_trainer.contract.split import Split
from zoo_trainer.contract.task import Task
from zoo_trainer.errors import Interrupted, ZooError
from zoo_trainer.hardware import distributed
from zoo_trainer.hardware.devices import Placement
from zoo_trainer.hardware.signals import on_stop_signals
from zoo_trainer.hardware.sync_norm import synchronise_norms
from zoo_trainer.loop.outcome import explained, summarise
from zoo_trainer.loop.profiling import Profile
from zoo_trainer.loop.saving import Saver
from zoo_trainer.loop.state import RunState
from zoo_trainer.loop.stepper import Launched, Stepper
from zoo_trainer.optimizing.freezing import Freezing
from zoo_trainer.optimizing.step_values import Diverged, WeightedMeans
from zoo_trainer.scoring.evaluation import make_samples, score
from zoo_trainer.scoring.head_fit import can_fit_head, fit_head
from zoo_trainer.speed import kernels
from zoo_trainer.speed.wide_convolutions import quicker_weight_gradients
from zoo_trainer.storage.files import WriteFailed, write_json
from zoo_trainer.storage.run_folder import RunFolder
from zoo_trainer.timeline import Timeline

log = logging.getLogger("zoo")


@dataclass
class TrainingData:
    train: Split
    val: Split | None = None
    sources: Sequence[tuple[int, float]] = ()  # (samples, weight) of each part of `train`, if it is weighted


class Trainer:
    def __init__(self, task: Task, data: TrainingData, placement: Placement) -> None:
        """Checks all that it can, and writes nothing yet."""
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
        self.state = RunState(task, placement, self.timeline, len(self.train), len(self.val or ()))
        self.state.stages.advance(0)
        self._rewire()
        self._stepper = Stepper(self.state, self.sampler)
        self._unread: Launched | None = None
        self.scores_start = False  # whether the starting weights compete with the trained ones
        self._stop_signal = 0
        if self.options.schedule == "plateau" and not (self.scored and task.main_metric):
            raise ZooError("The schedule 'plateau' follows a validation score, and this run has none.")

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

    def run(
        self,
        folder: RunFolder,
        metadata: Mapping[str, Any],
        trackers: Sequence[Tracker],
        carried_rows: Mapping[str, list[int]],
    ) -> dict[str, Any]:
        """Train in a folder that the caller has locked, from its checkpoint if it has one."""
        self.folder, self.metadata = folder, metadata
        self.trackers = TrackerGroup(trackers if distributed.rank() == 0 else ())
        self.saver = Saver(self.state, folder, metadata)
        resumed = self.saver.resume()
        self._rewire()
        if resumed:
            verb = "is already finished, at" if self._is_over() else "resumes from"
            log.info(f"The run {verb} step {self.state.step:,}.")
        self._saved_at = time.monotonic()
        self._clock_zero = self._saved_at - self.state.seconds
        state, model, options = self.state, metadata["model"], metadata["options"]
        info = RunInfo(state.id, folder.path, model, options, state.step, self.timeline.total_steps)
        self.trackers.notify("on_start", info)
        try:
            if not resumed:
                self._initialise(carried_rows)
            with on_stop_signals(self._request_stop):
                self._write_summary()
                self._train()
        except BaseException as error:
            if (told := self._fail(error, resumed)) is not error:
                raise told from error
            raise
        return self._end("finished")

    def _initialise(self, carried_rows: Mapping[str, list[int]]) -> None:
        """Step 0 is saved, so that a resume never loads or fits again."""
        distributed.on_rank_zero(lambda: self.folder.trim_rows(-1))
        if self.options.head_fit and can_fit_head(self.task):
            self.task.eval()
            self.state.bad_train.add(distributed.on_rank_zero(lambda: self._fit_head(carried_rows)))
            distributed.broadcast(self.task.state_dict().values())
            self.state.head_fitted = True
        elif self.options.head_fit:
            log.info("This model has no linear head to fit on its own, so it goes straight to training.")
        if self.state.average:
            self.state.average.restart()
        if self.options.head_fit or self.scores_start or not self.timeline.total_steps:
            self._validate()
        if self._is_over():
            self._show_samples()
        self._save()

    def _fit_head(self, carried_rows: Mapping[str, list[int]]) -> dict[str, str]:
        unreadable: dict[str, str] = {}
        fit_head(self.task, self.plain_train, self.placement, carried_rows, unreadable)
        return unreadable

    def _is_over(self) -> bool:
        # After a head fit, training goes on only where validation can tell whether it helps.
        pointless = self.state.head_fitted and (self.options.head_only or not self.scored)
        return not self.state.validation_owed and (
            self.state.step >= self.timeline.total_steps
            or self.state.scoreboard.out_of_patience
            or (pointless and self.options.patience > 0)
        )

    def _train(self) -> None:
        if self.state.validation_owed:
            self._close_step()
        if self._is_over():
            return
        state = self.state
        self.freezing.enter_training_mode()
        with ExitStack() as held:
            stream = self._open_stream(held)
            if self.options.compile:
                held.enter_context(kernels.compiled(self.task))
            elif self.placement.device.type == "cpu":
                held.enter_context(quicker_weight_gradients(self.task))
            profile = self._start_profile(held)
            while not self._is_over():
                if state.stages.advance(state.step):
                    log.info(f"Step {state.step:,} begins the stage '{self.task.progress.stage}'.")
                    self._rewire()
                    self.freezing.enter_training_mode()
                if profile and state.step in profile.steps:
                    with profile.step():
                        self._step(stream)
                    if state.step not in profile.steps:
                        profile.report()
                else:
                    self._step(stream)
                self._after_step()

    def _open_stream(self, held: ExitStack) -> Iterator[LoadedBatch]:
        parts, rank = self.options.accumulate, distributed.rank()
        mine, everyones = range(rank * parts, (rank + 1) * parts), parts * distributed.world_size()
        requests = training_requests(
            self.sampler, self.timeline, self.options.seed, self.state.step, mine, everyones
        )
        stream = read_for_training(
            self.train, requests, self.task.collate, self.placement, self.state.bad_train
        )
        held.callback(stream.close)
        if self.options.autotune and self.placement.device.type == "cuda":
            return held.enter_context(closing(kernels.autotuned(stream)))
        return stream

    def _start_profile(self, held: ExitStack) -> Profile | None:
        if not self.options.profile or distributed.rank():
            return None
        state = self.state
        profile = Profile(
            state.engine, self.placement.device, state.step, self.timeline.total_steps, self.folder.trace
        )
        held.callback(profile.report)  # of a run that stops early
        return profile

    def _rewire(self) -> None:
        self.freezing.freeze()
        self.state.engine.rewire()
        if self.state.stages.current.adversarial:
            self.state.scoreboard.stop_competing()

    def _step(self, stream: Iterator[LoadedBatch]) -> None:
        launched = self._stepper.launch(stream)
        self._catch_up()
        self._unread = launched
        if not self.placement.runs_ahead:
            self._catch_up()

    def _catch_up(self) -> None:
        """Check and log the step whose numbers are still unread, if there is one."""
        launched, self._unread = self._unread, None
        if launched is None:
            return
        state, info = self.state, self._stepper.read(launched)
        self.trackers.notify("on_step", info)
        for name, value in info.values.items():
            state.unlogged.add(name, value, 1)
        if (
            info.step == self.timeline.total_steps
            or self.timeline.is_due(self.options.log_every, info.step)
            or self._is_validated(info.step)
        ):
            rates, several = launched.rates, len(state.engine.optimizers) > 1
            named = {f"lr_{name}": rate for name, rate in rates.items() if several}
            self._add_row(
                "train", info.step, state.unlogged.means() | {"lr": next(iter(rates.values()))} | named
            )
            state.unlogged = WeightedMeans()

    def _is_validated(self, step: int) -> bool:
        timeline = self.timeline
        return self.scored is not None and (
            step == timeline.total_steps or timeline.is_due(timeline.val_every, step)
        )

    def _after_step(self) -> None:
        state = self.state
        state.validation_owed = self._is_validated(state.step)
        if state.validation_owed:
            self._catch_up()
        # A scheduler waits only seconds after its signal, so the resume does the validation.
        if state.validation_owed and (stop_signal := self._agree()[0]):
            self._save()
            raise self._interruption(stop_signal)
        self._close_step()

    def _close_step(self) -> None:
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
            self._catch_up()
            self._show_samples()
        epochs, rest = self.timeline.locate(step)
        if not rest:
            self._catch_up()
            self.trackers.notify("on_epoch", epochs)

        stop_signal, overdue = self._agree()
        improved = state.scoreboard.best is not None and state.scoreboard.best.step == step
        if over or stop_signal or overdue or improved or due(options.save_every, step):
            self._save()
            self._write_summary()
        if stop_signal and not over:
            raise self._interruption(stop_signal)

    def _agree(self) -> tuple[int, bool]:
        """The signal that any rank has had, and whether rank 0's clock calls for a save."""
        overdue = 0 < self.options.save_minutes * 60 <= time.monotonic() - self._saved_at
        wishes = distributed.gather((self._stop_signal or self.trackers.stop_signal, overdue))
        return max(wish[0] for wish in wishes), wishes[0][1]

    def _interruption(self, signal_number: int) -> Interrupted:
        message = f"Stopped and saved at step {self.state.step:,}. To go on: {self.folder.resume_command}"
        return Interrupted(message, signal_number)

    def _validate(self) -> None:
        if self.scored is None:
            return
        state = self.state
        state.share_buffers()
        candidates = {"live": score(self.task, self.scored, self.placement, state.bad_val)}
        values = dict(candidates["live"].metrics)
        if state.average and state.step:
            with state.average.applied():
                candidates["ema"] = score(self.task, self.scored, self.placement, state.bad_val)
            values |= {f"ema_{name}": value for name, value in candidates["ema"].metrics.items()}
        state.scoreboard.record(state.step, candidates, competing=not state.stages.current.adversarial)
        self._add_row("val", state.step, values)
        self.freezing.enter_training_mode()
        if state.scoreboard.out_of_patience and state.step < self.timeline.total_steps:
            log.info(f"Stopping early at step {state.step:,}: {self.task.main_metric} has stopped gaining.")

    def _show_samples(self) -> None:
        if distributed.rank() == 0 and type(self.task).samples is not Task.samples:
            average = self.state.average if self.state.better_now == "ema" else None
            with average.applied() if average else nullcontext():
                samples = make_samples(self.task, self.val or self.plain_train, self.placement)
            self.trackers.notify("on_samples", self.state.step, samples)
            self.freezing.enter_training_mode()

    def _add_row(self, split: str, step: int, values: Mapping[str, float]) -> None:
        seconds = round(time.monotonic() - self._clock_zero, 3)
        epoch = self.timeline.locate(max(step - 1, 0))[0]
        row = {"step": step, "epoch": epoch, "split": split, "seconds": seconds, **values}
        distributed.on_rank_zero(lambda: self.folder.add_row(row))
        self.trackers.notify("on_metrics", row)

    def _save(self) -> None:
        self._catch_up()
        self.state.seconds = time.monotonic() - self._clock_zero
        self.saver.save()
        self._saved_at = time.monotonic()

    def _request_stop(self, signal_number: int) -> None:
        self._stop_signal = signal_number

    def _write_summary(self) -> None:
        summary = summarise(self.state, self.saver.kept, "running", self.metadata)
        distributed.on_rank_zero(lambda: write_json(self.folder.summary, summary, indent=2))

    def _fail(self, error: BaseException, resumed: bool) -> BaseException:
        told = explained(error, self.folder, self.saver.saved_step)
        stopped = isinstance(error, Interrupted | KeyboardInterrupt)
        with suppress(WriteFailed):
            self._end("interrupted" if stopped else "failed", error=str(told) or type(told).__name__)
        # A run that could not take its first step has nothing to lose, and its folder can be used again.
        learnt = resumed or self.state.step or self.state.head_fitted
        if not (learnt or stopped or isinstance(error, Diverged | WriteFailed) or distributed.rank()):
            self.folder.discard_weights()
        return told

    def _end(self, status: str, **more: str) -> dict[str, Any]:
        """Uses no collective, since another rank may be gone."""
        summary = summarise(self.state, self.saver.kept, status, self.metadata) | more
        if count := len(summary["bad_samples"]):
            log.warning(f"Unreadable samples that were skipped: {count:,}. summary.json lists them.")
        try:
            if distributed.rank() == 0:
                write_json(self.folder.summary, summary, indent=2)
        finally:
            self.trackers.notify("on_end", summary)
        return summary
