"""Data that was indexed to choose a model for it, kept so that the run need not index it again."""

import logging
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any

from zoo.config.checking import data_records
from zoo.config.resolving import Resolved
from zoo.contract.data_source import DataSource
from zoo.datasets.assembly import Index, facts_of, splits_of
from zoo.datasets.opening import open_sources

log = logging.getLogger("zoo")


@dataclass
class ReadAhead:
    sources: list[DataSource]
    index: Index
    _reading: tuple[Any, ...]
    _messages: list[logging.LogRecord]

    def serves(self, resolved: Resolved) -> bool:
        """Whether a run with these options would read the same samples under the same names."""
        return _reading(resolved) == self._reading and all(
            each.record and resolved.data_options(each.record) == each.options for each in self.sources
        )

    def show_messages(self) -> None:
        for message in self._messages:
            if log.isEnabledFor(message.levelno):
                log.handle(message)


def read_ahead(resolved: Resolved) -> ReadAhead:
    """Silently, since it is for the run to say what it finds."""
    with _messages_held() as messages:
        sources = open_sources(resolved)
        facts = facts_of(sources)
        index = Index(facts, [splits_of(source, facts) for source in sources])
    return ReadAhead(sources, index, _reading(resolved), messages)


def _reading(resolved: Resolved) -> tuple[Any, ...]:
    return list(resolved.options.data), resolved.options.data_source, data_records(resolved.record)


@contextmanager
def _messages_held() -> Iterator[list[logging.LogRecord]]:
    held: list[logging.LogRecord] = []

    def hold(message: logging.LogRecord) -> bool:
        held.append(message)
        return False

    level = log.level
    log.setLevel(min(log.getEffectiveLevel(), logging.INFO))  # as for a run's log.txt
    log.addFilter(hold)
    try:
        yield held
    finally:
        log.removeFilter(hold)
        log.setLevel(level)
