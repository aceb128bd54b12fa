"""Fitting a linear head on features that are computed once. It is initialisation, not a second loop."""

import logging
import math
import time
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import torch
from torch import Tensor

from zoo_trainer.batching.batches import Prepared
from zoo_trainer.contract.metric import Metric
from zoo_trainer.contract.task import Task, overrides
from zoo_trainer.hardware.devices import Placement
from zoo_trainer.hardware.seeding import derive_seed
from zoo_trainer.options import common_value
from zoo_trainer.scoring import class_statistics, familiarity, linear_fit
from zoo_trainer.scoring.evaluation import Scores, conclude
from zoo_trainer.scoring.head_layer import has_one_row_a_sample, head_name
from zoo_trainer.scoring.head_rows import Rows, read_rows
from zoo_trainer.speed.stored_outputs import Store

log = logging.getLogger("zoo")

_FEATURES_SHARE = 0.75  # of the memory; the rest is for logits
_BYTES_PER_LOGIT = 24  # with its copies in the loss and in the gradient
SAMPLES_A_CLASS = 32  # for the statistics of a net that has trained on
_FEWEST_REMEMBERED = 128
_DRAFT_SAMPLES, _DRAFT_SAMPLES_A_CLASS = 96, 8
_DRAFT_SECONDS = 15  # that the reading must still take
CROSS_VALIDATED = (
    "Cross-validation of the head fit: each training sample is scored by a head that was fitted without it."
)

OnDraft = Callable[[dict[str, Tensor], int], None]  # the head's tensors, and the count of their samples


@dataclass
class Start:
    """What the loaded weights bring to the fit."""

    carried_rows: Mapping[str, Sequence[int]] = field(default_factory=dict)  # by head
    statistics: Mapping[str, Any] | None = None  # of the classes to keep, with their model's `familiarity`


@dataclass
class Fitted:
    unreadable: dict[str, str]
    scores: Scores | None  # of the cross-validation
    remembered: dict[str, Any]  # for the model file


class _Drafting:
    """It leaves the task and the rows as they are, so a run does not depend on whether it made a draft."""

    def __init__(self, task: Task, carried: Sequence[int], samples: int, on_draft: OnDraft | None) -> None:
        self._task, self._carried, self._samples, self._on_draft = task, carried, samples, on_draft
        self._head = task.get_submodule(head_name(task))
        self._enough = max(_DRAFT_SAMPLES, _DRAFT_SAMPLES_A_CLASS * len(self._head.get_parameter("weight")))
        self._started = time.monotonic()

    def __call__(self, so_far: Callable[[], Rows], done: int) -> None:
        if done < self._enough or not (on_draft := self._on_draft):
            return
        left = (time.monotonic() - self._started) * (self._samples - done) / done
        if left < _DRAFT_SECONDS or 2 * done > self._samples:
            return
        self._on_draft, rows, name = None, so_far(), head_name(self._task)
        weight, bias = self._head.get_parameter("weight"), getattr(self._head, "bias", None)
        fit = fit_rows(
            rows.features.clone(),
            _as_targets(rows.targets, len(weight)),
            weight.flatten(1).float(),
            None if bias is None else bias.float(),
            carried=self._carried,
            balance=self._task.options.balance,
        )
        tensors = {f"{name}.weight": fit.weight.view(weight.shape)}
        on_draft(tensors if bias is None else tensors | {f"{name}.bias": fit.bias}, done)


def has_class_statistics(task: Task, data: Prepared) -> bool:
    """Whether each sample is one row of features, and of one class."""
    if not has_one_row_a_sample(task) or data.labels is None:
        return False
    weight = task.get_parameter(f"{head_name(task)}.weight")
    return (
        len(weight) == len(task.facts.get("classes", ())) and weight.numel() <= class_statistics.MOST_VALUES
    )


def remembered_samples(task: Task) -> int:
    """How many are read for `remember`, once a net has trained on."""
    return max(SAMPLES_A_CLASS * len(task.facts.get("classes", ())), _FEWEST_REMEMBERED)


def remember(task: Task, data: Prepared, features: Tensor, targets: Tensor) -> dict[str, Any]:
    """What a model file keeps of the training samples' features."""
    kept = {familiarity.KEY: familiarity.describe(features, targets) if has_one_row_a_sample(task) else None}
    if has_class_statistics(task, data):
        kept[class_statistics.KEY] = class_statistics.describe(features, targets, task.facts["classes"])
    return {key: value for key, value in kept.items() if value}


@torch.no_grad()
def fit_head(
    task: Task,
    data: Prepared,
    placement: Placement,
    start: Start,
    scored: bool,
    deadline: float = math.inf,
    store: Store | None = None,
    on_draft: OnDraft | None = None,
) -> Fitted:
    """Set the head's weights. The rows that a load carried over by name move only as far as the data demands.

    With `scored`, the fit is cross-validated if the task can say how. At `deadline` it reads no more samples.
    Where the reading takes long, `on_draft` gets a head that is fitted on the first samples.
    """
    name, options, unreadable = head_name(task), task.options, dict[str, str]()
    head = task.get_submodule(name)
    weight, bias = head.get_parameter("weight"), getattr(head, "bias", None)
    classes, width = weight.shape[:2]
    budget, labels = options.head_fit_mb * 2**20, data.labels
    capacity = max(int(budget * _FEATURES_SHARE / (4 * width + (classes if labels is None else 8))), 2)
    most = min(capacity, common_value(options, "head_fit_samples") or capacity)
    chosen = choose_samples(len(data), labels, most, derive_seed(options.seed, "head fit"))
    log.info("Fitting the head on %s of %s training samples.", f"{len(chosen):,}", f"{len(data):,}")
    # A cross-validation is the model's only score then, so it must rest on the features that the model gives.
    may_round = options.head_fit_int8 and not scored
    drafts = on_draft if has_one_row_a_sample(task) and not start.statistics else None
    drafting = _Drafting(task, start.carried_rows.get(name, ()), len(chosen), drafts)
    rows = read_rows(
        task, data, chosen, placement, unreadable, capacity, deadline, store, may_round, drafting
    )
    features, targets, groups = rows.features, rows.targets, rows.owners
    targets = _as_targets(targets, classes)
    is_a_part = len(groups) == len(groups.unique()) and labels is not None and len(chosen) < len(data)
    scored = scored and overrides(task, "head_outputs") and not start.statistics
    if scored and data.split.groups:  # copies of one photo must not score each other
        numbers: dict[Any, int] = {}
        groups = torch.tensor([numbers.setdefault(group, len(numbers)) for group in data.split.groups()])[
            groups
        ]
    familiar = None
    if start.statistics:
        if earlier := start.statistics.get(familiarity.KEY):
            familiar = familiarity.describe(features, targets, earlier)
        drawn = class_statistics.draw(start.statistics, task.facts["classes"], width, options.seed)
        features, targets = (
            torch.cat([own, more.to(own)]) for own, more in zip((features, targets), drawn, strict=True)
        )
        groups, is_a_part = torch.arange(len(targets)), False
    remembered = remember(task, data, features, targets)
    if start.statistics:  # made-up features are too blurred to tell what is familiar
        remembered.pop(familiarity.KEY, None)
        remembered |= {familiarity.KEY: familiar} if familiar else {}

    prior = task.head_prior(features, targets)
    first_weight, first_bias = prior or (weight, bias)
    fit = fit_rows(
        features,
        targets,
        first_weight.flatten(1).float(),
        None if bias is None or first_bias is None else first_bias.float(),
        carried=range(classes) if prior else start.carried_rows.get(name, ()),
        class_sizes=torch.from_numpy(np.bincount(labels, minlength=classes))
        if is_a_part and labels is not None
        else None,
        balance=options.balance,
        logits_at_once=int(budget * (1 - _FEATURES_SHARE) / _BYTES_PER_LOGIT),
        seed=options.seed,
        groups=groups,
        scored=scored,
    )
    weight.copy_(fit.weight.view(weight.shape))
    if bias is not None:
        bias.copy_(fit.bias)
    scores = None
    if len(fit.held_out):
        scores = conclude(task, _judged(task, data, rows, fit), len(fit.held_out), calibrates=True)
        scores.protocols = [CROSS_VALIDATED]
    return Fitted(unreadable, scores, remembered)


@torch.no_grad()
def out_of_fold(
    task: Task, data: Prepared, placement: Placement, bad: dict[str, str], store: Store | None = None
) -> list[Metric]:
    """The task's metrics, fed for each sample by a new head that has not seen it. The task stays as it is."""
    weight, options = task.get_parameter(f"{head_name(task)}.weight").flatten(1).float(), task.options
    capacity = max(int(options.head_fit_mb * 2**20 * _FEATURES_SHARE / (4 * sum(weight.shape))), 2)
    order, metrics = np.random.default_rng(options.seed).permutation(len(data)), list[Metric]()
    for chosen in np.array_split(order, math.ceil(len(data) / capacity)):
        rows = read_rows(task, data, chosen, placement, bad, store=store)
        targets, bias = _as_targets(rows.targets, len(weight)), weight.new_zeros(len(weight))
        fit = fit_rows(rows.features, targets, weight, bias, seed=options.seed, scored=True, all_folds=True)
        metrics = _judged(task, data, rows, fit, metrics)
    return metrics


def _as_targets(targets: Tensor, classes: int) -> Tensor:
    if classes == 1 and targets.ndim == 1 and targets.is_floating_point():
        return targets.float()[:, None]
    return targets.long() if targets.ndim == 1 else targets > 0.5


def _judged(
    task: Task, data: Prepared, rows: Rows, fit: linear_fit.Fit, metrics: Sequence[Metric] = ()
) -> list[Metric]:
    names = [data.split.name_of(index) for index in rows.owners[fit.held_out.cpu()].tolist()]
    metrics = list(metrics or task.metrics())
    for metric in metrics if names else ():
        metric.update(task.head_outputs(fit.logits), (None, rows.targets[fit.held_out]), names)
    return metrics


def choose_samples(count: int, labels: np.ndarray | None, capacity: int, seed: int) -> np.ndarray:
    """At most `capacity` indexes. Classes take turns, so a rare one keeps all of its samples."""
    order = np.random.default_rng(seed).permutation(count)
    if labels is not None and count > capacity:
        shuffled = labels[order]
        by_class = shuffled.argsort(kind="stable")
        turn = np.empty(count, np.int64)
        turn[by_class] = np.arange(count) - np.searchsorted(shuffled[by_class], shuffled[by_class])
        order = order[turn.argsort(kind="stable")]
    return np.sort(order[:capacity])


def fit_rows(
    features: Tensor,
    targets: Tensor,
    weight: Tensor,
    bias: Tensor | None,
    *,
    carried: Sequence[int] = (),
    class_sizes: Tensor | None = None,
    balance: float = 1.0,
    logits_at_once: int = 2**22,
    seed: int = 0,
    groups: Tensor | None = None,
    scored: bool = False,
    all_folds: bool = False,
) -> linear_fit.Fit:
    """New weights (classes, width) and biases for `features`, which are overwritten to save memory.

    `class_sizes` counts the whole data, of which these samples may be a part.
    """
    classes = len(weight)
    known = torch.zeros(classes, dtype=torch.bool, device=weight.device)
    known[list(carried)] = True
    prior = torch.cat([weight, weight.new_zeros(classes, 1) if bias is None else bias[:, None]], 1)
    prior = prior * known[:, None]
    # In these units one regularisation means the same for every backbone.
    centre = features.mean(0) * (bias is not None)
    length = (features.sub_(centre).norm() / len(features) ** 0.5).clamp(min=1e-12)
    features.div_(length)
    prior = torch.cat([prior[:, :-1] * length, prior[:, -1:] + prior[:, :-1] @ centre[:, None]], 1)

    if targets.ndim == 1:
        counts = targets.bincount(minlength=classes)
        offset = _class_offsets(counts, counts if class_sizes is None else class_sizes, balance, known)
        if known.any():  # softmax sees only differences, so a new class starts level with the others
            prior[~known] = prior[known].mean(0)
    elif targets.is_floating_point():
        counts, offset = torch.ones_like(known), features.new_zeros(classes)
    else:
        counts, offset = targets.sum(0), features.new_zeros(classes)
        prior[~known, -1] = ((counts + 0.5) / (len(targets) + 1)).logit()[~known] * (bias is not None)
    free = (counts > 0) | ~known  # the data has nothing to teach about a known class that it lacks
    problem = linear_fit.Problem(
        features, targets, offset, prior[:, :-1], prior[:, -1], free, logits_at_once, bias is not None, groups
    )
    fit = linear_fit.fit(
        problem, torch.Generator().manual_seed(derive_seed(seed, "folds")), scored, all_folds
    )
    return fit._replace(weight=fit.weight / length, bias=fit.bias - (fit.weight / length) @ centre)


def _class_offsets(counts: Tensor, sizes: Tensor, balance: float, known: Tensor) -> Tensor:
    """The log of how much more common each class is in the fit than in the training loop's draws.

    A fit with these added to its logits leaves them out of its biases. On features that separate the
    classes, this helps rare ones more than weighting their samples does (Menon et al., 2021).
    """
    sizes = sizes.to(counts.device)
    offsets = counts.clamp(min=0.5).log() - (1 - balance) * sizes.clamp(min=0.5).log()
    offsets -= offsets.max()
    return offsets.masked_fill((counts == 0) & ~known, 0)  # a class that nobody has seen earns no favour
