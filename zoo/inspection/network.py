"""The layers, parameters and cost of a model, a run or a file, for `zoo info`."""

import tempfile
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

from torch import nn

from zoo.catalog import discovery
from zoo.catalog.model_files import NotImported
from zoo.config.arguments import Arguments
from zoo.config.checking import data_records
from zoo.config.resolving import Resolved, resolve
from zoo.datasets.assembly import assemble
from zoo.datasets.opening import open_sources
from zoo.inspection.cost import Cost, count_cost
from zoo.inspection.layers import layers_of
from zoo.models.building import build_task
from zoo.models.naming import as_model
from zoo.models.trained import Trained, find_trained
from zoo_trainer.contract.task import Facts, Task
from zoo_trainer.errors import ZooError
from zoo_trainer.hardware.devices import Placement
from zoo_trainer.hardware.seeding import callers_randomness_kept
from zoo_trainer.optimizing.ema import model_part

_MOST = 0.8  # of the parameters; a layer that holds more says little until it is opened


@callers_randomness_kept()
def describe_network(target: str, is_model: bool, settings: Sequence[str], depth: int) -> dict[str, Any]:
    """What cannot be found out is None, and `error` says why: the rest of `zoo info` is still of use."""
    about: dict[str, Any] = dict.fromkeys(("parameters", "training_only_parameters", "multiply_adds"))
    about |= {"inputs": {}, "vocabularies": {}, "layers": [], "error": ""}
    try:
        task, trained = (_untrained if is_model else _trained)(target, settings)
    except Exception as error:
        return about | {"error": _cause(error)}
    weights = dict(task.named_parameters())
    about["parameters"] = sum(tensor.numel() for tensor in model_part(task, weights).values())
    about["training_only_parameters"] = _size(task) - about["parameters"]
    sized = {head if isinstance(head, str) else head.vocabulary for head in task.heads.values()}
    about["vocabularies"] = {name: len(task.facts[name]) for name in sorted(sized & task.facts.keys())}
    cost = Cost({})
    try:
        cost = count_cost(trained.graph_of(task), layers_of(task))
        about |= {"multiply_adds": cost.own.total(), "inputs": cost.inputs}
    except Exception as error:
        about["error"] = _cause(error)
    return about | {"layers": _rows(task, cost, about["parameters"], depth)}


def _trained(path: str, settings: Sequence[str]) -> tuple[Task, Trained]:
    trained = find_trained(
        Path(path).absolute() if Path(path).exists() else path, settings, {"device": "cpu"}
    )
    return trained.build(Placement(trained.resolved.options, training=False)), trained


def _untrained(name: str, settings: Sequence[str]) -> tuple[Task, Trained]:
    resolved = resolve(as_model(name, Arguments(settings)), settings=settings).changed({"pretrained": False})
    return build_task(resolved, _facts(resolved), training=False).eval(), Trained(resolved, [])


def _facts(resolved: Resolved) -> Facts:
    """Of the data that `settings` name; else the record's; else those of its data source's sample."""
    if resolved.options.data:
        return assemble(resolved, open_sources(resolved)).facts
    if resolved.record.facts:
        return dict(resolved.record.facts)
    if not (records := data_records(resolved.record)):
        return {}
    kind = discovery.import_target(records[0])
    with tempfile.TemporaryDirectory() as folder:
        source = kind(kind.sample(Path(folder)), resolved.data_options(records[0]))
        return assemble(resolved.changed({"val_fraction": 0.0}), [source]).facts


def _rows(task: Task, cost: Cost, parameters: int, depth: int) -> list[dict[str, Any]]:
    names = {module: name for name, module in layers_of(task).items()}

    def rows_in(parent: nn.Module, level: int, levels_left: int) -> Iterator[dict[str, Any]]:
        for module in filter(names.__contains__, parent.children()):
            name, inner = names[module], [names[m] for m in module.modules() if m in names]
            if name == task.network and len(inner) > 1:
                yield from rows_in(module, level, levels_left)
                continue
            ran = any(layer in cost.own for layer in inner)
            yield {
                "name": name,
                "level": level,
                "type": type(module).__name__,
                "output": cost.outputs.get(name),
                "parameters": _size(module),
                "multiply_adds": sum(cost.own[layer] for layer in inner) if ran else None,
            }
            if left := levels_left - (_size(module) <= _MOST * parameters):
                yield from rows_in(module, level + 1, left)

    return list(rows_in(task, 0, depth))


def _size(module: nn.Module) -> int:
    return sum(tensor.numel() for tensor in module.parameters())


def _cause(error: Exception) -> str:
    if isinstance(error, NotImported):
        return error.with_command(["info"])
    return str(error) if isinstance(error, ZooError) else f"{type(error).__name__}: {error}"
