"""Stores what this version of zoo writes, for later versions to open.

Each release has a folder, named for its format's version and then counted up, since a release may add to a
format without changing it. Raise `RELEASE`, then run this. It adds what is missing, and replaces nothing.
"""

import json
import shutil
import sys
import tempfile
from functools import partial
from pathlib import Path

from plugin_runs import PLANS

import zoo
from zoo.catalog import discovery
from zoo_trainer.storage.files import FORMAT_VERSION

RELEASE = f"{FORMAT_VERSION}.1"
HERE = Path(__file__).parent
MINIATURE = {
    "layers": [1, 1, 1, 1],
    "channels": [8, 8, 8, 8],
    "stem_type": "deep",
    "stem_width": 4,
    "avg_down": True,
}

STEPS_LEFT = 4  # enough to show a lost optimizer state, and too few for rounding errors to grow


class StopWhenValidated(zoo.Tracker):
    """The newest checkpoint is then also the best, so there is only one."""

    def on_metrics(self, row):
        if row["split"] == "val":
            raise zoo.Interrupted("Stop here.")


def stop_and_finish(model, folder, tracker, **options):
    """Leaves a stopped run in `folder`, and returns a copy of it that was resumed to its end."""
    try:
        zoo.train(model, folder / "data", out=folder / "run", trackers=[tracker], device="cpu", **options)
    except zoo.Interrupted:
        return zoo.resume(shutil.copytree(folder / "run", folder / "finished"))
    raise RuntimeError(f"The run of {model} did not stop.")


def write_expected(folder, expected):
    (folder / "expected.json").write_text(json.dumps(expected, indent=1) + "\n")


def scores(target, images):
    return [
        {key: each[key] for key in ("label", "score", "unfamiliar") if key in each}
        for each in zoo.predict(target, images)
    ]


def write_classifier(folder):
    from striped_images import write_classes
    from toys import StopAt

    data, run = write_classes(folder / "data", ["red", "blue"], train=4, val=2), folder / "run"
    options = {
        "steps": 16,
        "batch_size": 4,
        "lr": 0.03,
        "val_every": 6,
        "log_every": 2,
        "sample_every": 12,
        "keep_checkpoints": 1,
    }
    finished = stop_and_finish("resnet18", folder, StopAt(13), timm_args=MINIATURE, **options)
    zoo.export(run, folder / "exported.onnx")
    zoo.export(run, folder / "exported.safetensors")
    slimmed = folder / "slimmed"
    zoo.slim(finished, out=slimmed, prune=0.5, int8=False, steps=2)
    shutil.copy(slimmed / "model.safetensors", folder / "pruned.safetensors")
    files = ["run", "run/last.safetensors", "exported.onnx", "exported.safetensors", "pruned.safetensors"]
    zoo.export(finished, folder / "whole.onnx", with_preprocessing=True)
    zoo.export(finished, folder / "hub", format="hub")
    shutil.copy(finished.folder / "model.safetensors", folder / "finished.safetensors")
    files += ["whole.onnx", "hub", "finished.safetensors"]
    expected = {
        "predictions": {name: scores(folder / name, data / "val") for name in files},
        "metrics": zoo.evaluate(run)["metrics"],
        "resumed": scores(finished.folder / "last.safetensors", data / "val"),
    }
    write_expected(folder, expected)
    shutil.rmtree(finished), shutil.rmtree(slimmed)


def write_plugin(name, folder):
    from prediction_numbers import prediction_numbers
    from toys import rows

    plan, data, run = PLANS[name], folder / "data", folder / "run"
    plan.write_data(data)
    course = {
        "steps": plan.stop + STEPS_LEFT,
        "min_steps": 0,
        "schedule": "constant",  # so that the last steps still move the weights
        "warmup": 0,
        "val_every": plan.stop,
        "log_every": 2,
        "sample_every": 0,
        "keep_checkpoints": 1,
        "pretrained": False,
    }
    options = {**discovery.find_model(plan.model).check, **course, **plan.options}
    finished = stop_and_finish(plan.model, folder, StopWhenValidated(), **options).folder
    expected = {
        "predictions": prediction_numbers(name, run, data),
        "metrics": zoo.evaluate(run)["metrics"],
        "later_rows": rows(finished)[len(rows(run)) :],
        "resumed": prediction_numbers(name, finished / "last.safetensors", data),
    }
    write_expected(folder, expected)
    shutil.rmtree(finished)
    for file in plan.left_out:
        (run / file).unlink()


def store(write, place):
    if place.exists():
        print(f"{place} is stored already, and stays as it is.")
        return
    with tempfile.TemporaryDirectory() as scratch:  # runs record their paths
        write(Path(scratch))
        shutil.copytree(scratch, place)


if __name__ == "__main__":
    sys.path.append(str(HERE.parent / "support"))
    stored = HERE / RELEASE
    store(write_classifier, stored)
    for name in PLANS:
        store(partial(write_plugin, name), stored / "plugins" / name)
