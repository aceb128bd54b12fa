"""A plugin-based model zoo for PyTorch.

Names are imported on first use, so that `import zoo` and a plugin's records never import torch.
"""

import importlib
from typing import TYPE_CHECKING, Any

_HOMES = {
    "zoo.allocator": ["keep_freed_memory"],
    "zoo.cache": ["cache_folder"],
    "zoo.data": ["DataSource", "Text"],
    "zoo.data_check": ["check_data"],
    "zoo.describe": ["info", "list_models", "list_plugins"],
    "zoo.exporting": ["export"],
    "zoo.inference": ["Predictor", "evaluate", "load", "predict"],
    "zoo.inspection": ["features"],
    "zoo.options": ["DataOptions", "Options"],
    "zoo.packed": ["PackedStrings"],
    "zoo.prediction": ["Job"],
    "zoo.records": ["API_VERSION", "Data", "Hook", "Loss", "Model"],
    "zoo.reporting": ["report"],
    "zoo.samples": ["Audio"],
    "zoo.scaffold": ["new_plugin"],
    "zoo.slimming.command": ["slim"],
    "zoo.training": ["Run", "finetune", "resume", "train"],
    "zoo_trainer.contract.events": ["RunInfo", "StepInfo", "Tracker"],
    "zoo_trainer.contract.graph": ["Axis", "Graph"],
    "zoo_trainer.contract.metric": ["Metric"],
    "zoo_trainer.contract.split": ["Samples", "Split"],
    "zoo_trainer.contract.task": ["Facts", "Head", "Optim", "Stage", "Task", "Update"],
    "zoo_trainer.contract.weights": ["Weights"],
    "zoo_trainer.errors": ["Interrupted", "SampleError", "ZooError", "listing", "suggest"],
    "zoo_trainer.options": ["Moment", "about"],
}
_HOME_OF = {name: module for module, names in _HOMES.items() for name in names}
PUBLIC_MODULES = (
    "audio",
    "downloads",
    "files",
    "images",
    "labels",
    "limits",
    "losses",
    "metrics",
    "shards",
    "tables",
    "testing",
    "video",
)

if TYPE_CHECKING:
    from zoo.allocator import keep_freed_memory as keep_freed_memory
    from zoo.cache import cache_folder as cache_folder
    from zoo.data import DataSource as DataSource
    from zoo.data import Text as Text
    from zoo.data_check import check_data as check_data
    from zoo.describe import info as info
    from zoo.describe import list_models as list_models
    from zoo.describe import list_plugins as list_plugins
    from zoo.exporting import export as export
    from zoo.inference import Predictor as Predictor
    from zoo.inference import evaluate as evaluate
    from zoo.inference import load as load
    from zoo.inference import predict as predict
    from zoo.inspection import features as features
    from zoo.options import DataOptions as DataOptions
    from zoo.options import Options as Options
    from zoo.packed import PackedStrings as PackedStrings
    from zoo.prediction import Job as Job
    from zoo.records import API_VERSION as API_VERSION
    from zoo.records import Data as Data
    from zoo.records import Hook as Hook
    from zoo.records import Loss as Loss
    from zoo.records import Model as Model
    from zoo.reporting import report as report
    from zoo.samples import Audio as Audio
    from zoo.scaffold import new_plugin as new_plugin
    from zoo.slimming.command import slim as slim
    from zoo.training import Run as Run
    from zoo.training import finetune as finetune
    from zoo.training import resume as resume
    from zoo.training import train as train
    from zoo_trainer.contract.events import RunInfo as RunInfo
    from zoo_trainer.contract.events import StepInfo as StepInfo
    from zoo_trainer.contract.events import Tracker as Tracker
    from zoo_trainer.contract.graph import Axis as Axis
    from zoo_trainer.contract.graph import Graph as Graph
    from zoo_trainer.contract.metric import Metric as Metric
    from zoo_trainer.contract.split import Samples as Samples
    from zoo_trainer.contract.split import Split as Split
    from zoo_trainer.contract.task import Facts as Facts
    from zoo_trainer.contract.task import Head as Head
    from zoo_trainer.contract.task import Optim as Optim
    from zoo_trainer.contract.task import Stage as Stage
    from zoo_trainer.contract.task import Task as Task
    from zoo_trainer.contract.task import Update as Update
    from zoo_trainer.contract.weights import Weights as Weights
    from zoo_trainer.errors import Interrupted as Interrupted
    from zoo_trainer.errors import SampleError as SampleError
    from zoo_trainer.errors import ZooError as ZooError
    from zoo_trainer.errors import listing as listing
    from zoo_trainer.errors import suggest as suggest
    from zoo_trainer.options import Moment as Moment
    from zoo_trainer.options import about as about
else:
    __all__ = sorted(_HOME_OF)

    def __getattr__(name: str) -> Any:
        if name in PUBLIC_MODULES:
            return importlib.import_module(f"zoo.{name}")
        if name not in _HOME_OF:
            raise AttributeError(f"module 'zoo' has no attribute '{name}'")
        globals()[name] = value = getattr(importlib.import_module(_HOME_OF[name]), name)
        return value

    def __dir__() -> list[str]:
        return [*__all__, *PUBLIC_MODULES]
