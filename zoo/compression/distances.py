"""How far one output of a student is from its teacher's."""

from collections.abc import Callable

import torch
from torch import Tensor
from torch.nn import functional as F

from zoo.compression.errors import CannotTeach
from zoo.compression.teacher import class_columns
from zoo_trainer.contract.task import Task

Distance = Callable[[Tensor, Tensor], Tensor]

_TEMPERATURE = 2.0
_TINY = 1e-7


def distance_for(student: Task, teacher: Task, ours: Tensor, theirs: Tensor) -> Distance:
    """Judged once, by an example of each output, so that a training step never waits for the device."""
    columns = class_columns(student, teacher)
    counts = len(columns), len(teacher.facts.get("classes", ()))
    dims = (1, -1) if counts[0] > 1 and ours.ndim == theirs.ndim > 1 else ()
    dim = next((dim for dim in dims if (ours.shape[dim], theirs.shape[dim]) == counts), None)
    index = torch.tensor(columns, device=theirs.device)
    if ours.shape != (theirs if dim is None else theirs.index_select(dim, index)).shape:
        shapes = [list(each.shape[1:]) for each in (ours, theirs)]
        raise CannotTeach(f"its output has the shape {shapes[0]}, and the teacher's {shapes[1]}")
    if dim is None:
        return F.l1_loss
    several = bool(student.facts.get("multi_label"))
    our_logits, their_logits = (_to_logits(each, dim, several) for each in (ours, theirs))

    def divergence(ours: Tensor, theirs: Tensor) -> Tensor:
        ours, theirs, along = our_logits(ours), their_logits(theirs).index_select(dim, index), dim
        if several:  # each class is a choice between two
            ours, theirs, along = torch.stack([ours, 0 * ours]), torch.stack([theirs, 0 * theirs]), 0
        ours, theirs = (ours / _TEMPERATURE).log_softmax(along), (theirs / _TEMPERATURE).softmax(along)
        return F.kl_div(ours, theirs, reduction="none").sum(along).mean() * _TEMPERATURE**2

    return divergence


def _to_logits(example: Tensor, dim: int, several: bool) -> Callable[[Tensor], Tensor]:
    """`predict` often gives probabilities."""
    bounded = bool(((example >= 0) & (example <= 1)).all())
    if not several and bounded and bool((example.sum(dim) - 1).abs().max() < 1e-3):
        return lambda values: values.clamp_min(_TINY).log()
    # A student's logits may lie in 0..1 by chance, and otherwise on a resume; its graph is a surer sign.
    if several and bounded and (example.grad_fn is None or "Sigmoid" in example.grad_fn.name()):
        return lambda values: values.logit(_TINY)
    return lambda values: values
