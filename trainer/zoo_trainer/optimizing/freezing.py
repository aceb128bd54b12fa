"""The parts of a task that the user's options hold still."""

from torch import nn

from zoo_trainer.contract.task import Task, heads_of
from zoo_trainer.errors import ZooError
from zoo_trainer.globs import select
from zoo_trainer.layers import is_batch_norm


class Freezing:
    def __init__(self, task: Task) -> None:
        self._task = task
        options, parameters = task.options, dict(task.named_parameters(remove_duplicate=False))
        globs = () if options.freeze == "auto" else options.freeze  # the task has settled on none
        names = {name for glob in globs for name in select(parameters, glob, task.network, "freeze")}
        if options.head_only:
            if not task.heads:
                raise ZooError(
                    "This model declares no head, so --head-only would train nothing. Use --freeze."
                )
            heads = {
                name for head in heads_of(task) for name in select(parameters, head, task.network, "heads")
            }
            names |= parameters.keys() - heads
        self._parameters = [parameters[name] for name in names]
        frozen = {id(parameter) for parameter in self._parameters}
        # Statistics that went on moving would change a layer that was asked to stay as it is.
        self._norms: list[nn.Module] = [
            module
            for module in task.modules()
            if is_batch_norm(module)
            and (options.frozen_bn or options.head_only or id(module.weight) in frozen)
        ]

    def freeze(self) -> None:
        for parameter in self._parameters:
            parameter.requires_grad_(False)

    def enter_training_mode(self) -> None:
        self._task.train()
        for norm in self._norms:
            norm.eval()
