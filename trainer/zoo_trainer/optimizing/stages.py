"""Which stage a run is in."""

from zoo_trainer.contract.task import Stage, Task
from zoo_trainer.errors import ZooError
from zoo_trainer.hardware.seeding import derive_seed, seed_globals
from zoo_trainer.timeline import Timeline


class Stages:
    def __init__(self, task: Task, timeline: Timeline) -> None:
        self._task = task
        self._all = list(task.stages())
        self._starts = [timeline.steps(stage.start) for stage in self._all]
        self._end = timeline.total_steps
        self._entered = 0
        if not self._all or self._starts[0]:
            raise ZooError(f"The first of {type(task).__name__}.stages must start at 0.")
        self.names = [stage.name for stage in self._all]

    @property
    def current(self) -> Stage:
        return self._all[self._entered - 1]

    def advance(self, step: int) -> bool:
        """Enter the stages that have begun by `step`, and say whether there were any."""
        before = self._entered
        while self._entered < len(self._all) and self._starts[self._entered] <= step:
            self._enter(step)
        return self._entered > before

    def span(self, name: str) -> tuple[int, int]:
        """(first step, steps) of a stage, or of the whole run for ""."""
        if not name:
            return 0, self._end
        index = self.names.index(name)
        end = min([*self._starts[index + 1 : index + 2], self._end])
        return self._starts[index], end - self._starts[index]

    def state_dict(self) -> list[int]:
        return self._starts[: self._entered]

    def load_state_dict(self, starts: list[int]) -> None:
        """A stage that has begun keeps its start, though a longer run would put its share later."""
        for start in starts[self._entered :]:
            self._enter(start)

    def _enter(self, step: int) -> None:
        self._starts[self._entered] = step
        self._entered += 1
        self._task.progress.stage = self.current.name
        seed_globals(derive_seed(self._task.options.seed, "stage", self._entered), self._task.device)
        self._task.enter_stage(self.current.name)
