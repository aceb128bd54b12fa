"""Passing files through a model as `predict` does, to see what its layers make of them."""

import tempfile
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import torch
from torch import Tensor

from zoo.contract.job import Job
from zoo.inference.api import source_for
from zoo.inspection.layers import find_layer, first_tensor, hooked, layers_of
from zoo.inspection.maps import Grid, grid_of
from zoo.models.trained import Trained, with_own_task
from zoo_trainer.errors import SampleError, ZooError
from zoo_trainer.hardware.devices import Placement
from zoo_trainer.hardware.seeding import callers_randomness_kept, seed_globals


class _PlainJob(Job):
    """Leaves every layer as it is, where `Job` folds some away, and keeps the first batch."""

    batch: Any = None

    def predict_each(
        self, items: Sequence[Any], read: Callable[..., Any], write: Callable[..., Any]
    ) -> Iterator[dict[str, Any]]:
        return super().predict_each(items, read, lambda *_: {})

    def _forward(self, prepared: list[Any]) -> list[Any]:
        batch = self._placement.move(self.task.collate(prepared))
        self.batch = batch if self.batch is None else self.batch
        seed_globals(self.options.seed, self._placement.device)
        with self.autocast():
            return list(self._placement.fetch(self.task.predict(batch)))


@dataclass
class Survey:
    """What one file's pass shows of the model. Where a layer runs several times, the first counts."""

    batch: Any = None  # None where the data source does not predict in batches
    image: Tensor | None = None  # (n, channels, height, width), as the net got it
    shapes: dict[str, torch.Size] = field(default_factory=dict)  # in the order in which layers finish
    grids: dict[str, Grid] = field(default_factory=dict)  # of the layers whose output is a map
    single: set[str] = field(default_factory=set)  # those that run once, and give a bare tensor


class Probe:
    def __init__(self, trained: Trained, scratch: Path) -> None:
        self.model = trained.resolved.name
        self._placement = Placement(trained.resolved.options, training=False)
        self.task = with_own_task(trained).build(self._placement).requires_grad_(False)
        self.layers = layers_of(self.task)
        self.source, self._data_options = source_for(trained)
        self._scratch = scratch  # for sources that write their outputs themselves

    def find(self, layer: str) -> str:
        return find_layer(self.task, self.layers, layer)

    def run(self, files: Sequence[Path]) -> tuple[Any, dict[str, str]]:
        """The first batch, and for each file that cannot be read the cause."""
        job = _PlainJob(self.task, self._placement, self._data_options, self._scratch, files)
        with torch.no_grad():
            errors = {r["input"]: r["error"] for r in self.source.predict(files, job) if "error" in r}
        return job.batch, errors

    def survey(self, file: Path) -> Survey:
        survey = Survey()

        def note_image(name: str, inputs: Any) -> None:
            tensor = first_tensor(inputs)
            if survey.image is None and tensor is not None and tensor.ndim == 4:
                survey.image = tensor.float().cpu().clone()

        def note_output(name: str, output: Any) -> None:
            if name in survey.shapes:
                survey.single.discard(name)
            elif (tensor := first_tensor(output)) is not None:
                survey.shapes[name] = tensor.shape
                survey.single.update([name] if tensor is output else [])

        with hooked(self.layers, note_image, note_output):
            survey.batch, errors = self.run([file])
        for cause in errors.values():
            raise SampleError(cause)
        if survey.image is not None:
            # timm's transformers say how many of their tokens are no patches.
            extra = max(getattr(layer, "num_prefix_tokens", 0) for layer in self.layers.values())
            grids = {name: grid_of(shape, survey.image.shape, extra) for name, shape in survey.shapes.items()}
            survey.grids = {name: grid for name, grid in grids.items() if grid}
        return survey

    def require_output(self, survey: Survey, layer: str) -> None:
        if layer not in survey.shapes:
            inner = [name for name in survey.shapes if name.startswith(f"{layer}.")]
            advice = f"Try {inner[-1]}, inside it." if inner else "Choose another, or leave --layer out."
            raise ZooError(f"The layer {layer} gives no tensor when {self.model} predicts. {advice}")


@contextmanager
def probing(trained: Trained) -> Iterator[Probe]:
    with callers_randomness_kept(), tempfile.TemporaryDirectory() as scratch:
        yield Probe(trained, Path(scratch))
