"""What the user said of a command's options, before it is known which model takes them."""

import functools
import os
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from zoo import limits
from zoo.config.scopes import scope_of
from zoo_trainer.storage.files import FORMAT_VERSION, check_version


@dataclass(frozen=True)
class Arguments:
    settings: Sequence[str] = ()  # KEY=VALUE, as given to --set
    options: Mapping[str, Any] = field(default_factory=dict)  # typed
    recipe: str | None = None
    config_file: str | os.PathLike[str] | None = None

    @functools.cached_property
    def written(self) -> tuple[str, dict[str, Any]]:
        """The config file's model and options."""
        return read_config(Path(self.config_file)) if self.config_file else ("", {})


def read_config(path: str | Path) -> tuple[str, dict[str, Any]]:
    """The model that a config file names, if any, and its options."""
    values = limits.read_toml(path)
    check_version(values.pop("format_version", FORMAT_VERSION), Path(path))
    for key in [key for key in values if scope_of(key).private]:
        values[key] = _beside(Path(path), values[key])
    return str(values.pop("model", "")), values


def _beside(config: Path, entry: Any) -> Any:
    """A relative path in a config file counts from the file's folder, if there is something there."""
    if not isinstance(entry, str):
        return [_beside(config, item) for item in entry] if isinstance(entry, list) else entry
    part, equals, rest = entry.partition("=")
    for prefix, path in (("", entry), (part + equals, rest)):
        if path and os.path.exists(config.parent / path):
            return f"{prefix}{config.parent / path}"
    return entry
