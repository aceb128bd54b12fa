"""A model with its weights, as `predict` and `eval` name it."""

import logging
import os
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import TYPE_CHECKING, Any

import msgspec

from zoo.catalog import discovery
from zoo.catalog.bare_nets import BareNet
from zoo.catalog.model_files import names_file
from zoo.catalog.unpackaged import PREFIX, is_unpackaged, same_model
from zoo.config.arguments import Arguments, read_config
from zoo.config.checking import data_records, option_fields
from zoo.config.resolving import Layers, Resolved, loading_options
from zoo.config.scopes import scope_of
from zoo.contract.records import Model
from zoo.models.defaults import default_source, source_named
from zoo.models.naming import as_model, without_net
from zoo.models.recognition import identified
from zoo.models.weight_sources import Loads, fetch_all, for_whole_model, interpreted
from zoo_trainer.contract.weights import Weights
from zoo_trainer.errors import ZooError, listing
from zoo_trainer.storage.files import is_ours, read_metadata
from zoo_trainer.storage.run_folder import RunFolder, run_around

if TYPE_CHECKING:
    from zoo_trainer.contract.graph import Graph
    from zoo_trainer.contract.task import Facts, Task
    from zoo_trainer.hardware.devices import Placement
    from zoo_trainer.scoring.familiarity import Judge

log = logging.getLogger("zoo")


class Untrained(ZooError):
    """The weights fit, but have no head."""


@dataclass
class Trained:
    resolved: Resolved
    loads: Loads
    run: RunFolder | None = None  # if the weights are a run's, which knows its data
    onnx: Path | None = None  # if an exported graph stands in for the weights

    @property
    def main(self) -> Weights:
        """The weights that say what the model's outputs mean."""
        return next((weights for part, weights in reversed(self.loads) if not part), Weights("", {}))

    @property
    def data_source(self) -> str:
        return self.main.config.get("data_source", "") if self.main.model else ""

    @property
    def familiarity(self) -> Any:
        """What tells unfamiliar inputs, if these are the very weights that it was measured with."""
        return self.main.config.get("familiarity") if self.main.model and len(self.loads) == 1 else None

    @property
    def data_places(self) -> list[str]:
        """The option `data`, or else the run's."""
        return self.resolved.options.data or (
            read_config(self.run.config)[1].get("data", []) if self.run else []
        )

    @property
    def takes_pictures(self) -> bool:
        """Whether it is a file that was exported with its preprocessing."""
        return bool(self.onnx) and "with_preprocessing" in self.main.config["graph"]

    @property
    def facts(self) -> "Facts":
        return _without_overruled(self.main.facts, self.resolved)

    def build(self, placement: "Placement", facts: "Facts | None" = None) -> "Task":
        from zoo.models.building import build_task

        if self.takes_pictures:
            raise ZooError(
                f"{self.onnx} has its preprocessing inside, so it can only predict. Use the run that it came "
                "from, or a plain export of that."
            )
        facts = self.facts if facts is None else _without_overruled(facts, self.resolved)
        try:
            task = build_task((with_own_task(self) if self.onnx else self).resolved, facts, training=False)
        except KeyError as error:
            if self.main.model:
                raise
            raise ZooError(
                f"{self.resolved.name} needs to know its {error}, and these weights do not say. "
                "Fine-tune them on data first, with `zoo finetune`."
            ) from error
        if self.onnx:
            from zoo.graphs.standing_in import stand_in

            stand_in(task, self.resolved, self.main, self.onnx)
        else:
            self._load(task)
        placement.place(task)
        for criterion in task.criterion.values():
            if hasattr(criterion, "to"):
                criterion.to(placement.device)
        return task.eval()

    def graph_of(self, task: "Task") -> "Graph":
        from zoo.graphs.examples import example_batches
        from zoo.graphs.graphs import graph_of

        return graph_of(task, self.resolved.name, example_batches(task, self.resolved, self.main, self.run))

    def judge_of(self, task: "Task") -> "Judge | None":
        """What tells unfamiliar inputs. A plain exported graph does not give the features for that."""
        from zoo_trainer.scoring.familiarity import Judge
        from zoo_trainer.scoring.head_layer import can_fit_head, head_name

        if not self.familiarity or self.onnx or not can_fit_head(task):
            return None
        return Judge(self.familiarity, task.get_submodule(head_name(task)))

    def _load(self, task: "Task") -> None:
        from zoo.models.loading import load_into
        from zoo_trainer.optimizing.ema import model_part

        named = [
            (part, replace(weights, facts=task.facts) if weights is self.main else weights)
            for part, weights in self.loads
        ]
        reports = load_into(task, named)
        if not self.main.model:
            log.info("\n".join(report.table() for report in reports))
        untouched = set.intersection(*(set(report.untouched) for report in reports))
        random = [name for name in model_part(task, dict(task.named_parameters())) if name in untouched]
        if random and task.options.load_strict:
            raise Untrained(
                f"The weights leave parts of {self.resolved.name} untrained ({listing(random, 3)}), so its "
                "outputs would be noise. Train them first, with `zoo finetune`."
            )


def _without_overruled(facts: "Facts", resolved: Resolved) -> "Facts":
    """Fitted thresholds give way to the option that they stand in for, if it was given now or in training."""
    calibration = facts.get("calibration")
    if not isinstance(calibration, dict) or not (option := calibration.get("in_place_of")):
        return facts
    structs = [resolved.record.options, *(record.options for record in data_records(resolved.record))]
    defaults = [
        field.default for kind in structs for field in msgspec.structs.fields(kind) if field.name == option
    ]
    usual = resolved.record.defaults.get(option, next(iter(defaults), None))
    if option not in resolved.given and resolved.values.get(option, usual) == usual:
        return facts
    return facts | {"calibration": {key: value for key, value in calibration.items() if key != "thresholds"}}


def with_own_task(trained: Trained) -> Trained:
    return replace(trained, resolved=trained.resolved.with_own_target())


def find_trained(target: Any, settings: Sequence[str], options: Mapping[str, Any]) -> Trained:
    """`target` is a source of weights, or a model whose weights are in the option `load`."""
    arguments = Arguments(settings, options)
    loading, model = loading_options(arguments), target
    is_name = isinstance(target, str | os.PathLike) and not names_file(target)
    if is_name and (source := source_named(os.fspath(target), bool(loading.load))):
        loading = msgspec.structs.replace(loading, load=[source, *loading.load])
        # Where the model is known this early, a mistyped option need not wait for torch.
        model = _model_in_header(Path(source)) if settings or any(options.values()) else None
    layers = Layers(model, arguments) if is_name and model else None
    if layers and not loading.load:
        loading = msgspec.structs.replace(loading, load=[default_source(layers.name, layers.record)])
    if not loading.load:
        raise ZooError(f"{model if names_file(model) else 'The model'} has no weights yet. Add --load RUN.")

    graph = _exported_graph(loading.load)
    loads = [("", graph)] if graph else fetch_all(loading, names_model=model is None)
    layers = layers or Layers(_model_for(loads, model, arguments, graph), arguments)
    if graph and not same_model(graph.model, layers.name):
        raise ZooError(
            f"{graph.name} is an export of {graph.model}, not of {layers.name}. Name the file alone."
        )
    loads = loads if graph else interpreted(layers.record, loads)
    whole = for_whole_model(loads)
    if whole and same_model(whole[-1].model, layers.name):
        stored = {key: value for key, value in whole[-1].options.items() if scope_of(key).inherited}
        if graph and model is None and is_unpackaged(graph.model):  # the others shaped only its net
            stored = {key: value for key, value in stored.items() if key in option_fields(layers.record)}
        resolved = layers.restore(stored | {"losses": _installed(stored.get("losses", {}))}, whole[-1].name)
    else:
        resolved = layers.resolve(whole)
    if isinstance(resolved.record.target, BareNet):  # or two predictors would share one module
        resolved = resolved.with_own_target()
    run = _run_of(whole[-1]) if whole and whole[-1].model else None
    return Trained(resolved, loads, run, Path(graph.name).expanduser() if graph else None)


def _model_for(loads: Loads, given: Any, arguments: Arguments, graph: Weights | None) -> str | Model:
    if given is not None:
        ours = [weights for weights in for_whole_model(loads) if weights.model]
        return as_model(given, arguments, ours[-1].config.get("data_source", "") if ours else "")
    if graph and is_unpackaged(graph.model) and (base := graph.config.get("base")):
        return without_net(graph.model, str(base))
    return identified(loads)


def _exported_graph(entries: Sequence[str]) -> Weights | None:
    for entry in entries:
        path = Path(entry).expanduser()
        if path.suffix.lower() == ".pt2" and path.is_file():
            raise ZooError(
                f"{entry} is a program for torch.export.load, which can run any code. Use the run that it "
                "came from, or its ONNX or safetensors export."
            )
        if path.suffix.lower() == ".onnx" and path.is_file():
            if len(entries) > 1:
                raise ZooError(
                    f"{entry} has its weights inside, so nothing more can be loaded. Name it alone."
                )
            from zoo.graphs.onnx_files import read_description

            return read_description(path, entry)
    return None


def _run_of(weights: Weights) -> RunFolder | None:
    path = Path(weights.name).expanduser()
    run = run_around(path)
    if path.is_file() and path not in (run.model, run.last):  # an export belongs to the run that it lies in
        own = read_metadata(run.model) if is_ours(run.model) else {}
        if "graph" not in weights.config or not own or own.get("split") != weights.config.get("split"):
            return None
    return run if run.config.is_file() else None


def _installed(losses: Mapping[str, Any]) -> dict[str, Any]:
    """A model file must predict without the package of a loss that it was trained with."""
    known = {entry.name for entry in discovery.entries("zoo.losses") if not entry.error} if losses else set()
    names = {slot: choice if isinstance(choice, str) else choice["name"] for slot, choice in losses.items()}
    return {slot: losses[slot] for slot, name in names.items() if name.rpartition(":")[2] in known}


def _model_in_header(path: Path) -> str | None:
    file = RunFolder(path).model if path.is_dir() else path
    name = read_metadata(file).get("model", PREFIX) if file.is_file() and is_ours(file) else PREFIX
    return None if is_unpackaged(name) else name
