"""Which layer of a task the head fit sets, if any."""

from torch import nn

from zoo_trainer.contract.task import Task, overrides


def head_name(task: Task) -> str:
    return task.fitted_head or (next(iter(task.heads)) if len(task.heads) == 1 else "")


def can_fit_head(task: Task) -> bool:
    if not head_name(task) or not task.fits_head or not overrides(task, "head_inputs"):
        return False
    head = dict(task.named_modules()).get(head_name(task))
    pointwise = isinstance(head, nn.Conv2d) and head.kernel_size == (1, 1) and head.groups == 1
    return pointwise or isinstance(head, nn.Linear)


def has_one_row_a_sample(task: Task) -> bool:
    return can_fit_head(task) and overrides(task, "head_outputs")
