"""The learning rate as a function of the step, so that a resume cannot lose its place."""

import math

from zoo_trainer.errors import ZooError
from zoo_trainer.options import TrainerOptions
from zoo_trainer.timeline import Timeline


def check_schedule(options: TrainerOptions) -> None:
    needs = {"step": "period", "milestones": "milestones", "noam": "warmup"}.get(options.schedule)
    if needs and not getattr(options, needs):
        raise ZooError(f"The schedule '{options.schedule}' needs the option `{needs}`. Give it with --set.")


def rate_factor(options: TrainerOptions, timeline: Timeline, step: int, span: int, plateaus: int) -> float:
    """The share of the peak rate for the step that follows `step` of `span` steps."""

    def in_units(steps: int) -> int:
        return timeline.locate(steps)[0] if options.lr_per_epoch else steps

    def at(moment: int | str) -> int:
        return in_units(timeline.steps(moment, span))

    now, end, warmup = in_units(step), in_units(max(span - 1, 0)) + 1, at(options.warmup)
    if now < warmup:
        return options.warmup_from + (1 - options.warmup_from) * (now + 1) / warmup
    match options.schedule:
        case "cosine":
            period = at(options.period) or max(end - warmup, 1)
            falling = (1 + math.cos(math.pi * ((now - warmup) % period) / period)) / 2
        case "linear":
            start = min(max(at(options.decay_start), warmup), end)
            falling = 1 - max(0, now + 1 - start) / (end - start + 1)
        case "milestones":
            return max(options.gamma ** sum(now >= at(m) for m in options.milestones), options.lr_floor)
        case "step":
            return max(options.gamma ** (now // max(at(options.period), 1)), options.lr_floor)
        case "plateau":
            return max(options.gamma**plateaus, options.lr_floor)
        case "noam":
            return max(math.sqrt(max(warmup, 1) / (now + 1)), options.lr_floor)
        case _:
            return 1.0
    return options.lr_floor + (1 - options.lr_floor) * falling


def batch_factor(options: TrainerOptions, batch_size: int) -> float:
    if not options.lr_batch:
        return 1.0
    ratio = batch_size / options.lr_batch
    return ratio if options.lr_scaling == "linear" else math.sqrt(ratio)
