"""What a run says of itself: summary.json, and the message when it fails."""

from collections.abc import Mapping
from typing import Any

import torch

from zoo_trainer import storage
from zoo_trainer.errors import ZooError
from zoo_trainer.evaluation import Scores
from zoo_trainer.run_folder import RunFolder
from zoo_trainer.run_state import RunState
from zoo_trainer.step_values import Diverged


def summarise(state: RunState, status: str, metadata: Mapping[str, Any]) -> dict[str, Any]:
    result = state.scoreboard.best or state.scoreboard.latest
    scores = result.scores if result else Scores()
    return {
        "format_version": storage.FORMAT_VERSION,
        "status": status,
        "id": state.id,
        "model": metadata["model"],
        "step": state.step,
        "total_steps": state.timeline.total_steps,
        "seconds": round(state.seconds, 3),
        "stopped_early": status == "finished" and state.step < state.timeline.total_steps,
        "main_metric": state.task.main_metric,
        "metrics": scores.metrics,
        "best": dict(zip(("step", "weights"), state.kept, strict=True)),
        "samples": scores.samples,
        "protocols": scores.protocols,
        "versions": metadata["versions"],
        "bad_samples": state.bad_train.causes | state.bad_val.causes,
        "loads": state.loads,
        "details": scores.details,
    }


def explained(error: BaseException, folder: RunFolder, saved_step: int | None) -> BaseException:
    """The error with its next step, where one is known."""
    intact = "" if saved_step is None else f" The last good checkpoint, of step {saved_step:,}, is intact."
    if isinstance(error, Diverged):
        return Diverged(f"{error}{intact} Try a lower --lr, or --set clip_norm=1.")
    if isinstance(error, storage.WriteFailed):
        return storage.WriteFailed(f"{error}{intact} Mend that, then: {folder.resume_command}")
    if isinstance(error, torch.OutOfMemoryError):
        return ZooError(
            f"{str(error).split('. ')[0]}. Pass each batch in pieces with --set accumulate=2 or more, or "
            "lower --batch-size."
        )
    if isinstance(error, ValueError) and "more than 1 value per channel" in str(error):
        return ZooError(
            "BatchNorm needs at least two samples at a time on each device. Raise --batch-size, lower "
            "`accumulate`, or add --set frozen_bn=true."
        )
    return error
