"""Read every sample as a model would, before hours of training depend on it."""

import os
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

from zoo.config.arguments import Arguments
from zoo.config.resolving import Layers
from zoo.models.naming import as_model

Location = str | os.PathLike[str]

_ITEMS_PER_NOTE = 100


def check_data(
    model: Any,
    data: Location | Sequence[Location],
    *,
    recipe: str | None = None,
    config: Path | None = None,
    settings: Sequence[str] = (),
    progress: Callable[[int, int], None] = lambda done, total: None,
    **options: Any,
) -> dict[str, Any]:
    """What is in `data`, split as training would split it. `progress` is told (samples read, samples).

    splits            for each, `samples` and the counts of `classes`
    notes             what the data source ignored or mended
    unreadable        the `split`, `name` and `error` of each such sample
    duplicates        groups of {`split`, `name`} with equal contents, in more than one split
    near_duplicates   the same for images that were only resized, recompressed or mirrored
    """
    places = [os.fspath(place) for place in ([data] if isinstance(data, str | os.PathLike) else data)]
    arguments = Arguments(settings, options | {"data": places}, recipe, config)
    resolved = Layers(as_model(model, arguments), arguments).resolve()

    # These import torch, which a mistake in the options should not wait for.
    from zoo.datasets import leaks, scanning
    from zoo.datasets.assembly import assemble
    from zoo.datasets.opening import open_sources
    from zoo.models.building import build_task

    sources = open_sources(resolved)
    assembled = assemble(resolved, sources)
    splits = assembled.splits
    task = build_task(resolved, assembled.facts, training=False)
    scans = scanning.read_everything(task, splits, progress)
    duplicates = leaks.duplicates(splits, {name: found.digests for name, found in scans.items()})

    def named(groups: list[list[leaks.Place]]) -> list[list[dict[str, str]]]:
        return [[{"split": at, "name": splits[at].name_of(index)} for at, index in group] for group in groups]

    return {
        "splits": {
            name: {"samples": len(splits[name].samples), "classes": scans[name].classes} for name in splits
        },
        "notes": [note for source in sources for note in source.notes(limit=_ITEMS_PER_NOTE)],
        "unreadable": [
            {"split": name, "name": splits[name].name_of(index), "error": error}
            for name, found in scans.items()
            for index, error in found.errors.items()
        ],
        "duplicates": named(duplicates),
        "near_duplicates": named(leaks.near_duplicates(splits, duplicates)),
    }
