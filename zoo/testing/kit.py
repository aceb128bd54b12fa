"""The checks, and how one model is put through them."""

import logging
import os
import pkgutil
import tempfile
import time
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Literal, Self
from unittest import mock

from zoo.catalog import discovery
from zoo.catalog.model_files import names_file
from zoo.testing.verdicts import Blocked, NotApplicable, explain
from zoo_trainer.errors import ZooError

if TYPE_CHECKING:
    from zoo.testing.trial import Trial

# Each takes the Trial, and returns what it saw or raises. They are named here, as most import torch.
_FUNCTIONS = {
    "record": "declarations:check_record",
    "options": "declarations:check_options",
    "sample": "loading:check_sample",
    "loss": "learning:check_loss",
    "gradients": "learning:check_gradients",
    "workers": "loading:check_workers",
    "predict": "inference:check_predict",
    "save": "inference:check_save",
    "ema": "inference:check_ema",
    "resume": "resuming:check_resume",
    "head": "heads:check_head",
    "ranks": "ranks:check_ranks",
}
CHECKS = tuple(_FUNCTIONS)


@dataclass(frozen=True)
class Finding:
    model: str
    check: str
    status: Literal["passed", "failed", "skipped", "blocked"]  # skipped: the check does not apply
    message: str  # what was seen, or what to change
    seconds: float
    error: Exception | None = field(default=None, repr=False, compare=False)

    @property
    def ok(self) -> bool:
        return self.status in ("passed", "skipped")


class Conformance:
    """Checks one installed model. The checks share their runs, in a folder that `close` removes."""

    def __init__(self, model: str) -> None:
        self.model = model
        self._folder = tempfile.TemporaryDirectory(prefix="zoo-check-")

    def run(self, check: str) -> Finding:
        if check not in CHECKS:
            raise ZooError(f"There is no check named '{check}'. Choose from {', '.join(CHECKS)}.")
        started = time.perf_counter()
        status: Literal["passed", "failed", "skipped", "blocked"]
        failure: Exception | None = None
        try:
            with self._apart():
                status, message = (
                    "passed",
                    pkgutil.resolve_name(f"zoo.testing.{_FUNCTIONS[check]}")(self._trial),
                )
        except NotApplicable as reason:
            status, message = "skipped", str(reason)
        except Blocked as blocker:
            status, message = "blocked", f"mend `{blocker}` first"
            if blocker.args[0] == check and isinstance(cause := blocker.__cause__, Exception):
                status, message, failure = "failed", explain(cause), cause
        except Exception as error:
            status, message, failure = "failed", explain(error), error
        return Finding(self.model, check, status, message, time.perf_counter() - started, failure)

    def close(self) -> None:
        self.__dict__.pop("_trial", None)
        self._folder.cleanup()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    @cached_property
    def _trial(self) -> "Trial":
        from zoo.testing.trial import Trial

        return Trial(self.model, Path(self._folder.name))

    @contextmanager
    def _apart(self) -> Iterator[None]:
        """The runs leave nothing in the user's cache or terminal."""
        disabled = logging.root.manager.disable
        logging.disable(logging.WARNING)
        try:
            with mock.patch.dict(os.environ, ZOO_CACHE=os.path.join(self._folder.name, "cache")):
                yield
        finally:
            logging.disable(disabled)


def models_of(name: str | None = None) -> list[str]:
    """The installed models that `name` means: a model, a plugin's package or, by default, all."""
    if name and names_file(name):
        return [name]
    entries = discovery.entries("zoo.models")
    names = [entry.name for entry in entries]
    if name is not None:
        wanted = discovery.canonical(name)
        packages = (wanted,) if name in names else (wanted, f"zoo-plugin-{wanted}")
        own = [entry for entry in entries if discovery.canonical(entry.package) in packages]
        entries = [entry for entry in entries if name in (entry.name, entry.qualified_name)] or own
        if not entries:
            _refuse_plugin_without_models(name, packages)
            discovery.find_model(name)  # a family's member, or else an error with near matches
            return [name]
    return [entry.qualified_name if names.count(entry.name) > 1 else entry.name for entry in entries]


def _refuse_plugin_without_models(name: str, packages: tuple[str, ...]) -> None:
    installed = (entry.package for group in discovery.GROUPS for entry in discovery.entries(group))
    if any(discovery.canonical(package) in packages for package in installed):
        raise ZooError(f"The plugin {name} has no models to check. `zoo plugin list` shows what it brings.")


def check(name: str | None = None) -> list[Finding]:
    """Run every check on a model, on a plugin's models or, by default, on all that are installed."""
    findings = []
    for model in models_of(name):
        with Conformance(model) as conformance:
            findings += [conformance.run(check) for check in CHECKS]
    return findings
