"""Steps, epochs and shares of a run, converted into one another."""

import math
from bisect import bisect_right
from collections.abc import Mapping
from operator import itemgetter

from zoo_trainer.options import Moment, TrainerOptions

# Tiny data makes a great many short epochs, and validating each would take most of the run.
_MANY_EPOCHS, _SHORT_EPOCH_STEPS = 50, 20
_FIRST_STEP = itemgetter(1)


class Timeline:
    def __init__(self, options: TrainerOptions, epoch_steps: Mapping[int, int]) -> None:
        """`epoch_steps` gives the steps of an epoch, by the first epoch that has so many."""
        self._phases: list[tuple[int, int, int]] = []  # (first epoch, first step, steps per epoch)
        for epoch, steps in sorted(epoch_steps.items()):
            self._phases.append((epoch, self.start_of(epoch) if epoch else 0, steps))
        self.total_steps = options.steps or self.start_of(options.epochs)
        if not options.steps and 0 < self.total_steps < options.min_steps:
            self.total_steps = self.start_of(self.locate(options.min_steps - 1)[0] + 1)
        self.val_every = options.val_every
        if self.val_every == "1ep" and self.locate(self.total_steps)[0] > _MANY_EPOCHS:
            self.val_every = f"{math.ceil(_SHORT_EPOCH_STEPS / epoch_steps[0])}ep"

    def start_of(self, epoch: float) -> int:
        first_epoch, first_step, steps = max(phase for phase in self._phases if phase[0] <= epoch)
        return first_step + round((epoch - first_epoch) * steps)

    def locate(self, step: int) -> tuple[int, int]:
        """(whole epochs, further steps) that make up `step` steps."""
        first_epoch, first_step, steps = self._phases[bisect_right(self._phases, step, key=_FIRST_STEP) - 1]
        epochs, rest = divmod(step - first_step, steps)
        return first_epoch + epochs, rest

    def steps(self, moment: Moment, whole: int | None = None) -> int:
        """A moment in steps. A share is of `whole`, by default the run."""
        if isinstance(moment, int):
            return moment
        if moment.endswith("ep"):
            return self.start_of(float(moment[:-2]))
        return round(float(moment[:-1]) / 100 * (self.total_steps if whole is None else whole))

    def is_due(self, interval: Moment, step: int) -> bool:
        if isinstance(interval, int):
            return interval > 0 and step % interval == 0
        amount = float(interval.rstrip("ep%"))
        if interval.endswith("ep") and amount >= 1 and amount.is_integer():
            epochs, rest = self.locate(step)
            return rest == 0 and epochs % amount == 0
        return amount > 0 and step % max(1, self.steps(interval)) == 0
