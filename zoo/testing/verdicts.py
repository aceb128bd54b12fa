"""The ways in which a check ends, other than by passing."""

import sysconfig
import traceback
from pathlib import Path

from zoo_trainer.errors import ZooError

_NOT_THE_PLUGIN = ("zoo", "zoo_trainer", "torch", "torchvision", "timm", "numpy", "PIL", "unittest")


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
        and Path(sysconfig.get_path("stdlib")) not in Path(frame.f_code.co_filename).parents[:1]
    ]
    cause = f"{type(error).__name__}: {' '.join(str(error).split()).rstrip('.')}."
    if "modified by an inplace operation" in cause:
        return (
            "A loss uses the output of a net that was updated since, or a tensor that was changed in place. "
            f"After a `yield`, run that net again. {cause}"
        )
    if "backward through the graph a second time" in cause:
        return "Two Updates share a part of their graph. Detach it in one of them, or compute it again."
    return f"{cause} Mend {frames[-1][0]}, line {frames[-1][1]}." if frames else cause
