"""The refusals that a bare `zoo slim` passes over, saying why."""

from zoo_trainer.errors import ZooError


class Unsuited(ZooError):
    """A step does not suit the model."""

    wording = "{}"

    def __str__(self) -> str:
        return self.wording.format(self.args[0])


class CannotPrune(Unsuited):
    wording = "This model cannot be pruned: {}. A narrower one can learn from it, with --teacher."


class CannotTeach(Unsuited):
    wording = "This model cannot learn from that teacher: {}."


class CannotQuantise(Unsuited):
    wording = "This model cannot be quantised to int8: {}."
