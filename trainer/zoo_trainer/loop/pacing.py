"""Fitting a run into a time limit: timing a little of its work, and working out a length in steps.

The length is fixed before the first step, so the run is the one that `steps` alone would give.
"""

import copy
import logging
import time
from dataclasses import dataclass
from typing import Any

import msgspec
import torch

from zoo_trainer.batching.batches import read_in_order
from zoo_trainer.errors import ZooError
from zoo_trainer.hardware import distributed
from zoo_trainer.loop.state import read_state, write_state
from zoo_trainer.loop.trainer import Trainer
from zoo_trainer.scoring.familiarity import HELD_OUT
from zoo_trainer.scoring.head_fit import remembered_samples
from zoo_trainer.scoring.head_layer import can_fit_head, has_one_row_a_sample
from zoo_trainer.timeline import Timeline

log = logging.getLogger("zoo")

_USED = 0.93  # of the time, since a machine's speed varies
_CLOSING_MARGIN = 1.4  # a run that is cut short is slower than it was timed
_EXIT_SECONDS = 2.5  # for the report, and for Python to end
_SOLVING_SHARE, _MOST_SOLVING_SECONDS = 0.04, 30  # of the head fit
_BYTES_SAVED_A_SECOND = 1e8  # counting the weights once; a save writes them about five times
_TRIAL_SHARE, _MOST_TRIAL_STEPS = 0.02, 100
_VALIDATION_SHARE, _SHARE_OF_ONE_VALIDATION = 0.2, 0.6  # the second is for a run that only fits its head
_LONGEST = 10  # times the recipe's length
_FEWEST_USEFUL_STEPS = 12  # after a head fit
_CACHED = 0.6  # work that takes less than this share of its time when repeated has been remembered


@dataclass
class Pace:
    changes: dict[str, Any]  # of the options
    closing_seconds: float  # that the run needs after its last step


@dataclass
class _Cost:
    """Seconds for a sample or a step: when it is new, and when a frozen net has seen it before."""

    new: float
    again: float

    @classmethod
    def of(cls, new: float, again: float) -> "_Cost":
        new, again = distributed.gather((new, again))[0]
        return cls(new, again) if again < _CACHED * new else cls(*[(new + again) / 2] * 2)


def pace(trainer: Trainer, deadline: float, may_lengthen: bool) -> Pace:
    """It leaves the task as it was, and `trainer` used up. All ranks must call it."""

    def left() -> float:
        return distributed.gather(deadline - time.time() - _EXIT_SECONDS)[0]

    task, options, ranks = trainer.task, trainer.options, distributed.world_size()
    fits = options.head_fit and can_fit_head(task)
    sample = _time_scoring(trainer, left()) if fits or trainer.scored else _Cost(0, 0)
    saving = sum(each.nbytes for each in task.state_dict().values()) / _BYTES_SAVED_A_SECOND
    showing = sample.again * min(8, options.inference_batch_size)
    solving = min(_SOLVING_SHARE * left(), _MOST_SOLVING_SECONDS) * fits
    overhead, changes = 2 * saving + showing + solving, dict[str, Any]()

    scored, fitted = len(trainer.scored or ()), len(trainer.train) * fits
    spare = max(_USED * left() - overhead, 0)
    if has_one_row_a_sample(task):  # the finish reads some validation samples again
        spare -= min(sample.again * min(HELD_OUT, scored), spare / 4)
    if sample.new * (scored / ranks + fitted) > spare or not fits:
        share = (
            max(_SHARE_OF_ONE_VALIDATION / 2, 1 - sample.new * fitted / max(spare, 1e-9))
            if fits
            else _VALIDATION_SHARE / 2
        )
        if scored and (affordable := max(int(share * spare * ranks / sample.new), 1)) < scored:
            scored = changes["val_samples"] = affordable
            log.info(f"For the time limit, validation takes only {scored:,} samples.")
    if fits and (affordable := int(spare / sample.new - scored / ranks)) < fitted:
        if affordable < min(len(task.facts.get("classes", ())), fitted):
            raise _too_short(left())
        fitted = changes["head_fit_samples"] = affordable
    first_pass = sample.new * (fitted + scored / ranks) if options.head_fit else 0
    validation = sample.again * scored / ranks * (1 + options.ema) + saving
    remembers = has_one_row_a_sample(task)
    finishing = showing + saving + sample.again * min(HELD_OUT, scored) * remembers
    closing = validation + showing + finishing
    closing += sample.again * min(remembered_samples(task), len(trainer.train)) * remembers

    def for_steps() -> float:
        return _USED * left() - overhead - first_pass - closing

    total, steps = trainer.timeline.total_steps, 0
    ends_at_the_fit = fits and options.patience and (options.head_only or not scored)
    least = (
        _FEWEST_USEFUL_STEPS * sample.again * min(options.batch_size, len(trainer.train)) / ranks * 1.5 * fits
    )
    if total and not ends_at_the_fit and for_steps() > least:
        step = _time_steps(trainer, for_steps())
        unseen = trainer.timeline.start_of(1) * (1 - fitted / len(trainer.train))  # steps
        seconds = for_steps() - (step.new - step.again) * unseen
        seconds, each = (seconds, step.again) if seconds > step.again * unseen else (for_steps(), step.new)
        most = total * (_LONGEST if may_lengthen else 1)
        steps, more = _length(trainer, seconds, each, validation, showing, most)
        changes |= more
        closing += 2 * step.again
    if ends_at_the_fit or not total or (fits and steps < min(_FEWEST_USEFUL_STEPS, total)):
        if total and not ends_at_the_fit:
            log.info("The time limit leaves no time to train more than the head.")
            changes |= {"steps": 0, "epochs": 0, "min_steps": 0}
        return Pace(changes, solving + sample.new * scored / ranks + finishing + saving + _EXIT_SECONDS)
    if steps < 1:
        raise _too_short(left())
    log.info(f"The time limit allows {steps:,} steps.")
    return Pace(changes | {"steps": steps}, _CLOSING_MARGIN * closing + _EXIT_SECONDS)


def _too_short(left: float) -> ZooError:
    return ZooError(
        f"The time limit is too short: {max(left, 0):.0f} s are left once the data is read. Give "
        "more time, or a smaller model or image_size."
    )


def _length(
    trainer: Trainer, seconds: float, step: float, validation: float, showing: float, most: int
) -> tuple[int, dict[str, Any]]:
    """The steps that fit beside what falls due on the way, and wider intervals if that takes too long."""
    steps, changes = max(min(int(seconds / step), most), 0), dict[str, Any]()
    for name, cost in (("val_every", validation * bool(trainer.scored)), ("sample_every", showing or step)):
        timeline = _timeline(trainer, max(steps, 1))
        interval = timeline.steps(timeline.val_every if name == "val_every" else trainer.options.sample_every)
        times = (steps - 1) // interval if interval and steps else 0
        allowed = int(_VALIDATION_SHARE * seconds / (1 if name == "val_every" else 4) / max(cost, 1e-9))
        if times > allowed:
            times, changes[name] = allowed, f"{-(-100 // (allowed + 1))}%" if allowed else 0
        seconds -= times * cost
        steps = max(min(int(seconds / step), most), 0)
    # Intervals such as 10% or 25% then end with the run, and not just before it.
    return steps - steps % 20 * (200 <= steps < most), changes


def _timeline(trainer: Trainer, steps: int) -> Timeline:
    return Timeline(msgspec.structs.replace(trainer.options, steps=steps), trainer.sampler.epoch_steps)


@torch.no_grad()
def _time_scoring(trainer: Trainer, seconds: float) -> _Cost:
    task, data, placement = trainer.task.eval(), trainer.scored or trainer.plain_train, trainer.placement

    def timed(indexes: range) -> float:
        started = time.perf_counter()
        for batch, _ in read_in_order(data, indexes, len(indexes), task.collate, placement, 0):
            with placement.scoring_autocast():
                placement.fetch(task.evaluate(batch))
        return (time.perf_counter() - started) / len(indexes)

    first = timed(range(1))  # slower than the rest, as memory is first taken
    count = max(min(int(_TRIAL_SHARE * seconds / first), task.options.inference_batch_size, len(data) - 1), 1)
    indexes = range(len(data) - count, len(data))
    new, again = timed(indexes) if len(data) > 1 else first, timed(indexes)
    return _Cost.of(new if again < _CACHED * new else again, again)  # a first batch takes memory too


def _time_steps(trainer: Trainer, seconds: float) -> _Cost:
    """The second round has the same samples, augmented anew."""
    task, rounds, count = trainer.task, [], 2
    most = min(trainer.timeline.total_steps // 10, _MOST_TRIAL_STEPS)
    names = (*task.shared_state, *task.rank_state)
    weights = {name: each.to("cpu", copy=True) for name, each in task.state_dict().items()}
    state = copy.deepcopy(read_state(task, names))
    for seed in (0, 1):
        trainer.state.step, times = 0, list[float]()
        with trainer.stepping(_timeline(trainer, 1000), seed) as stream:
            while len(times) < count:
                times.append(trainer.stepper.read(trainer.stepper.launch(stream)).seconds)
                if not seed and len(times) == 2:
                    affordable = int(_TRIAL_SHARE * seconds / times[1])
                    count = distributed.gather(max(min(affordable, most), 2))[0]
        rounds.append(sum(times[1:]) / (count - 1))
    task.load_state_dict(weights)
    write_state(task, state)
    task.zero_grad()
    task.progress.step = task.progress.epoch = 0
    return _Cost.of(*rounds)
