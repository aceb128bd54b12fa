"""An ONNX file in place of a task's weights. The task still prepares the inputs and reads the outputs."""

import logging
from pathlib import Path
from typing import TYPE_CHECKING, Any, NoReturn

import torch

from zoo.exporting import onnx_files
from zoo.exporting.graphs import divert
from zoo.exporting.tracing import cause_of
from zoo_trainer.errors import ZooError, listing
from zoo_trainer.task import Task

if TYPE_CHECKING:
    from zoo.trained import Trained

log = logging.getLogger("zoo")


def stand_in(task: Task, trained: "Trained", path: Path) -> None:
    described = trained.main.config["graph"]
    place = described.get("replaces")

    def refuse(*_: Any) -> NoReturn:
        raise ZooError(
            f"{trained.resolved.name} needs more for this than the graph in {path}. Use the run or model "
            "file that it came from."
        )

    if not place:
        refuse()
    try:
        graph = onnx_files.runner(path)
    except ZooError:
        raise
    except Exception as error:  # onnxruntime's errors have no common base
        raise ZooError(f"onnxruntime cannot open {path}: {cause_of(error)}. Export it again.") from error

    def run(*inputs: torch.Tensor) -> Any:
        try:
            return graph(*inputs)
        except Exception as error:
            shapes = {name: each["shape"] for name, each in described["inputs"].items()}
            raise ZooError(
                f"{path} takes {shapes}, and failed on {[list(each.shape) for each in inputs]}: "
                f"{cause_of(error)}. Export it again with these options."
            ) from error

    try:
        divert(task, place, run)
    except (AttributeError, KeyError, TypeError):  # another version of the plugin exported it
        refuse()
    # The task's own weights were never loaded, so nothing may use them unnoticed.
    diverted = task.get_submodule(place.get("module", ""))
    for module in task.modules():
        for parameter in module.parameters(recurse=False):
            parameter.data.fill_(torch.nan if parameter.is_floating_point() else 0)
            if module is not diverted:
                module.register_forward_pre_hook(refuse)
    _note_changes(trained, path)


def _note_changes(trained: "Trained", path: Path) -> None:
    from zoo.options import Options

    now, stored = trained.resolved.plain_values(), trained.main.options
    own = trained.resolved.given.keys() - set(Options.__struct_fields__)
    if changed := sorted(key for key in own if key in stored and now.get(key) != stored[key]):
        log.info(f"The graph in {path} stays as exported: {listing(changed)} can only act outside it.")
