"""An ONNX file in place of a task's weights. The task still prepares the inputs and reads the outputs."""

import functools
import logging
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any, NoReturn

import torch
from torch import Tensor, nn

from zoo.config.resolving import Resolved
from zoo.contract.options import Options
from zoo.graphs import onnx_files
from zoo.graphs.graphs import divert
from zoo.graphs.inferred import tensors_in
from zoo.graphs.tracing import cause_of
from zoo_trainer.contract.task import Task
from zoo_trainer.contract.weights import Weights
from zoo_trainer.errors import ZooError, listing
from zoo_trainer.optimizing.ema import model_part

log = logging.getLogger("zoo")

_LARGEST_BUFFER = 4096


def stand_in(task: Task, resolved: Resolved, description: Weights, path: Path) -> None:
    """`description` is what the file at `path` says of itself."""
    described = description.config["graph"]
    place = described.get("replaces")

    def refuse(*_: Any) -> NoReturn:
        raise ZooError(
            f"{resolved.name} needs more for this than the graph in {path}. Use the run or model "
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
        _restore_buffers(task, description.config.get("buffers", {}))
    except (
        AttributeError,
        KeyError,
        TypeError,
        ValueError,
        RuntimeError,
    ):  # from another version of the plugin
        refuse()
    _guard_weights(task, task.get_submodule(place.get("module", "")), refuse)
    _note_changes(resolved, description.options, path)


def _learned_buffers(task: Task) -> dict[str, Tensor]:
    stored = model_part(task, task.state_dict())
    return {
        name: buffer for name, buffer in task.named_buffers() if name in stored and buffer.isfinite().all()
    }


def small_buffers(task: Task) -> dict[str, Any]:
    """What a task may use around its graph, such as a fitted threshold. Norm layers are inside the graph."""
    return {
        name: buffer.tolist()
        for name, buffer in _learned_buffers(task).items()
        if buffer.numel() <= _LARGEST_BUFFER
        and not buffer.is_complex()
        and not hasattr(task.get_submodule(name.rpartition(".")[0]), "running_mean")
    }


def _restore_buffers(task: Task, values: Mapping[str, Any]) -> None:
    for name, buffer in _learned_buffers(task).items():
        if name in values:
            buffer.data = torch.tensor(values[name], dtype=buffer.dtype)
        elif buffer.is_floating_point():
            buffer.data = torch.full_like(buffer, torch.nan)


def _guard_weights(task: Task, diverted: nn.Module, refuse: Callable[..., NoReturn]) -> None:
    """The task's own weights were never loaded, so nothing may use them unnoticed."""
    for module in task.modules():
        for parameter in module.parameters(recurse=False):
            parameter.data.fill_(torch.nan if parameter.is_floating_point() else 0)
            if module is not diverted:
                module.register_forward_pre_hook(refuse)

    def guarded(method: Callable[[Any], Any], batch: Any) -> Any:
        outputs = method(batch)
        return refuse() if any(each.isnan().any() for each in tensors_in(outputs)) else outputs

    for name in ("predict", "evaluate"):
        vars(task)[name] = functools.partial(guarded, getattr(task, name))


def _note_changes(resolved: Resolved, stored: Mapping[str, Any], path: Path) -> None:
    now = resolved.plain_values()
    own = resolved.given.keys() - set(Options.__struct_fields__)
    if changed := sorted(key for key in own if key in stored and now.get(key) != stored[key]):
        log.info(f"The graph in {path} stays as exported: {listing(changed)} can only act outside it.")
