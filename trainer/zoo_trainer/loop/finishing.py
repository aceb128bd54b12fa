"""What is done once with the weights that a finished run keeps: remembering features, and showing them."""

import logging
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch

from zoo_trainer.batching.batches import Prepared
from zoo_trainer.contract.events import TrackerGroup
from zoo_trainer.contract.task import overrides
from zoo_trainer.loop.saving import Saver
from zoo_trainer.loop.state import RunState
from zoo_trainer.scoring import familiarity
from zoo_trainer.scoring.evaluation import calibrated, make_samples
from zoo_trainer.scoring.head_fit import choose_samples, remember, remembered_samples
from zoo_trainer.scoring.head_layer import has_one_row_a_sample
from zoo_trainer.scoring.head_rows import Rows, read_rows
from zoo_trainer.speed.stored_outputs import Store
from zoo_trainer.storage.files import read_metadata
from zoo_trainer.storage.run_folder import RunFolder

log = logging.getLogger("zoo")

_WORST_SHOWN = 6


@dataclass
class Finishing:
    state: RunState
    saver: Saver
    folder: RunFolder
    trackers: TrackerGroup
    train: Prepared  # without augmentation
    val: Prepared | None
    store: Store | None

    @torch.no_grad()
    def run(self, shows: bool) -> None:
        """`shows` is false for a run that was found finished."""
        task, step = self.state.task, self.saver.kept[0]
        scores, stored = self.state.scores_at(step), read_metadata(self.folder.model).get(familiarity.KEY)
        remembers = has_one_row_a_sample(task) and (not stored or (self.val and not stored["held_out"]))
        remembers = remembers and bool(stored or step or not self.state.head_fitted)
        shows = shows and overrides(task, "samples")
        rows = scores.details.get("worst") if shows and self.val else None
        worst = (
            [row["input"] for row in rows if isinstance(row, dict) and "input" in row]
            if isinstance(rows, list)
            else []
        )
        if not (remembers or worst or (shows and step != self.state.step)):
            return
        try:
            with self.saver.kept_weights() as added, calibrated(task, scores.calibration):
                if shows:
                    self._show(step, worst[:_WORST_SHOWN])
                added |= self._remembered(stored) if remembers else {}
        except Exception as error:  # the model is whole without these
            log.debug(f"The kept weights could not be looked at again: {error!r}")

    def _show(self, step: int, worst: list[str]) -> None:
        task, data, placement = self.state.task, self.val or self.train, self.state.placement
        samples = {} if step == self.state.step else dict(make_samples(task, data, placement))
        places = {data.split.name_of(index): index for index in range(len(data))} if worst else {}
        for number, name in enumerate(worst, 1):
            for sample in list(make_samples(task, data, placement, [places[name]]).values())[:1]:
                samples[f"worst-{number}"] = sample
        if samples:
            self.trackers.notify("on_samples", step, samples)

    def _remembered(self, stored: dict[str, Any] | None) -> dict[str, Any]:
        task, found = self.state.task, {familiarity.KEY: stored}
        if not stored:
            rows = self._rows(self.train, remembered_samples(task), self.train.labels)
            found = remember(task, self.train, rows.features, rows.targets)
        if self.val and (familiar := found.get(familiarity.KEY)):
            held_out = self._rows(self.val, familiarity.HELD_OUT, None).features
            found[familiarity.KEY] = familiarity.with_held_out(familiar, held_out)
        return found

    def _rows(self, data: Prepared, count: int, labels: np.ndarray | None) -> Rows:
        task = self.state.task
        chosen = choose_samples(len(data), labels, count, task.options.seed)
        store = None if self.saver.kept[0] else self.store  # no later run has trained weights again
        return read_rows(task, data, chosen, self.state.placement, {}, store=store)
