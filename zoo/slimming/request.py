"""What `zoo slim` is to do, once its arguments are checked."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any

from zoo.config.resolving import Resolved
from zoo.models.trained import Trained


@dataclass
class Request:
    original: Trained
    model: Any  # its name or its record
    resolved: Resolved  # of the recovery run, and of the data in any case
    datasets: Any
    int8: bool
    insists: bool  # the steps were named, so none may be passed over
    out: Path | None
    resume: bool

    @property
    def trains(self) -> bool:
        return bool(self.resolved.options.prune or self.resolved.options.teacher)
