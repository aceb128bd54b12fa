"""The work that is timed. A case runs zoo and then its peers, once each, and names what it measured."""

import json
from collections.abc import Callable

from benchmarks.speed import pictures
from benchmarks.speed.processes import Failed, program, run, zoo
from benchmarks.speed.rows import GOAL, Reading
from benchmarks.speed.run_files import SavedModel, rows, step_seconds
from benchmarks.speed.startup import startup
from benchmarks.speed.trial import Readings, Trial

RESNET18, RESNET50 = "timm/resnet18.a1_in1k", "timm/resnet50.a1_in1k"
_PATIENCE = 10  # times zoo's time to the goal, after which a peer is stopped
_BURST_SECONDS = 0.002  # lines that arrive closer together are of one batch


def finetune(trial: Trial) -> Readings:
    data = pictures.thinned(trial.data, trial.inputs / "thinned", 7) if trial.reduced else trial.data
    readings: Readings = {}

    def race(name: str, command: list[object], limit: float | None = None) -> None:
        """With a limit the program is stopped there, or as soon as it has reached the goal."""
        model = SavedModel(trial.out / name, GOAL)

        def watch(seconds: float) -> bool:
            if model.reached_at is None:
                model.look(seconds)
            return limit is not None and (model.reached_at is not None or seconds >= limit)

        seconds = run(command, watch).seconds
        model.look(seconds)
        if limit is None:
            readings[f"{name} whole"] = Reading(seconds, model.score)
        short = model.reached_at is None
        readings[f"{name} goal"] = Reading(model.reached_at or seconds, model.score if short else None, short)

    size = trial.size(160, 64)
    race("zoo", trial.zoo("finetune", "--load", RESNET18, "--data", data, image_size=size))
    ours = readings["zoo goal"]
    limit = ours.value * (1 if ours.short or trial.reduced else _PATIENCE)
    race("tuned", trial.peer("timm_training", "tuned", data, size=size))
    race("frozen", trial.peer("timm_training", "frozen", data, size=size), limit)
    race("defaults", trial.peer("timm_training", "defaults", data, size=size, workers=4), limit)
    return readings


def resnet50(trial: Trial) -> Readings:
    steps, batch, size = trial.size(8, 3), 16, trial.size(224, 64)
    data = pictures.class_folders(trial.inputs / "web", steps * batch, batch, **pictures.WEB)
    options = {"steps": steps, "batch_size": batch, "image_size": size, "log_every": 1, "sample_every": 0}
    commands = {
        "zoo": trial.zoo("train", "resnet50", "--data", data, **options),
        "lightning": trial.peer("lightning_training", "lightning", data, size=size, batch=batch),
    }
    readings: Readings = {}
    for name, command in commands.items():
        readings[f"{name} memory"] = Reading(run(command).peak_bytes / 1e9)
        readings[f"{name} rate"] = Reading(batch / step_seconds(trial.out / name, window=1))
    kernels = json.loads(run(program("peers.convolutions", size, batch)).lines[-1][1])
    readings["zoo flops"] = Reading(readings["zoo rate"].value * kernels["flops_per_image"] / 1e9)
    readings["best flops"] = Reading(kernels["best_flops"] / 1e9)
    return readings


def tiny(trial: Trial) -> Readings:
    steps, window = trial.size(240, 30), 10
    data = pictures.class_folders(trial.inputs / "thumbnails", 32 * 100, 32, **pictures.THUMBNAIL)
    options = {"steps": steps, "batch_size": 32, "val_every": 0, "sample_every": 0, "hooks": "[]"}
    run(trial.zoo("train", "timm/test_resnet", "--data", data, **options))
    run(trial.peer("bare_training", "bare", data, like=trial.out / "zoo"))
    run(trial.peer("lightning_training", "lightning", data, like=trial.out / "zoo"))
    # The fastest window: a shared machine's neighbours only ever add time, and more than the 3% at stake.
    sides = ("zoo", "bare", "lightning")
    return {name: Reading(1000 * step_seconds(trial.out / name, window, min)) for name in sides}


def photos(trial: Trial) -> Readings:
    batch, size = trial.size(16, 4), 128
    train, val = trial.size(160, 4), trial.size(32, 4)
    data = pictures.class_folders(trial.inputs / "phone", train, val, **pictures.PHONE)
    ours = run(trial.zoo("train", "resnet18", "--data", data, epochs=5, batch_size=batch, image_size=size))
    # Decoding is what holds this peer up, so it gets a loader process for each core.
    flags = {"size": size, "batch": batch, "workers": min(trial.cores, 8)}
    peer = run(trial.peer("timm_training", "imagefolder", data, **flags))
    done = [[row["step"] for row in rows(trial.out / name, "val")] for name in ("zoo", "imagefolder")]
    if done[0] != done[1]:
        raise Failed(f"zoo validated at the steps {done[0]}, and its peer at {done[1]}.")
    return {"zoo": Reading(ours.seconds), "imagefolder": Reading(peer.seconds)}


def predict(trial: Trial) -> Readings:
    count, warm_up = trial.size(128, 40), 32
    folder = pictures.class_folders(trial.inputs / "unlabelled", count, 0, **pictures.WEB)
    commands = {
        "zoo": zoo("predict", RESNET50, folder, "--json", "--device=cpu"),
        "timm": program("peers.timm_prediction", RESNET50, folder),
    }
    readings: Readings = {}
    scores = []
    for name, command in commands.items():
        lines = run(command).lines
        times, first = [seconds for seconds, _ in lines], warm_up
        while first < len(times) and times[first] - times[first - 1] < _BURST_SECONDS:
            first += 1
        if len(times) != count or first == count:
            raise Failed(f"{name} gave {len(times)} results for {count} images, or gave them all at once.")
        readings[name] = Reading((count - first) / (times[-1] - times[first - 1]))
        scores.append({record["input"]: record["score"] for record in (json.loads(x) for _, x in lines)})
    if (gap := max(abs(scores[0][file] - score) for file, score in scores[1].items())) > 1e-3:
        raise Failed(f"zoo's scores differ from timm's by up to {gap:.3g}.")
    return readings


CASES: dict[str, Callable[[Trial], Readings]] = {
    case.__name__: case for case in (finetune, resnet50, tiny, photos, predict, startup)
}
WEIGHTS = {"finetune": RESNET18, "predict": RESNET50}
