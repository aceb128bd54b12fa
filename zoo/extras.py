"""Optional dependencies."""

import importlib
from types import ModuleType

from zoo_trainer.errors import ZooError


def require(module: str, extra: str, purpose: str) -> ModuleType:
    """Import a module that an extra of zoo-core brings, or say how to get it."""
    try:
        return importlib.import_module(module)
    except ImportError as error:
        raise ZooError(
            f"{purpose} needs the `{extra}` extra ({error}). "
            f'In a checkout of zoo, run: pip install ".[{extra}]"'
        ) from error
