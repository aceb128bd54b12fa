"""The one training loop."""

import logging
import time
from collections.abc import Iterator, Mapping, Sequence
from contextlib import closing, nullcontext, suppress
from dataclasses import dataclass
from typing import Any

from torch import nn

from zoo_trainer import distributed, storage
from zoo_trainer.bad_samples import TooManyBad
from zoo_trainer.batches import Piece, Prepared, read_for_training, training_orders
from zoo_trainer.devices import Placement
from zoo_trainer.errors import Interrupted, ZooError, suggest
from zoo_trainer.evaluation import make_samples, score
from zoo_trainer.events import Audience, RunInfo, StepInfo, Tracker
from zoo_trainer.freezing import Freezing
from zoo_trainer.head_fit import can_fit_head, fit_head
from zoo_trainer.outcome import explained, summarise
from zoo_trainer.run_folder import RunFolder
from zoo_trainer.run_state import RunState
from zoo_trainer.sampler import Sampler
from zoo_trainer.saving import Saver
from zoo_trainer.seeding import derive_seed, seed_globals
from zoo_trainer.signals import on_stop_signals
from zoo_trainer.split import Split
from zoo_trainer.step_values import Diverged, StepValues, WeightedMeans, check_finite
from zoo_trainer.sync_norm import synchronise_norms
from zoo_trainer.task import Task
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
        self.audience = Audience(trackers if distributed.rank() == 0 else ())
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
        self.audience.tell("on_start", info)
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
        if self.options.head_fit or not self.timeline.total_steps:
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
        pieces = self.options.accumulate
        mine = range(distributed.rank() * pieces, (distributed.rank() + 1) * pieces)
        orders = training_orders(
            self.sampler,
            self.timeline,
            self.options.seed,
            self.state.step,
            mine,
            pieces * distributed.world_size(),
        )
        self.freezing.enter_training_mode()
        with closing(
            read_for_training(self.train, orders, self.task.collate, self.placement, self.state.bad_train)
        ) as stream:
            while not self._is_over():
                if self.state.stages.advance(self.state.step):
                    log.info(f"Step {self.state.step:,} begins the stage '{self.task.progress.stage}'.")
                    self._rewire()
                    self.freezing.enter_training_mode()
                self._after_step(self._step(stream))

    def _rewire(self) -> None:
        self.freezing.freeze()
        self.state.engine.rewire()
        if self.state.stages.current.adversarial:
            self.state.scoreboard.stop_competing()

    def _step(self, stream: Iterator[Piece]) -> StepInfo:
        state, progress, started = self.state, self.task.progress, time.perf_counter()
        progress.step, progress.epoch = state.step, self.timeline.locate(state.step)[0]
        batch_size = self.sampler.batch_size(progress.epoch)
        for optimizer in state.engine.optimizers.values():
            if optimizer.trainable:
                first, span = state.stages.span(optimizer.declared.stage)
                optimizer.set_rate(
                    self.timeline, state.step - first, span, state.scoreboard.plateaus, batch_size
                )

        values, waited = StepValues(), 0.0
        bad: dict[str, str] = {}
        for number in range(self.options.accumulate):
            asked = time.perf_counter()
            piece = next(stream)
            waited += time.perf_counter() - asked
            bad.update(piece.bad)
            progress.closes_step = number == self.options.accumulate - 1
            seed = derive_seed(self.options.seed, "step", state.step, distributed.rank(), number)
            seed_globals(seed, self.placement.device)
            state.engine.run_piece(piece.batch, piece.order.share, values, opens_step=number == 0)

        means = self._combine(values, bad)
        state.step = progress.step = state.step + 1
        if state.average:
            state.average.update(state.step)
        seconds = time.perf_counter() - started
        return StepInfo(state.step, progress.epoch, piece.order.step_samples, means, seconds, waited)

    def _combine(self, values: StepValues, bad: dict[str, str]) -> dict[str, float]:
        """The step's values over all ranks, checked, so that all stop together if one must."""
        reports = distributed.gather((values.fetch(), values.terms, bad))
        means = WeightedMeans.merged(report[0] for report in reports).means()
        terms = {name: self.task.weight_of(name) for _, names, _ in reports for name in names}
        check_finite(means, [name for name in terms if terms[name]], self.state.step + 1)
        for _, _, causes in reports:
            if causes:
                self.state.bad_train.add(causes)
        if self.state.step == 0:
            known = [*terms, *self.task.loss_weights]
            for name in self.options.loss_weights.keys() - known:
                raise ZooError(f"loss_weights: this model has no term '{name}'.{suggest(name, known)}")
            if terms and not any(map(self.task.weight_of, known)):
                raise ZooError("loss_weights: every term weighs 0, so nothing would be learnt.")
        total = sum(weight * means.get(name, 0.0) for name, weight in terms.items() if weight)
        return {"loss": total, **{name: value for name, value in means.items() if name != "loss"}}

    def _after_step(self, info: StepInfo) -> None:
        state, options, step = self.state, self.options, info.step
        due, last = self.timeline.is_due, step == self.timeline.total_steps
        self.audience.tell("on_step", info)
        for name, value in info.values.items():
            state.unlogged.add(name, value, 1)
        state.validation_owed = self.scored is not None and (last or due(self.timeline.val_every, step))
        if last or state.validation_owed or due(options.log_every, step):
            self._add_row("train", state.unlogged.means() | self._rates())
            state.unlogged = WeightedMeans()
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
            self._show_samples()
        epochs, rest = self.timeline.locate(step)
        if not rest:
            self.audience.tell("on_epoch", epochs)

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
        wishes = distributed.gather((self._stop_signal or self.audience.stop_signal, overdue))
        return max(wish[0] for wish in wishes), wishes[0][1]

    def _interruption(self, signal_number: int) -> Interrupted:
        message = f"Stopped and saved at step {self.state.step:,}. To go on: {self.folder.resume_command}"
        return Interrupted(message, signal_number)

    def _rates(self) -> dict[str, float]:
        rates = {name: o.rate for name, o in self.state.engine.optimizers.items() if o.trainable}
        named = {f"lr_{name}": rate for name, rate in rates.items() if len(self.state.engine.optimizers) > 1}
        return {"lr": next(iter(rates.values())), **named}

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
        self._add_row("val", values)
        self.freezing.enter_training_mode()
        if state.scoreboard.out_of_patience and state.step < self.timeline.total_steps:
            log.info(f"Stopping early at step {state.step:,}: {self.task.main_metric} has stopped gaining.")

    def _show_samples(self) -> None:
        if distributed.rank() == 0 and type(self.task).samples is not Task.samples:
            average = self.state.average if self.state.better_now == "ema" else None
            with average.applied() if average else nullcontext():
                samples = make_samples(self.task, self.val or self.plain_train, self.placement)
            self.audience.tell("on_samples", self.state.step, samples)
            self.freezing.enter_training_mode()

    def _add_row(self, split: str, values: Mapping[str, float]) -> None:
        step, seconds = self.state.step, round(time.monotonic() - self._clock_zero, 3)
        epoch = self.timeline.locate(max(step - 1, 0))[0]
        row = {"step": step, "epoch": epoch, "split": split, "seconds": seconds, **values}
        distributed.on_rank_zero(lambda: self.folder.add_row(row))
        self.audience.tell("on_metrics", row)

    def _save(self) -> None:
        self.state.seconds = time.monotonic() - self._clock_zero
        self.saver.save()
        self._saved_at = time.monotonic()

    def _request_stop(self, signal_number: int) -> None:
        self._stop_signal = signal_number

    def _write_summary(self) -> None:
        summary = summarise(self.state, self.saver.kept, "running", self.metadata)
        distributed.on_rank_zero(lambda: storage.write_json(self.folder.summary, summary, indent=2))

    def _fail(self, error: BaseException, resumed: bool) -> BaseException:
        told = explained(error, self.folder, self.saver.saved_step)
        stopped = isinstance(error, Interrupted | KeyboardInterrupt)
        with suppress(storage.WriteFailed):
            self._end("interrupted" if stopped else "failed", error=str(told) or type(told).__name__)
        # A run that could not take its first step has nothing to lose, and its folder can be used again.
        learnt = resumed or self.state.step or self.state.head_fitted
        if not (learnt or stopped or isinstance(error, Diverged | storage.WriteFailed) or distributed.rank()):
            self.folder.discard_weights()
        return told

    def _end(self, status: str, **more: str) -> dict[str, Any]:
        """Uses no collective, since another rank may be gone."""
        summary = summarise(self.state, self.saver.kept, status, self.metadata) | more
        if count := len(summary["bad_samples"]):
            log.warning(f"Unreadable samples that were skipped: {count:,}. summary.json lists them.")
        try:
            if distributed.rank() == 0:
                storage.write_json(self.folder.summary, summary, indent=2)
        finally:
            self.audience.tell("on_end", summary)
        return summary
