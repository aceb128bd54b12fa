"""Fitting a linear head on features that are computed once. It is initialisation, not a second loop."""

import logging
import time
from collections.abc import Mapping, Sequence

import numpy as np
import torch
from torch import Tensor, nn

from zoo_trainer.batching.batches import Prepared, read_in_order
from zoo_trainer.contract.task import Task, overrides
from zoo_trainer.errors import ZooError, listing
from zoo_trainer.hardware.devices import Placement
from zoo_trainer.hardware.seeding import derive_seed
from zoo_trainer.layers import evaluating
from zoo_trainer.scoring import linear_fit
from zoo_trainer.scoring.evaluation import folded_for

log = logging.getLogger("zoo")

_FEATURES_SHARE = 0.75  # of the memory; the rest is for logits
_BYTES_PER_LOGIT = 24  # with its copies in the loss and in the gradient
_SECONDS_BETWEEN_NEWS = 15


def can_fit_head(task: Task) -> bool:
    if len(task.heads) != 1 or not task.fits_head or not overrides(task, "head_inputs"):
        return False
    head = dict(task.named_modules()).get(next(iter(task.heads)))
    pointwise = isinstance(head, nn.Conv2d) and head.kernel_size == (1, 1) and head.groups == 1
    return pointwise or isinstance(head, nn.Linear)


@torch.no_grad()
def fit_head(
    task: Task,
    data: Prepared,
    placement: Placement,
    carried_rows: Mapping[str, Sequence[int]],
    bad: dict[str, str] | None = None,
) -> None:
    """Set the head's weights. The rows that a load carried over by name move only as far as the data demands.

    Unreadable samples are left out, and put in `bad`.
    """
    (name,) = task.heads
    head, options = task.get_submodule(name), task.options
    weight = head.get_parameter("weight")
    bias = getattr(head, "bias", None)
    classes, width = weight.shape[:2]
    budget = options.head_fit_mb * 2**20
    labels = data.labels
    bytes_per_sample = 4 * width + (classes if labels is None else 8)
    capacity = max(int(budget * _FEATURES_SHARE / bytes_per_sample), 2)
    chosen = choose_samples(len(data), labels, capacity, derive_seed(options.seed, "head fit"))
    log.info("Fitting the head on %s of %s training samples.", f"{len(chosen):,}", f"{len(data):,}")
    with evaluating(task):
        features, targets = _read_features(task, data, chosen, placement, {} if bad is None else bad)

    fitted_weight, fitted_bias = fit_rows(
        features,
        targets,
        weight.flatten(1).float(),
        None if bias is None else bias.float(),
        carried=carried_rows.get(name, ()),
        class_sizes=None if labels is None else torch.from_numpy(np.bincount(labels, minlength=classes)),
        balance=options.balance,
        logits_at_once=int(budget * (1 - _FEATURES_SHARE) / _BYTES_PER_LOGIT),
        seed=options.seed,
    )
    weight.copy_(fitted_weight.view(weight.shape))
    if bias is not None:
        bias.copy_(fitted_bias)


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
) -> tuple[Tensor, Tensor]:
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
    else:
        counts, offset = targets.sum(0), features.new_zeros(classes)
        prior[~known, -1] = ((counts + 0.5) / (len(targets) + 1)).logit()[~known] * (bias is not None)
    free = (counts > 0) | ~known  # the data has nothing to teach about a known class that it lacks
    problem = linear_fit.Problem(
        features, targets, offset, prior[:, :-1], prior[:, -1], free, logits_at_once, bias is not None
    )
    rows, shifts = linear_fit.fit(problem, torch.Generator().manual_seed(derive_seed(seed, "folds")))
    return rows / length, shifts - (rows / length) @ centre


def _class_offsets(counts: Tensor, sizes: Tensor, balance: float, known: Tensor) -> Tensor:
    """The log of how much more common each class is in the fit than in the training loop's draws.

    A fit with these added to its logits leaves them out of its biases. On features that separate the
    classes, this helps rare ones more than weighting their samples does (Menon et al., 2021).
    """
    sizes = sizes.to(counts.device)
    offsets = counts.clamp(min=0.5).log() - (1 - balance) * sizes.clamp(min=0.5).log()
    offsets -= offsets.max()
    return offsets.masked_fill((counts == 0) & ~known, 0)  # a class that nobody has seen earns no favour


def _read_features(
    task: Task, data: Prepared, chosen: np.ndarray, placement: Placement, bad: dict[str, str]
) -> tuple[Tensor, Tensor]:
    options = task.options
    batch_size = options.eval_batch_size or max(
        options.batch_size // (options.accumulate * options.devices), 1
    )
    features, targets, done, last_news = torch.empty(0), [], 0, time.monotonic()
    folded = folded_for(task, task.head_inputs, data, placement, batch_size)
    for batch, indexes in read_in_order(data, chosen, batch_size, task.collate, placement, options.seed, bad):
        with placement.autocast(), folded:
            found, wanted = task.head_inputs(batch)
        if not done:
            features = found.new_empty(len(chosen), found.shape[1], dtype=torch.float32)
        features[done : done + len(indexes)] = found
        targets.append(wanted.long() if wanted.ndim == 1 else wanted > 0.5)
        done += len(indexes)
        if time.monotonic() - last_news > _SECONDS_BETWEEN_NEWS:
            log.info("Features of %s of %s samples are done.", f"{done:,}", f"{len(chosen):,}")
            last_news = time.monotonic()
    if not done:
        raise ZooError(f"No training sample could be read. {listing(bad.values(), 1)}")
    if not features[:done].sum().isfinite():
        raise ZooError(
            "The net gives features that are not finite. Check its weights, or --set precision=fp32."
        )
    return features[:done], torch.cat(targets)
