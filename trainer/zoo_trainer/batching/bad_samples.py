"""The bounded count of samples that cannot be read."""

import logging
import math
from collections.abc import Mapping

from zoo_trainer.errors import ZooError, listing

log = logging.getLogger("zoo")


class TooManyBad(ZooError):
    """More samples are unreadable than the run may skip."""


class BadSamples:
    def __init__(self, split_name: str, count: int, share: float) -> None:
        self.causes: dict[str, str] = {}  # by sample name
        self.limit = min(math.ceil(round(share * count, 6)), count - 1)
        self._what = f"of the {count:,} {split_name} samples"
        self._share = share

    def add(self, causes: Mapping[str, str]) -> None:
        new = {name: cause for name, cause in causes.items() if name not in self.causes}
        if len(self.causes) + len(new) > self.limit:
            names = [*new, *self.causes]
            raise TooManyBad(
                f"{len(names):,} {self._what} could not be read, which is more than max_bad_share="
                f"{self._share:g} allows: {listing(names)}. {(new | self.causes)[names[0]].rstrip('.')}. "
                "`zoo data check` lists them all. Mend them, or raise the share with --set."
            )
        for name, cause in new.items():
            log.warning(f"Skipping {name}: {cause}")
        self.causes.update(new)
