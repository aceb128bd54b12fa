"""The cases of object detection."""

import json
import shutil
from pathlib import Path
from typing import Any

import numpy as np

from benchmarks.speed.processes import Failed, program, run, zoo
from benchmarks.speed.rows import Reading, Row, at_least
from benchmarks.speed.run_files import saved_score, step_seconds
from benchmarks.speed.trial import Readings, Trial

DETR = "facebook/detr-resnet-50"
_BACKBONES = {"paper": "timm/resnet50.a1_in1k", "default": "timm/resnet18.a1_in1k"}
WEIGHTS = {"detr_predict": [DETR], "detr_finetune": [DETR], "fasterrcnn": list(_BACKBONES.values())}
NEEDS = dict.fromkeys(WEIGHTS, "boxes")

_GOAL = 0.5  # AP50
_PEERS_SECONDS = 30 * 60
_THRESHOLD = 0.1  # lower than the usual 0.5, so that any pictures give boxes to compare
_SCORE_GAP, _PIXEL_GAP = 0.02, 2

# fmt: off
ROWS = [
    Row("detr_predict", "`predict` with DETR over a folder, start-up left out", "transformers' pipeline",
        ("zoo", "pipeline"), "images/s", at_least(1.5), zoo_over_peer=True),
    Row("detr_finetune", f"Fine-tuning DETR, to AP50 {_GOAL} or the peer's best in 30 minutes",
        "transformers' Trainer", ("zoo", "trainer"), "s", at_least(3), score_name="AP50"),
    Row("fasterrcnn", "A step of `fasterrcnn`, ResNet-50 and the paper's heads", "torchvision, a plain loop",
        ("zoo paper", "torchvision paper"), "ms", at_least(1.3)),
    Row("fasterrcnn", "The same, ResNet-18 and zoo's default heads", "torchvision, a plain loop",
        ("zoo default", "torchvision default"), "ms", at_least(1.3)),
]
# fmt: on


def detr_predict(trial: Trial) -> Readings:
    """DETR at its published 800 px on the data's first 16 training images, or 128 on a GPU.

    The rate is that of the output lines after the first four. Both sides give the boxes that score 0.1 or
    more. The case fails unless each has its twin on the other side, of the same class, within 0.02 of its
    score and 2 pixels of its corners. A box within 0.02 of the threshold needs none.
    """
    count, warm_up = trial.size(16 if trial.device == "cpu" else 128, 8), 4
    scenes = json.loads(_listing(trial).read_text())["train"][:count]
    folder, sizes = trial.out / "images", {}
    folder.mkdir()
    for number, scene in enumerate(scenes):
        name = f"{number:03}{Path(scene['file']).suffix}"
        sizes[name] = scene["size"]
        shutil.copy(scene["file"], folder / name)
    side, device = trial.size(800, 96), f"--device={trial.device}"
    settings = f"--set=min_score={_THRESHOLD}", f"--set=image_size={side}"
    flags = f"--threshold={_THRESHOLD}", f"--size={side}"
    commands = {
        "zoo": zoo("predict", DETR, folder, "--json", device, *settings),
        "pipeline": program("peers.detr_prediction", DETR, folder, device, *flags),
    }
    readings: Readings = {}
    answers = []
    for name, command in commands.items():
        lines = run(command).lines
        if not len(lines) == len(sizes) > warm_up + 1:
            raise Failed(f"{name} gave {len(lines)} results for {len(sizes)} images, and six are the fewest.")
        readings[name] = Reading((len(lines) - warm_up) / (lines[-1][0] - lines[warm_up - 1][0]))
        records = (json.loads(line) for _, line in lines)
        answers.append({Path(record["input"]).name: record for record in records})
    for name, size in sizes.items():
        ours, theirs = (answer[name] for answer in answers)
        if lone := [*without_twin(ours, theirs, size), *without_twin(theirs, ours, size)]:
            raise Failed(f"zoo and the pipeline differ on {name}. Only one of them finds {lone[0]}.")
    if not trial.reduced and not any(record["boxes"] for record in answers[0].values()):
        raise Failed("DETR finds nothing in these images, so there are no boxes to compare.")
    return readings


def without_twin(record: dict[str, Any], other: dict[str, Any], size: list[int]) -> list[Any]:
    """The pipeline cuts corners down to whole pixels, and does not clip them to the image as zoo does."""

    def found(each: dict[str, Any]) -> list[Any]:
        boxes = np.reshape(each["boxes"], (-1, 4)).clip(0, size * 2)
        return list(zip(each["labels"], each["scores"], boxes, strict=True))

    return [
        (label, score, box.tolist())
        for label, score, box in found(record)
        if score > _THRESHOLD + _SCORE_GAP
        and not any(
            label == name and abs(score - chance) <= _SCORE_GAP and abs(box - corners).max() <= _PIXEL_GAP
            for name, chance, corners in found(other)
        )
    ]


def detr_finetune(trial: Trial) -> Readings:
    """From the launch until a model that has validated at the goal is on disk.

    The peer goes first, as its guide has it: 480 px, batches of 8, a checkpoint each epoch. It stops at AP50
    0.5 or after 30 minutes. The goal is 0.5 or else its best, and its time is that of the first checkpoint
    that has the goal. Then `zoo finetune facebook/detr-resnet-50 --recipe light` runs until it has the goal
    too, for 30 minutes at most. Both are scored by COCO's AP50 on all the validation images of zoo's split.
    """
    listing = _listing(trial)
    small = {"size": 64, "epochs": 1} if trial.reduced else {}
    flags = {"weights": DETR, "goal": _GOAL, "workers": trial.size(4, 0), **small}
    peer = run(trial.peer("detr_training", "trainer", listing, **flags), lambda at: at >= _PEERS_SECONDS)
    saved = [Reading(at, json.loads(line)["ap50"]) for at, line in peer.lines if line.startswith('{"step"')]
    if not saved:
        raise Failed("The Trainer ended no epoch in 30 minutes. Give it fewer images.")
    best = max(saved, key=lambda reading: reading.score or 0)
    goal = min(best.score or 0, _GOAL)

    reached: list[Reading] = []

    def watch(seconds: float) -> bool:
        if not reached and (score := saved_score(trial.out / "zoo", "ap50")) is not None and score >= goal:
            reached.append(Reading(seconds, score))
        return bool(reached) or seconds >= _PEERS_SECONDS

    # So that data of any size is validated on the peer's images: the recipe takes 300 at most.
    options = {"val_samples": 0, "least_val_samples": 0}
    options |= {"image_size": 64, "steps": 2} if trial.reduced else {}
    seconds = run(
        trial.zoo("finetune", DETR, "--recipe=light", "--data", _data(trial), **options), watch
    ).seconds
    watch(seconds)
    ours = reached[0] if reached else Reading(seconds, saved_score(trial.out / "zoo", "ap50"), short=True)
    return {"zoo": ours, "trainer": best}


def fasterrcnn(trial: Trial) -> Readings:
    """Eight steps, or 60 on a GPU, of two images at 480 px: the median after two, with their loading.

    It is timed at the sizes of the recipe `paper`, which are those of `fasterrcnn_resnet50_fpn`, and at zoo's
    defaults. The peer takes its backbone, levels, anchors, widths, proposals, samples and optimizer from
    zoo's run. Both start from the same ImageNet weights, freeze the same layers, and only mirror the images.
    At its defaults zoo also clips its gradients and keeps an EMA. On a GPU both have mixed precision.
    """
    listing, readings = _listing(trial), Readings()
    work = {"steps": trial.size(8 if trial.device == "cpu" else 60, 3), "batch_size": 2, "log_every": 1}
    plain = {"image_size": trial.size(480, 64), "tile": 0, "zoom": 1, "colour_jitter": 0}
    quiet = {"val_every": 0, "val_samples": 1, "sample_every": 0}
    for name, weights in _BACKBONES.items():
        recipe = ["--recipe=paper"] if name == "paper" else []
        start = "--load", f"backbone={weights}", "--data", _data(trial)
        run(trial.zoo("train", "fasterrcnn", *recipe, *start, **work, **plain, **quiet))
        ours = (trial.out / "zoo").rename(trial.out / f"zoo {name}")
        flags = {"like": ours, "weights": weights}
        run(trial.peer("torchvision_training", f"torchvision {name}", listing, **flags))
        for side in (f"zoo {name}", f"torchvision {name}"):
            readings[side] = Reading(1000 * step_seconds(trial.out / side))
    return readings


def _data(trial: Trial) -> Path:
    """A reduced run draws a few shapes."""
    if trial.reduced:
        return trial.inputs / "shapes"
    if not (trial.boxes and trial.boxes.exists()):
        raise Failed("This case needs images with boxes. Give BOXES=FOLDER.")
    return trial.boxes.resolve()


def _listing(trial: Trial) -> Path:
    file = trial.out / "listing.json"
    run(program("peers.boxed_images", _data(trial), file, trial.seed))
    return file
