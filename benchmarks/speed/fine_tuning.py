"""Fine-tuning a classifier on the user's photos. On both sides, validation picks the weights."""

import json
import math
import os
from dataclasses import dataclass, replace
from pathlib import Path

from benchmarks.speed import pictures
from benchmarks.speed.processes import program, run, zoo
from benchmarks.speed.rows import GOAL, Reading
from benchmarks.speed.run_files import SavedModel, rows
from benchmarks.speed.trial import Readings, Trial

RESNET18, DINOV2 = "timm/resnet18.a1_in1k", "facebook/dinov2-small"
_PATIENCE = 10  # times zoo's time to the goal, after which a peer is stopped


@dataclass
class _Race:
    seconds: float
    model: SavedModel
    drafted: float | None

    def whole(self) -> Reading:
        return Reading(self.seconds, self.model.score)

    def until(self, goal: float) -> Reading:
        """A program that ended below the goal counts only for the time that it ran."""
        reached = self.model.reached(goal)
        return Reading(self.seconds, self.model.score, short=True) if reached is None else Reading(reached)


def _race(command: list[object], folder: Path, goal: float = math.inf, limit: float = math.inf) -> _Race:
    """One watcher serves both sides: it looks into the folder every 50 ms, and stops at the goal or limit."""
    model, drafts = SavedModel(folder), list[float]()

    def watch(seconds: float) -> bool:
        if not drafts and (draft := folder / "draft.safetensors").exists():
            os.link(draft, folder.with_name(draft.name))  # the run deletes it
            drafts.append(seconds)
        model.look(seconds)
        return model.reached(goal) is not None or seconds >= limit

    seconds = run(command, watch).seconds
    model.look(seconds)
    return _Race(seconds, model, drafts[0] if drafts else None)


def _photos(trial: Trial) -> Path:
    return pictures.thinned(trial.data, trial.inputs / "thinned", 7) if trial.reduced else trial.data


def finetune(trial: Trial) -> Readings:
    """`zoo finetune --data D` alone, and with ResNet-18 at 160 px, against peers/timm_training.py.

    The peers validate after each epoch and save their best weights, without optimizer state. The tuned one
    runs to its end, and its last score is the goal of the rows that say so. Its time is that of its first
    model with such a score. The other two are stopped at `GOAL`, or at ten times zoo's time. zoo does not
    score its draft, so that is done here, afterwards.
    """
    data, size = _photos(trial), trial.size(160, 64)

    def peer(name: str, goal: float = math.inf, limit: float = math.inf, **flags: object) -> _Race:
        return _race(
            trial.peer("timm_training", name, data, size=size, **flags), trial.out / name, goal, limit
        )

    ours = _race(
        trial.zoo("finetune", "--load", RESNET18, "--data", data, image_size=size), trial.out / "zoo"
    )
    tuned, to_goal = peer("tuned"), ours.until(GOAL)
    last, apart = rows(trial.out / "tuned", "val")[-1]["top1"], replace(trial, out=trial.out / "default")
    default = _race(apart.zoo("finetune", "--data", data), apart.out / "zoo", last)
    limit = to_goal.value * (1 if to_goal.short or trial.reduced else _PATIENCE)
    first = validated = replace(default.until(last), score=default.model.score)
    if default.drafted:
        scoring = zoo("eval", apart.out / "draft.safetensors", "--data", data, "--json")
        score = json.loads("".join(line for _, line in run(scoring).lines))["metrics"]["top1"]
        first = Reading(default.drafted, score) if score >= last else first
    return {
        "default last": first,
        "default validated": validated,
        "tuned last": replace(tuned.until(last), score=last),
        "zoo last": ours.until(last),
        "zoo whole": ours.whole(),
        "tuned whole": tuned.whole(),
        "zoo goal": to_goal,
        "tuned goal": tuned.until(GOAL),
        "frozen goal": peer("frozen", GOAL, limit).until(GOAL),
        "defaults goal": peer("defaults", GOAL, limit, workers=4).until(GOAL),
    }


def head_only(trial: Trial) -> Readings:
    """The whole of `zoo finetune --data D --head-only`, against peers/linear_probe.py.

    The second launch finds the features that the first has stored, as after mending a few files.
    """
    data, cache, readings = _photos(trial), {"ZOO_CACHE": str(trial.out / "cache")}, {}
    for name in ("zoo", "again"):
        apart = replace(trial, out=trial.out / name)
        seconds = run(apart.zoo("finetune", "--data", data, "--head-only"), variables=cache).seconds
        readings[name] = Reading(seconds, rows(apart.out / "zoo", "val")[-1]["top1"])
    peer = run(program("peers.linear_probe", DINOV2, data, trial.device))
    return readings | {"probe": Reading(peer.seconds, json.loads(peer.lines[-1][1])["top1"])}
