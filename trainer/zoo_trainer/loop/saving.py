"""Saving a run's state, with the weights files that are derived from it."""

import copy
import logging
import shlex
from collections.abc import Callable, Iterator, Mapping
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

import torch
from torch import Tensor

from zoo_trainer.errors import listing
from zoo_trainer.hardware import distributed
from zoo_trainer.loop.state import RunState
from zoo_trainer.optimizing.ema import model_part
from zoo_trainer.optimizing.step_values import Diverged
from zoo_trainer.scoring import class_statistics, familiarity
from zoo_trainer.storage.checkpoints import Checkpoints
from zoo_trainer.storage.files import DamagedFile, is_ours, read_metadata, save_tensors
from zoo_trainer.storage.run_folder import RunFolder
from zoo_trainer.storage.state_tree import flatten

log = logging.getLogger("zoo")

ForFile = Callable[[Mapping[str, Tensor]], dict[str, Tensor]]
WeightsFile = tuple[Path, dict[str, Tensor], dict[str, Any]]  # with its metadata

_LEAST_IN_BACKGROUND = 2**24  # bytes; less is written in a moment


def _suspect(tensor: Tensor) -> bool:
    """A finite sum clears a tensor several times sooner than a look at each number does."""
    return not tensor.detach().sum().isfinite()


def _replace_with_copies(tables: list[dict[str, Tensor]]) -> None:
    """On the CPU and as they are stored, one for each tensor however often it occurs."""
    # The original is held too, so that no other tensor takes its address.
    copies: dict[tuple[object, ...], tuple[Tensor, Tensor]] = {}
    for table in tables:
        for name, tensor in table.items():
            if tensor.layout != torch.strided:  # the writer refuses it
                continue
            key = (tensor.device, tensor.data_ptr(), tensor.dtype, tensor.shape, tensor.stride())
            if key not in copies:
                copies[key] = tensor, torch.empty(tensor.shape, dtype=tensor.dtype).copy_(tensor.detach())
            table[name] = copies[key][1]


class Saver:
    """Writes the checkpoint first and the weights files after it, so a kill between them loses nothing."""

    def __init__(
        self, state: RunState, folder: RunFolder, metadata: Mapping[str, Any], for_file: ForFile
    ) -> None:
        self._state = state
        self._for_file = for_file
        self._folder = folder
        self._metadata = metadata
        self._checkpoints = Checkpoints(folder.checkpoints)
        self.saved_step: int | None = None
        self.kept = state.kept  # the step and kind of the weights in model.safetensors
        self._kept_before = self.kept
        self._pending_step: int | None = None
        self._writing: Future[None] | None = None

    def save(self, in_background: bool = False) -> None:
        """In the background, a failure to write is raised by the next `save` or `wait`."""
        self.wait()
        snapshot = self._state.snapshot()
        behind = distributed.on_rank_zero(lambda: self._start(snapshot, in_background))
        self._pending_step, self._kept_before, self.kept = self._state.step, self.kept, self._state.kept
        if not behind:
            self.wait()

    def wait(self) -> None:
        """Until the last save is on disk. All ranks must call this."""
        if self._pending_step is not None:
            distributed.on_rank_zero(self._join)
            self.saved_step, self._pending_step = self._pending_step, None

    def settle(self) -> None:
        """`wait`, for a run that has failed: it raises nothing, and needs no other rank."""
        with suppress(Exception):
            self._join()

    def _join(self) -> None:
        if self._writing and (error := self._writing.exception()):
            self.kept = self._kept_before
            raise error

    def write_draft(self, head: Mapping[str, Tensor], samples: int) -> None:
        """The task with this head, as a model to try until the first save."""
        task, path = self._state.task, self._folder.draft
        weights = self._for_file(model_part(task, {**task.state_dict(), **head}))
        save_tensors(path, weights, self._label(0, "live"))
        command = shlex.join(["zoo", "predict", str(path)])
        log.info(f"Meanwhile you can try an unscored draft from {samples:,} samples: {command} INPUT...")

    def resume(self) -> bool:
        """Restore the newest intact checkpoint, if there is one, and bring the other files in line."""
        step = distributed.on_rank_zero(self._checkpoints.newest_intact)
        if step is None:
            return False
        saved = self._checkpoints.read(step, self._state.placement.device)
        self._state.restore(saved)
        self.saved_step = step
        if not distributed.on_rank_zero(lambda: self._repair(saved)):
            self._state.scoreboard.stop_competing()
        self.kept = self._state.kept
        return True

    def _start(self, snapshot: Mapping[str, Any], in_background: bool) -> bool:
        """Whether the writing goes on in the background."""
        self._check_finite(snapshot)
        step, best = snapshot["step"], self._state.scoreboard.best
        tensors: dict[str, Tensor] = {}
        tree = flatten(snapshot, tensors, "")
        files = [self._model_file(snapshot)] if self._state.kept[0] == step else []
        files.append(self._last_file(snapshot))
        # A step that is still to be validated is saved again, and for a moment has no checkpoint.
        keep = self._state.task.options.keep_checkpoints + snapshot["validation_owed"]

        def write() -> None:
            try:
                self._folder.sync_rows()
                self._checkpoints.write(step, tree, tensors, best.step if best else None)
                self.saved_step = step
                for file in files:
                    save_tensors(*file)
                self._checkpoints.prune(keep)
                with suppress(OSError):
                    self._folder.draft.unlink()
            finally:
                tensors.clear()
                files.clear()

        if not in_background or sum(each.nbytes for each in tensors.values()) < _LEAST_IN_BACKGROUND:
            write()
            return False
        _replace_with_copies([tensors, *(weights for _, weights, _ in files)])
        writer = ThreadPoolExecutor(1, "zoo-saving")
        self._writing = writer.submit(write)
        writer.shutdown(wait=False)
        return True

    def _check_finite(self, snapshot: Mapping[str, Any]) -> None:
        # Buffers may hold infinities on purpose, as masks do.
        parameters = dict(self._state.task.named_parameters())
        stored = [*snapshot["live"].items(), *snapshot["ema"].items()]
        broken = [
            name for name, tensor in parameters.items() if _suspect(tensor) and not tensor.isfinite().all()
        ]
        if broken := broken or [name for name, tensor in stored if _suspect(tensor) and tensor.isnan().any()]:
            raise Diverged(f"At step {snapshot['step']} these weights are not finite: {listing(broken, 3)}.")

    def _model_file(self, snapshot: Mapping[str, Any]) -> WeightsFile:
        kind = self._state.kept[1]
        weights = self._for_file(model_part(self._state.task, snapshot[kind]))
        label = self._label(snapshot["step"], kind)
        label |= {key: snapshot[key] for key in (class_statistics.KEY, familiarity.KEY) if key in snapshot}
        if calibration := self._state.scores_at(snapshot["step"]).calibration:
            label["facts"] = {**label.get("facts", {}), "calibration": calibration}
        return self._folder.model, weights, label

    @contextmanager
    def kept_weights(self) -> Iterator[dict[str, Any]]:
        """The task has the model file's weights within. What is put in the dict goes into that file."""
        task, (step, kind), added = self._state.task, self.kept, dict[str, Any]()
        saved, live = self._checkpoints.read(step, torch.device("cpu")), copy.deepcopy(task.state_dict())
        try:
            task.load_state_dict(saved[kind], strict=False)
            yield added
            if added:
                save_tensors(*self._model_file({**saved, **added}))
        finally:
            task.load_state_dict(live)

    def _last_file(self, snapshot: Mapping[str, Any]) -> WeightsFile:
        return self._folder.last, self._for_file(snapshot["live"]), self._label(snapshot["step"], "live")

    def _label(self, step: int, kind: str) -> dict[str, Any]:
        return {**self._metadata, "step": step, "weights": kind}

    def _repair(self, saved: Mapping[str, Any]) -> bool:
        """False if the best weights so far are lost."""

        def holds(path: Path) -> tuple[Any, Any] | None:
            metadata = read_metadata(path) if is_ours(path) else None
            return (metadata.get("step"), metadata.get("weights")) if metadata else None

        self._folder.trim_rows(saved["step"], validated=not saved["validation_owed"])
        if holds(self._folder.last) != (saved["step"], "live"):
            save_tensors(*self._last_file(saved))
        step = self._state.kept[0]
        if holds(self._folder.model) == self._state.kept:
            return True
        try:
            self._checkpoints.verify(step)
        except DamagedFile as error:
            log.warning(f"The best weights, of step {step}, are lost: {error} Going on with the latest.")
            self._state.scoreboard.stop_competing()
            save_tensors(*self._model_file(saved))
            return False
        save_tensors(*self._model_file(self._checkpoints.read(step, torch.device("cpu"))))
        return True
