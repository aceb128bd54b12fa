"""The contract of a validation metric."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from pathlib import Path
from typing import Any, Self


class Metric(ABC):
    """Collects evidence batch by batch. Each rank has its own, and they are merged before `compute`.

    Keep the evidence on the CPU and picklable, and allow for a rank that saw no batch.
    """

    protocol = ""  # how the numbers are measured, where papers differ; `zoo eval` prints it

    @abstractmethod
    def update(self, output: Any, batch: Any, names: Sequence[str]) -> None:
        """Take what `Task.evaluate` returned for a batch, whose samples are called `names`."""

    @abstractmethod
    def merge(self, other: Self) -> None:
        """Add another rank's evidence."""

    @abstractmethod
    def compute(self) -> dict[str, float]:
        """The scores by name; rates lie in 0..1."""

    def details(self) -> dict[str, Any]:
        """What is more than one number, as JSON: a confusion matrix, scores per class or per sample."""
        return {}

    def write(self, folder: Path) -> list[Path]:
        """Write result files for other tools into `folder`, for `zoo eval --out`, and return their paths."""
        return []
