"""The ways in which a check ends, other than by passing."""

import sys
import traceback

from zoo_trainer.errors import ZooError

_NOT_THE_PLUGIN = {
    "zoo",
    "zoo_trainer",
    "torch",
    "torchvision",
    "timm",
    "numpy",
    "PIL",
    *sys.stdlib_module_names,
}


class Fault(ZooError):
    """The model fails a check. The message says what to change."""


class NotApplicable(Exception):
    """The model has nothing that this check is about."""


class Blocked(Exception):
    """The check needs something that another check found faulty."""


def explain(error: BaseException) -> str:
    """An error in one message, with the line of the plugin that it came through."""
    if isinstance(error, ZooError):
        return str(error)
    frames = [
        (frame.f_code.co_filename, line)
        for frame, line in traceback.walk_tb(error.__traceback__)
        if frame.f_globals.get("__name__", "").partition(".")[0] not in _NOT_THE_PLUGIN
    ]
    cause = f"{type(error).__name__}: {' '.join(str(error).split()).rstrip('.')}."
    return f"{cause} Mend {frames[-1][0]}, line {frames[-1][1]}." if frames else cause
