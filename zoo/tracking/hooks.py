"""The trackers that installed packages offer through `zoo.hooks`."""

import logging
from collections.abc import Sequence
from typing import Literal

from zoo.catalog import discovery
from zoo_trainer.contract.events import Tracker
from zoo_trainer.errors import ZooError

log = logging.getLogger("zoo")

Selection = Literal["auto", "all"] | Sequence[str]


def installed_trackers(selection: Selection = "auto") -> list[Tracker]:
    """One tracker for each selected hook.

    A hook that cannot start is reported and left out. One that the user named stops the run before it begins,
    if it says what to mend.
    """
    trackers = []
    for entry in _selected(selection):
        try:
            trackers.append(_start(entry))
        except (Exception, SystemExit) as error:
            if isinstance(error, ZooError) and not isinstance(selection, str):
                raise
            cause = str(error) if isinstance(error, ZooError) else f"{type(error).__name__}: {error}"
            log.warning("The run goes on without the hook %s of %s: %s", entry.name, entry.package, cause)
    return trackers


def _selected(selection: Selection) -> list[discovery.Entry]:
    installed = discovery.entries("zoo.hooks")
    if selection == "all":
        return installed
    if selection == "auto":
        return [entry for entry in installed if entry.error or entry.record.automatic]
    chosen = {}
    for name in selection:
        named = [entry for entry in installed if name in (entry.name, entry.qualified_name)]
        entry = named[0] if len(named) == 1 else discovery.find_entry("zoo.hooks", name)
        chosen[entry.qualified_name] = entry
    return list(chosen.values())


def _start(entry: discovery.Entry) -> Tracker:
    if entry.error:
        raise ZooError(entry.error)
    tracker = discovery.import_target(entry.record)()
    if not isinstance(tracker, Tracker):
        raise ZooError(f"its target must be a subclass of zoo.Tracker, which {type(tracker).__name__} is not")
    return tracker
