"""Optional dependencies."""

import importlib
from types import ModuleType

from zoo.origin import core_command
from zoo_trainer.errors import ZooError


def require(module: str, extra: str, purpose: str) -> ModuleType:
    """Import a module that an extra of zoo-core brings, or say how to get it."""
    try:
        return importlib.import_module(module)
    except ImportError as error:
        command = core_command(extra)
        raise ZooError(
            f"{purpose} needs the `{extra}` extra ({error}). Install it with: {command}"
        ) from error
