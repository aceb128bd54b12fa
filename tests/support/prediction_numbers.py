"""What each plugin's stored run predicts, as numbers that rounding can move only a little.

formats/N/plugins/NAME/expected.json holds what these functions returned, so their meaning must not change.
"""

import tempfile
import wave
from pathlib import Path

import numpy as np
from PIL import Image

import zoo
from zoo.video import Video


def _patch_means(picture):
    """Of a grid of 4 x 4, for each channel."""
    height, width, channels = picture.shape
    return picture.reshape(4, height // 4, 4, width // 4, channels).mean((1, 3))


def _loudness(records):
    """The root mean square of 8 pieces of each sound's first quarter second."""
    levels = []
    for record in records:
        with wave.open(record["output"]) as file:
            samples = np.frombuffer(file.readframes(file.getframerate() // 4), "<i2") / 2**15
        levels.append(np.sqrt(np.square(samples).reshape(8, -1).mean(1)))
    return {"loudness": levels}


def _action(target, data, out):
    records = zoo.predict(target, sorted(data.glob("*/000.mkv")))
    return {"scores": [r["score"] if r["label"] == "left" else 1 - r["score"] for r in records]}


def _cyclegan(target, data, out):
    there = zoo.predict(target, data / "testA/00.png", out=out / "b")
    back = zoo.predict(target, data / "testB/00.png", out=out / "a", direction="b2a")
    return {"pixels": [_patch_means(np.asarray(Image.open(r["output"]))) for r in there + back]}


def _detection(target, data, out):
    """Each image's best box, which no suppression can remove."""
    records = zoo.predict(target, sorted(data.glob("images/*"))[:4])
    return {
        "boxes": [r["boxes"][0] for r in records],
        "classes": [["disc", "square"].index(r["labels"][0]) for r in records],
        "scores": [r["scores"][0] for r in records],
    }


def _formulanet(target, data, out):
    return {"scores": sorted(r["score"] for r in zoo.predict(target, data / "test/0001"))}


def _segmentation(target, data, out):
    records = zoo.predict(target, sorted(data.glob("images/*"))[:2], out=out)
    maps = [np.asarray(Image.open(r["output"])) for r in records]
    return {"shares": [_patch_means(np.eye(3)[classes]) for classes in maps]}


def _speech(target, data, out):
    return _loudness(zoo.predict(target, text=["aiu", "oea"], out=out))


def _transformers(target, data, out):
    return {
        "scores": [
            r["score"] if r["label"] == "red" else 1 - r["score"] for r in zoo.predict(target, data / "val")
        ]
    }


def _vocoder(target, data, out):
    return _loudness(zoo.predict(target, data / "clip00.wav", out=out))


def _video_sr(target, data, out):
    (record,) = zoo.predict(target, data / "sequences/00001/0001", out=out, crf=0)
    frames = [frame.pixels for frame in Video(record["output"]).frames()]
    return {"pixels": [_patch_means(frames[0]), _patch_means(frames[-1])]}


_READERS = {
    "action": _action,
    "cyclegan": _cyclegan,
    "detection": _detection,
    "formulanet": _formulanet,
    "segmentation": _segmentation,
    "speech": _speech,
    "speech-vocoder": _vocoder,
    "transformers": _transformers,
    "video-sr": _video_sr,
}


def prediction_numbers(name, target, data):
    """Flat lists, by the kind of number."""
    with tempfile.TemporaryDirectory() as out:
        found = _READERS[name](target, Path(data), Path(out))
    return {kind: np.ravel(values).round(6).tolist() for kind, values in found.items()}
