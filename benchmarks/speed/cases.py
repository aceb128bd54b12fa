"""The work that is timed. A case runs zoo and then its peers, once each, and names what it measured."""

import json
from collections.abc import Callable
from dataclasses import replace

from benchmarks.speed import detection, pictures, startup
from benchmarks.speed.fine_tuning import DINOV2, RESNET18, finetune, head_only
from benchmarks.speed.processes import Failed, program, run, run_on_one_core, zoo
from benchmarks.speed.rows import CLASSIFIER_ROWS, Reading
from benchmarks.speed.run_files import rows, step_seconds
from benchmarks.speed.trial import Readings, Trial

RESNET50 = "timm/resnet50.a1_in1k"
_BURST_SECONDS = 0.002  # lines that arrive closer together are of one batch


def resnet50(trial: Trial) -> Readings:
    """Eight steps at 224 px and batch 16 with AdamW, on JPEGs of ImageNet's size, a validation and a save.

    zoo also keeps an EMA; Lightning has every default. The rate is the median of the last six steps, with
    their loading, and memory is the resident peak of the largest process.
    """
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
        readings[f"{name} rate"] = Reading(batch / step_seconds(trial.out / name))
    return readings


def tiny(trial: Trial) -> Readings:
    """`timm/test_resnet` at 32 px and batch 32, with a schedule, an EMA and a log, and no validation.

    All three loops read the same files through zoo's transform, and both peers are tuned. A step's cost is
    the CPU time of a long run less that of a short one, so start-up drops out. The loops share one core,
    since between separate runs a shared machine drifts by more than the 3% at stake.
    """
    lengths = trial.size(30, 10), trial.size(430, 30)
    data = pictures.class_folders(trial.inputs / "thumbnails", 32 * 100, 32, **pictures.THUMBNAIL)
    options = {"batch_size": 32, "val_every": 0, "sample_every": 0, "hooks": "[]", "workers": 0}
    run(trial.zoo("train", "timm/test_resnet", "--data", data, steps=lengths[0], **options))
    costs = []
    for steps in lengths:
        apart = replace(trial, out=trial.out / str(steps), workers=0)
        commands = [
            apart.zoo("train", "timm/test_resnet", "--data", data, steps=steps, **options),
            apart.peer("bare_training", "bare", data, like=trial.out / "zoo", steps=steps),
            apart.peer("lightning_training", "lightning", data, like=trial.out / "zoo", steps=steps),
        ]
        costs.append([finished.cpu_seconds for finished in run_on_one_core(commands)])
    return {
        name: Reading(1000 * (long - short) / (lengths[1] - lengths[0]))
        for name, short, long in zip(("zoo", "bare", "lightning"), *costs, strict=True)
    }


def photos(trial: Trial) -> Readings:
    """ResNet-18 from random weights at 128 px, on 160 + 32 JPEGs of 4000 x 3000 px and about 3 MB.

    The whole command counts, with five validations and the filling of zoo's cache. The peer is tuned.
    """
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
    """ResNet-50 at 224 px on 128 JPEGs, timed by the output lines after the batches of the first 32."""
    count, warm_up = trial.size(128, 40), 32
    folder = pictures.class_folders(trial.inputs / "unlabelled", count, 0, **pictures.WEB)
    commands = {
        "zoo": zoo("predict", RESNET50, folder, "--json", f"--device={trial.device}"),
        "timm": program("peers.timm_prediction", RESNET50, folder, trial.device),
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


_ALL = (
    *(head_only, finetune, resnet50, tiny, photos, predict),
    *(detection.detr_finetune, detection.detr_predict, detection.fasterrcnn),
    *(startup.one_photo, startup.startup),
)
CASES: dict[str, Callable[[Trial], Readings]] = {case.__name__: case for case in _ALL}
ROWS = [*CLASSIFIER_ROWS, *detection.ROWS, *startup.ROWS]
WEIGHTS = {
    "head_only": [DINOV2],
    **{name: [RESNET18, DINOV2] for name in ("finetune", "one_photo")},
    "predict": [RESNET50],
    **detection.WEIGHTS,
}
NEEDS = {"head_only": "data", "finetune": "data", **detection.NEEDS}  # the flag that names a case's folder
