"""Taking steps and reading their numbers, which on a GPU arrive while the next step runs."""

import time
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

from zoo_trainer.batching.batches import LoadedBatch
from zoo_trainer.batching.sampler import Sampler
from zoo_trainer.contract.events import StepInfo
from zoo_trainer.errors import ZooError, suggest
from zoo_trainer.hardware import distributed
from zoo_trainer.hardware.seeding import derive_seed, seed_globals
from zoo_trainer.loop.sample_losses import sample_losses
from zoo_trainer.loop.state import RunState
from zoo_trainer.optimizing.step_values import StepValues, WeightedMeans, check_finite


@dataclass
class Launched:
    """A step whose work has been handed to the device."""

    step: int
    epoch: int
    samples: int
    rates: dict[str, float]  # by the name of each optimizer that trains
    values: StepValues
    bad: dict[str, str]
    seconds: float
    data_seconds: float
    sample_losses: list[dict[str, Any]]


class Stepper:
    def __init__(self, state: RunState, sampler: Sampler) -> None:
        self._state, self._task, self._sampler = state, state.task, sampler
        self._rank = distributed.rank()

    def launch(self, stream: Iterator[LoadedBatch]) -> Launched:
        """Never waits for the device."""
        state, progress, options = self._state, self._task.progress, self._task.options
        started, mark = time.perf_counter(), state.engine.mark
        progress.step, progress.epoch = state.step, state.timeline.locate(state.step)[0]
        rates = self._set_rates()
        values, waited = StepValues(), 0.0
        bad: dict[str, str] = {}
        losses = []
        for number in range(options.accumulate):
            asked = time.perf_counter()
            micro_batch = next(stream)
            waited += time.perf_counter() - asked
            mark("data")
            bad.update(micro_batch.bad)
            if micro_batch.singles and micro_batch.request.share:
                losses += sample_losses(self._task, micro_batch.singles, state.placement)
            progress.closes_step = number == options.accumulate - 1
            seed = derive_seed(options.seed, "step", state.step, self._rank, number)
            seed_globals(seed, state.placement.device)
            state.engine.run_micro_batch(
                micro_batch.batch, micro_batch.request.share, values, opens_step=number == 0
            )
        values.send()
        state.step = progress.step = state.step + 1
        if state.average:
            state.average.update(state.step)
            mark("EMA")
        seconds = time.perf_counter() - started
        samples = micro_batch.request.step_samples
        return Launched(state.step, progress.epoch, samples, rates, values, bad, seconds, waited, losses)

    def read(self, step: Launched) -> StepInfo:
        started = time.perf_counter()
        try:
            means = self._combine(step)
        except ZooError:
            self._state.step = step.step - 1  # the last that was sound
            raise
        seconds = step.seconds + time.perf_counter() - started
        return StepInfo(step.step, step.epoch, step.samples, means, seconds, step.data_seconds, step.rates)

    def _set_rates(self) -> dict[str, float]:
        state, rates = self._state, {}
        batch_size = self._sampler.batch_size(self._task.progress.epoch)
        for name, optimizer in state.engine.optimizers.items():
            if optimizer.trainable:
                first, span = state.stages.span(optimizer.declared.stage)
                optimizer.set_rate(
                    state.timeline, state.step - first, span, state.scoreboard.plateaus, batch_size
                )
                rates[name] = optimizer.rate
        return rates

    def _combine(self, step: Launched) -> dict[str, float]:
        """The step's values over all ranks, checked, so that all stop together if one must."""
        reports = distributed.gather((step.values.fetch(), step.values.terms, step.bad))
        means = WeightedMeans.merged([report[0] for report in reports]).means()
        terms = {name: self._task.weight_of(name) for _, names, _ in reports for name in names}
        check_finite(means, [name for name in terms if terms[name]], step.step)
        for _, _, causes in reports:
            if causes:
                self._state.bad_train.add(causes)
        if step.step == 1:
            self._check_loss_weights(list(terms))
        total = sum(weight * means.get(name, 0.0) for name, weight in terms.items() if weight)
        means.pop("loss", None)
        return {"loss": total, **means}

    def _check_loss_weights(self, terms: list[str]) -> None:
        known = [*terms, *self._task.loss_weights]
        for name in self._task.options.loss_weights.keys() - known:
            raise ZooError(f"loss_weights: this model has no term '{name}'.{suggest(name, known)}")
        if terms and not any(map(self._task.weight_of, known)):
            raise ZooError("loss_weights: every term weighs 0, so nothing would be learnt.")
