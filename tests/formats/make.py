"""Stores what this version of zoo writes, for later versions to open. Run it once for each new format."""

import json
import shutil
import sys
import tempfile
from pathlib import Path

import zoo
from zoo_trainer.storage.files import FORMAT_VERSION

HERE = Path(__file__).parent
MINIATURE = {
    "layers": [1, 1, 1, 1],
    "channels": [8, 8, 8, 8],
    "stem_type": "deep",
    "stem_width": 4,
    "avg_down": True,
}


def scores(target, images):
    return [{"label": record["label"], "score": record["score"]} for record in zoo.predict(target, images)]


def write_all(folder):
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
    try:
        zoo.train(
            "resnet18", data, out=run, timm_args=MINIATURE, trackers=[StopAt(13)], device="cpu", **options
        )
    except zoo.Interrupted:
        finished = zoo.resume(shutil.copytree(run, folder / "finished"))
    zoo.export(run, folder / "exported.onnx")
    zoo.export(run, folder / "exported.safetensors")
    slimmed = folder / "slimmed"
    zoo.slim(finished, out=slimmed, prune=0.5, int8=False, steps=2)
    shutil.copy(slimmed / "model.safetensors", folder / "pruned.safetensors")
    files = ["run", "run/last.safetensors", "exported.onnx", "exported.safetensors", "pruned.safetensors"]
    expected = {
        "predictions": {name: scores(folder / name, data / "val") for name in files},
        "metrics": zoo.evaluate(run)["metrics"],
        "resumed": scores(finished.folder / "last.safetensors", data / "val"),
    }
    (folder / "expected.json").write_text(json.dumps(expected, indent=1) + "\n")
    shutil.rmtree(finished), shutil.rmtree(slimmed)


if __name__ == "__main__":
    sys.path.append(str(HERE.parent / "support"))
    with tempfile.TemporaryDirectory() as scratch:
        write_all(Path(scratch))
        shutil.copytree(scratch, HERE / str(FORMAT_VERSION))  # refuses to replace a stored format
