"""What a run folder holds, read while its run may still be writing."""

import json
import os
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from zoo import limits
from zoo.reporting.markup import is_number
from zoo_trainer.errors import ZooError, listing
from zoo_trainer.storage.files import DamagedFile, read_json
from zoo_trainer.storage.run_folder import RunFolder

Points = list[tuple[float, float]]  # (step, value)

_NOT_CURVES = ("step", "epoch", "split", "seconds")


@dataclass
class RunRecord:
    folder: RunFolder
    label: str
    number: int  # picks its colour
    summary: dict[str, Any] = field(default_factory=dict)
    options: dict[str, Any] = field(default_factory=dict)
    curves: dict[tuple[str, str], Points] = field(default_factory=dict)  # by (split, name)
    problems: list[str] = field(default_factory=list)

    def entry(self, key: str, kind: type) -> Any:
        """A list or dict of the summary; an empty one if the run has not written it yet."""
        value = self.summary.get(key)
        return value if isinstance(value, kind) else kind()


def read_runs(paths: Sequence[Path]) -> list[RunRecord]:
    distinct = list({path.resolve(): path for path in paths}.values())
    if not distinct:
        raise ZooError("A report needs at least one run folder.")
    return [
        _read(path, label, n) for n, (path, label) in enumerate(zip(distinct, _labels(distinct), strict=True))
    ]


def _labels(paths: Sequence[Path]) -> list[str]:
    """The shortest endings that tell the folders apart."""
    parts = [Path(os.path.abspath(path)).parts for path in paths]
    length = next(
        (n for n in range(1, max(map(len, parts))) if len({p[-n:] for p in parts}) == len(parts)), 0
    )
    return [Path(*path[-length:]).as_posix() for path in parts]


def _read(path: Path, label: str, number: int) -> RunRecord:
    folder = RunFolder(path)
    if not (folder.summary.is_file() or folder.metrics.is_file()):
        inside = sorted(str(found.parent) for found in path.glob("*/summary.json")) if path.is_dir() else []
        advice = (
            f"It holds the runs {listing(inside, 3)}." if inside else "Give the --out folder of `zoo train`."
        )
        raise ZooError(f"{path} is not a run folder: it has no summary.json. {advice}")
    run = RunRecord(folder, label, number)
    # A damaged file is what a report of a broken run should show, beside all that is left.
    try:
        run.summary = read_json(folder.summary)
    except DamagedFile as error:
        run.problems.append(str(error))
    try:
        run.options = limits.read_toml(folder.config)
        run.options.pop("format_version", None)
    except ZooError as error:
        run.problems.append(str(error))
    try:
        _read_curves(run)
    except FileNotFoundError:
        pass  # nothing has been logged yet
    except OSError as error:
        run.problems.append(f"Cannot read {folder.metrics}: {error.strerror}.")
    return run


def _read_curves(run: RunRecord) -> None:
    curves: dict[tuple[str, str], Points] = defaultdict(list)
    damaged: list[int] = []
    not_finite: dict[str, float] = {}
    with run.folder.metrics.open("rb") as file:
        for number, line in enumerate(file, 1):
            try:
                row = json.loads(line)
            except (ValueError, RecursionError):
                row = {}
            if not isinstance(row, dict) or not is_number(step := row.get("step")):
                if line.strip() and line.endswith(b"\n"):  # a last line with no end is still being written
                    damaged.append(number)
                continue
            split = str(row.get("split", "train"))
            for name, value in row.items():
                if value is None:
                    not_finite.setdefault(name, step)
                elif name not in _NOT_CURVES and is_number(value):
                    curves[split, name].append((step, value))
    run.curves = {key: sorted(points) for key, points in curves.items()}
    if damaged:
        run.problems.append(f"Unreadable lines of metrics.jsonl are left out: {listing(damaged)}.")
    if not_finite:
        firsts = listing(f"{name} (first at step {step:,})" for name, step in not_finite.items())
        run.problems.append(f"Values that are not finite are left out of the curves: {firsts}.")
