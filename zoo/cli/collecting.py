"""Keeping the garbage collector out of the largest imports."""

import gc
from collections.abc import Iterator
from contextlib import contextmanager
from types import ModuleType

from zoo.cli.import_hooks import around_import

_LARGE_IMPORTS = ("torch", "torch._dynamo", "timm", "torchvision")


def pause_collections_in_imports() -> None:
    """For a process that zoo owns, before it imports torch."""
    for name in _LARGE_IMPORTS:
        around_import(name, _without_collections)


@contextmanager
def _without_collections(_: ModuleType) -> Iterator[None]:
    """An import makes objects by the hundred thousand, and nearly all of them stay."""
    if not gc.isenabled():
        yield
        return
    gc.disable()
    try:
        yield
    finally:
        if not gc.get_freeze_count():  # this makes them old at once, so that only a full collection looks
            gc.freeze()
            gc.unfreeze()
        gc.enable()
