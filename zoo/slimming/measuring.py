"""The size, speed and score of several forms of one model, on the same samples.

All models are scored on the same validation samples, and timed in turns on one batch of up to 8, by the
median. With int8 all are timed in onnxruntime on the CPU, so the gain is not the runtime's; otherwise in
PyTorch, on `--device`.
"""

import statistics
import time
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from itertools import islice
from pathlib import Path
from typing import Any

import torch

from zoo.compression.dry_run import drawn_batches, inference_of
from zoo.compression.errors import CannotQuantise
from zoo.compression.pruning import parameter_count
from zoo.graphs import onnx_files
from zoo.graphs.graphs import inputs_seen
from zoo.graphs.standing_in import stand_in
from zoo.models.trained import Trained, with_own_task
from zoo.slimming.quantising import Feed
from zoo_trainer.batching.bad_samples import BadSamples
from zoo_trainer.batching.batches import Prepared
from zoo_trainer.contract.split import Split
from zoo_trainer.errors import ZooError
from zoo_trainer.hardware.devices import Placement
from zoo_trainer.optimizing.ema import model_part
from zoo_trainer.scoring.evaluation import score

_BATCH = 8
_CALIBRATION_SAMPLES = 256
_MOST_CALLS = 256  # a recurrent step is called for every frame
_ROUNDS, _FEWEST_ROUNDS, _SECONDS = 30, 3, 5.0

Pass = tuple[Callable[[], Any], int]  # a function that runs a model, and on how many samples


@dataclass
class Measures:
    name: str
    output: str
    bytes: int
    parameters: int
    ms_per_sample: float = 0.0
    samples: int = 0
    metrics: dict[str, float] = field(default_factory=dict)


class Subject:
    """A trained model, with the data that it is calibrated, timed and scored on."""

    def __init__(self, name: str, trained: Trained, splits: dict[str, Split], facts: Any) -> None:
        self.name, self.trained, self._splits = name, trained, splits
        self.placement = Placement(trained.resolved.options, training=False)
        self.task = with_own_task(trained).build(self.placement, facts)
        self._size = min(_BATCH, self.task.options.inference_batch_size, len(splits["train"].samples))

    def _batches(self) -> Iterator[Any]:
        train = self._splits["train"]
        return drawn_batches(
            self.task, train, self.placement, _CALIBRATION_SAMPLES, self._size, training=False
        )

    def feeds(self, batches: int | None = None) -> Iterator[Feed]:
        """What the exported graph receives while the model runs on training samples."""
        graph, run = self.trained.graph_of(self.task), inference_of(self.task)
        drawn = islice(self._batches(), batches)
        calls = (call for batch in drawn for call in inputs_seen(self.task, graph, batch, run))
        count = 0
        try:
            for call in islice(calls, _MOST_CALLS):
                count += 1
                yield {name: tensor.cpu().contiguous().numpy() for name, tensor in call.items()}
        except ZooError as error:
            raise CannotQuantise(f"no real inputs can calibrate it. {str(error).rstrip('.')}") from error
        if not count:
            raise CannotQuantise("no real inputs can calibrate it, as it does not predict through its graph")

    def pass_in_torch(self) -> Pass:
        batch, run, device = next(self._batches()), inference_of(self.task), self.placement.device

        def once() -> None:
            with torch.no_grad():
                run(batch)
            if device.type != "cpu":
                torch.accelerator.synchronize()

        return once, self._size

    def pass_in_onnx(self, path: Path) -> Pass:
        feeds, session = list(self.feeds(batches=1)), onnx_files.session(path)
        return lambda: [session.run(None, feed) for feed in feeds], self._size

    def measures(self) -> Measures:
        source = Path(self.trained.main.name).expanduser()
        file = self.trained.run.model if self.trained.run and source.is_dir() else source
        held = sum(tensor.nbytes for tensor in model_part(self.task, self.task.state_dict()).values())
        size = file.stat().st_size if file.is_file() else held
        return self._scored(Measures(self.name, str(file), size, parameter_count(self.task)))

    def measures_of(self, name: str, path: Path) -> Measures:
        return Measures(name, str(path), path.stat().st_size, parameter_count(self.task))

    def score_in_place_of_weights(self, measures: Measures) -> None:
        """The task's own weights are of no use afterwards."""
        path = Path(measures.output)
        stand_in(self.task, self.trained.resolved, onnx_files.read_description(path, str(path)), path)
        self._scored(measures)

    def _scored(self, measures: Measures) -> Measures:
        if "val" in self._splits and self.task.metrics():
            data = Prepared(self._splits["val"], self.task.transform(training=False))
            bad = BadSamples("scored", len(data), self.task.options.max_bad_share)
            scores = score(self.task, data, self.placement, bad)
            measures.samples, measures.metrics = scores.samples, scores.metrics
        return measures


def milliseconds_per_sample(passes: Sequence[Pass]) -> list[float]:
    """Medians. The passes take turns, so that other work on the machine slows all alike."""
    times: list[list[float]] = [[] for _ in passes]
    for run, _ in passes:
        run()
    deadline = time.perf_counter() + _SECONDS
    for done in range(_ROUNDS):
        if done >= _FEWEST_ROUNDS and time.perf_counter() > deadline:
            break
        for (run, samples), own in zip(passes, times, strict=True):
            started = time.perf_counter()
            run()
            own.append(1000 * (time.perf_counter() - started) / samples)
    return [statistics.median(own) for own in times]
