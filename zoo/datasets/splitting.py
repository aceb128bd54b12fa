"""The automatic validation split: stratified, with groups kept together."""

from collections import Counter
from collections.abc import Sequence

import numpy as np

from zoo.datasets.views import as_list
from zoo_trainer.contract.split import Split
from zoo_trainer.hardware.seeding import derive_seed

_MOST_HELD_OUT = 5_000  # enough to measure a rate to about half a point


def hold_out(split: Split, fraction: float, seed: int, earlier: Sequence[str] | None = None) -> np.ndarray:
    """Which samples are for validation. `earlier` gives "train", "val" or "" for each, from a former run."""
    count = len(split.samples)
    labels = [0] * count if split.labels is None else as_list(split.labels)
    sides = earlier or [""] * count
    held = np.array([side == "val" for side in sides])
    if all(sides):
        return held
    groups: dict[object, list[int]] = {}
    for index, group in enumerate(split.groups() if split.groups else range(count)):
        groups.setdefault(group, []).append(index)

    sizes = Counter(labels)
    fraction = min(fraction, _MOST_HELD_OUT / count)
    wanted = {label: max(1, round(size * fraction)) for label, size in sizes.items()}
    free = []
    for members in groups.values():
        known = {sides[index] for index in members} - {""}
        if known == {"val"}:
            held[members] = True
        elif not known:
            free.append(members)
    taken = Counter(labels[index] for index in held.nonzero()[0])

    def leaves_each_class_a_sample(counts: Counter[int]) -> bool:
        return all(taken[label] + number < sizes[label] for label, number in counts.items())

    def comes_closer(counts: Counter[int]) -> bool:
        gaps = ((wanted[label] - taken[label], number) for label, number in counts.items())
        return sum(abs(gap - number) - abs(gap) for gap, number in gaps) <= 0

    order = np.random.default_rng(derive_seed(seed, "split")).permutation(len(free))
    passed_over = []
    for members in (free[position] for position in order):
        if all(taken[labels[index]] >= wanted[labels[index]] for index in members):
            continue
        counts = Counter(labels[index] for index in members)
        if leaves_each_class_a_sample(counts) and comes_closer(counts):
            held[members] = True
            taken += counts
        else:
            passed_over.append((members, counts))
    # A class whose groups are all large still needs to be measured.
    for members, counts in sorted(passed_over, key=lambda entry: len(entry[0])):
        unmeasured = any(not taken[label] for label in counts)
        affordable = all(taken[label] + number <= sizes[label] / 2 for label, number in counts.items())
        if unmeasured and affordable:
            held[members] = True
            taken += counts
    return held
