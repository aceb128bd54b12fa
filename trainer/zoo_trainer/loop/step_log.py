"""What a run logs of its steps: events for the trackers, and the rows of metrics.jsonl."""

import time
from collections.abc import Callable, Mapping

from zoo_trainer.contract.events import TrackerGroup
from zoo_trainer.hardware import distributed
from zoo_trainer.loop.state import RunState
from zoo_trainer.loop.stepper import Launched, Stepper
from zoo_trainer.optimizing.step_values import WeightedMeans
from zoo_trainer.storage.run_folder import RunFolder


class StepLog:
    """On a GPU it reads each step's numbers one step late, so that the device never waits for the host."""

    def __init__(
        self,
        state: RunState,
        stepper: Stepper,
        folder: RunFolder,
        trackers: TrackerGroup,
        is_validated: Callable[[int], bool],
    ) -> None:
        self._state, self._stepper, self._folder, self._trackers = state, stepper, folder, trackers
        self._is_validated = is_validated
        self._unread: Launched | None = None
        self._clock_zero = time.monotonic() - state.seconds

    @property
    def seconds(self) -> float:
        """Of the run, over all its launches."""
        return time.monotonic() - self._clock_zero

    def announce_step(self) -> None:
        epoch, steps_into_it = self._state.timeline.locate(self._state.step)
        if not steps_into_it:
            self._trackers.notify("on_epoch_start", epoch)
        self._trackers.notify("on_step_start", self._state.step + 1)

    def add_step(self, launched: Launched) -> None:
        self.catch_up()
        self._unread = launched
        if not self._state.placement.runs_ahead:
            self.catch_up()

    def catch_up(self) -> None:
        """Check and log the step whose numbers are still unread, if there is one."""
        launched, self._unread = self._unread, None
        if launched is None:
            return
        state, timeline, info = self._state, self._state.timeline, self._stepper.read(launched)
        self._trackers.notify("on_step", info)
        if state.task.options.log_sample_losses:
            when = {"step": info.step, "epoch": info.epoch, "split": "train"}
            rows = [when | row for part in distributed.gather(launched.sample_losses) for row in part]
            distributed.on_rank_zero(lambda: self._folder.add_sample_losses(rows))
        for name, value in info.values.items():
            state.unlogged.add(name, value, 1)
        is_due = timeline.is_due(state.task.options.log_every, info.step)
        if is_due or info.step == timeline.total_steps or self._is_validated(info.step):
            rates = {"lr": next(iter(launched.rates.values()))}
            if len(state.engine.optimizers) > 1:
                rates |= {f"lr_{name}": rate for name, rate in launched.rates.items()}
            self.add_row("train", info.step, state.unlogged.means() | rates)
            state.unlogged = WeightedMeans()

    def add_row(self, split: str, step: int, values: Mapping[str, float]) -> None:
        epoch = self._state.timeline.locate(max(step - 1, 0))[0]
        row = {"step": step, "epoch": epoch, "split": split, "seconds": round(self.seconds, 3), **values}
        distributed.on_rank_zero(lambda: self._folder.add_row(row))
        self._trackers.notify("on_metrics", row)
