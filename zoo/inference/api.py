"""`load`, `predict` and `evaluate`. Options are checked here, before anything imports torch."""

import functools
import os
from collections.abc import Callable, Iterable, Iterator, Sequence
from pathlib import Path
from types import SimpleNamespace
from typing import TYPE_CHECKING, Any

from zoo.catalog import discovery
from zoo.catalog.unpackaged import Datasets
from zoo.config.checking import data_records
from zoo.contract.data_source import DataSource
from zoo.contract.inputs import gather_inputs
from zoo.contract.media import Text
from zoo.datasets.opening import take_data
from zoo.inference import labelling
from zoo.models.trained import Trained, find_trained

if TYPE_CHECKING:
    from zoo_trainer.contract.task import Task

Place = str | os.PathLike[str]


class Predictor:
    """A trained model, ready for inputs. `load` makes one."""

    def __init__(self, trained: Trained) -> None:
        from zoo_trainer.hardware.devices import Placement
        from zoo_trainer.hardware.seeding import callers_randomness_kept

        self.model = trained.resolved.name
        self._placement = Placement(trained.resolved.options, training=False)
        with callers_randomness_kept():
            self.task: Task = trained.build_quickly(self._placement)
        self.facts: dict[str, Any] = self.task.facts
        self._source, self._data_options = source_for(trained)
        self.suffixes: tuple[str, ...] = tuple(self._source.suffixes)
        self._judge = trained.judge_of(self.task)

    def predict(
        self,
        inputs: Any = (),
        *,
        text: Any = (),
        out: Place | None = None,
        format: str | None = None,
        uncertain_first: bool = False,
    ) -> list[dict[str, Any]]:
        """One record for each file, file in a folder, object or `text`. Output files go to `out`.

        With a `format`, those are labels. `uncertain_first` adds each record's `certainty`, and sorts by it.
        """
        return list(self.stream(inputs, text=text, out=out, format=format, uncertain_first=uncertain_first))

    def stream(
        self,
        inputs: Any = (),
        *,
        text: Any = (),
        out: Place | None = None,
        format: str | None = None,
        uncertain_first: bool = False,
    ) -> Iterator[dict[str, Any]]:
        """As `predict`, with each record as soon as it is known."""
        texts = [Text(item) for item in ([text] if isinstance(text, str) else text)]
        items = gather_inputs(inputs, texts, self.suffixes)
        if format:
            labelling.check_format(format, self._source.label_formats, out, self.model)
        job = self._job(
            self._data_options,
            None if out is None else Path(out),
            items,
            format=format or "",
            labelled_by=f"model-labelled by zoo's {self.model}",
            wants_certainty=uncertain_first,
        )
        made = iter(self._apart(self._source.predict, items, job))
        records: Iterable[dict[str, Any]] = iter(lambda: self._apart(next, made, None), None)
        try:
            if uncertain_first:
                records = labelling.least_certain_first(records, self.model)
            yield from labelling.as_labels(records, self._source, job) if format else records
        finally:
            job._close()

    def _job(self, *arguments: Any, **wishes: Any) -> Any:
        from zoo.contract.job import Job

        return Job(self.task, self._placement, *arguments, **wishes, judge=self._judge)

    def _apart(self, function: Any, *arguments: Any) -> Any:
        """Around each call alone, so that the caller's own code keeps its gradients and its randomness."""
        import torch

        from zoo_trainer.hardware.seeding import callers_randomness_kept

        with torch.no_grad(), callers_randomness_kept():
            return function(*arguments)


class _PicturePredictor(Predictor):
    """For a file that was exported with its preprocessing. It has no task, and imports no torch."""

    def __init__(self, trained: Trained) -> None:
        from zoo.inference.picture_job import open_file

        self.model, self.facts = trained.resolved.name, trained.facts
        self.task = None  # type: ignore[assignment]
        self._source, self._data_options = source_for(trained)
        self.suffixes = tuple(self._source.suffixes)
        self._options = trained.resolved.options
        self._file = open_file(trained)

    def _job(self, *arguments: Any, **wishes: Any) -> Any:
        from zoo.inference.picture_job import PictureJob

        return PictureJob(self._file, self._source, self._options, self.facts, *arguments, **wishes)

    def _apart(self, function: Any, *arguments: Any) -> Any:
        return function(*arguments)


def source_for(trained: Trained) -> tuple[type[DataSource], Any]:
    """The source that the model was trained with if it can predict, else the model's default."""
    methods = ("output_from_graph",) if trained.takes_pictures else ("read_input", "predict")
    resolved, records = trained.resolved, data_records(trained.resolved.record)
    chosen = resolved.options.data_source
    name = trained.data_source if chosen == "auto" else chosen
    named = [r for r in discovery.records("zoo.data") if r.name == name.rpartition(":")[2]]
    for record in [*(r for r in named if r in records or not records), *records[:1]]:
        kind = discovery.import_target(record)
        if any(method in vars(base) for base in kind.__mro__ if base is not DataSource for method in methods):
            return kind, resolved.data_options(record)
    return (
        (discovery.import_target(records[0]), resolved.data_options(records[0]))
        if records
        else (Datasets, None)
    )


def load(target: Any, *, settings: Sequence[str] = (), **options: Any) -> Predictor:
    """Open a run folder or any source of weights; or a model, with its default weights or those in `load`."""
    trained = find_trained(target, settings, options)
    return _PicturePredictor(trained) if trained.takes_pictures else Predictor(trained)


def predict(
    target: Any,
    inputs: Any = (),
    *,
    text: Any = (),
    out: Place | None = None,
    format: str | None = None,
    uncertain_first: bool = False,
    settings: Sequence[str] = (),
    **options: Any,
) -> list[dict[str, Any]]:
    """`load`, then `Predictor.predict`."""
    if format is not None and format not in labelling.FORMATS:  # a model's own option of that name
        options, format = {**options, "format": format}, None
    predictor = load(target, settings=settings, **options)
    return predictor.predict(inputs, text=text, out=out, format=format, uncertain_first=uncertain_first)


def evaluate(
    target: Any,
    data: Any = None,
    *,
    split: str | None = None,
    out: Place | None = None,
    settings: Sequence[str] = (),
    progress: Callable[[int, int], None] | None = None,
    **options: Any,
) -> dict[str, Any]:
    """Score the validation split of `data`, by default the run's own. Metrics may write files to `out`.

    `progress` is told (samples done, samples).
    """
    datasets, options = take_data(data, options)
    trained = find_trained(target, settings, options)

    from zoo.inference.evaluation import score_trained
    from zoo.processes import launcher

    work = functools.partial(score_trained, trained, datasets, split, None if out is None else Path(out))
    listener: Any = SimpleNamespace(on_progress=progress)  # as a tracker, it hears from other processes too
    return launcher.on_devices(work, trained.resolved.options, [listener])
