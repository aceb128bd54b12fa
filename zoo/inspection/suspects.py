"""Labels that a trained model speaks against."""

import logging
from collections.abc import Callable, Sequence
from typing import Any

from zoo.base.bounded_cache import FEATURES
from zoo.contract.data_source import DataSource
from zoo.datasets.assembly import splits_of
from zoo.datasets.views import join
from zoo.inference.evaluation import model_facts
from zoo.models.trained import Trained
from zoo.reporting.api import report
from zoo.reporting.thumbnails import store_suspects
from zoo_trainer.batching.bad_samples import BadSamples
from zoo_trainer.batching.batches import Prepared
from zoo_trainer.contract.split import Split
from zoo_trainer.contract.task import Task
from zoo_trainer.errors import ZooError
from zoo_trainer.hardware.devices import Placement
from zoo_trainer.hardware.seeding import callers_randomness_kept
from zoo_trainer.scoring.evaluation import collect
from zoo_trainer.scoring.head_fit import out_of_fold
from zoo_trainer.scoring.head_layer import has_one_row_a_sample

log = logging.getLogger("zoo")


@callers_randomness_kept()
def check_labels(
    trained: Trained, sources: Sequence[DataSource], progress: Callable[[int, int], None]
) -> tuple[Task, dict[str, Split], list[dict[str, Any]]]:
    """The model, the data's splits as it reads them, and the suspects with the likeliest first."""
    facts, placement = model_facts(trained, sources), Placement(trained.resolved.options, training=False)
    task, own = trained.build(placement, facts), [splits_of(source, facts) for source in sources]
    splits = {name: join([other[name] for other in own if name in other]) for each in own for name in each}
    data = Prepared(join(list(splits.values())), task.transform(training=False))
    if has_one_row_a_sample(task):  # its own head has learned the wrong labels too
        metrics = out_of_fold(task, data, placement, {}, FEATURES)
    else:
        metrics = collect(task, data, placement, BadSamples("checked", len(data), 1), progress, True)[0]
    rows = (row | {"score": round(row["score"], 6)} for metric in metrics for row in metric.suspects())
    suspects = sorted(rows, key=lambda row: (-row["score"], row["input"]))
    if trained.run and trained.run.summary.is_file():
        try:
            store_suspects(trained.run, suspects, data.split)
            log.info(f"The first suspects are pictured in {report(trained.run.path)}.")
        except ZooError as error:  # a run may be read-only
            log.warning(f"The report cannot show the suspects. {error}")
    return task, splits, suspects
