"""The smallest useful run of each plugin: its model, its made-up data and its options."""

import json
import shutil
from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from zoo.catalog import discovery
from zoo.video import Video


class Plan(NamedTuple):
    model: str
    write_data: Callable
    stop: int
    options: dict  # on top of the model's `check`
    left_out: tuple[str, ...] = ()  # of the run folder


def _sample(source, folder, *unwanted):
    """The source's own sample, without the files that match the globs."""
    folder.mkdir()
    discovery.import_target(discovery.find_data(source)).sample(folder)
    for path in [path for pattern in unwanted for path in folder.glob(pattern)]:
        shutil.rmtree(path) if path.is_dir() else path.unlink()


def _keep_lines(file, count):
    file.write_text("".join(file.read_text().splitlines(keepends=True)[:count]))


def _squares(folder):
    from zoo_action.data.made_up import write_video

    _sample("video-folders", folder, "*/00[4-9].mkv", "*/01?.mkv")
    for path in folder.glob("*/*.mkv"):  # the sound and the noisy background are most of a file
        frames = Video(path).read(range(12))
        write_video(path, frames * (frames > 100), np.zeros(16))


def _stripes(folder):
    from striped_images import write_classes

    write_classes(folder, ["red", "blue"], train=4, val=2)


def _two_domains(folder):
    _sample("unpaired-images", folder, "train?/0[6-9].png", "train?/1?.png")


def _shapes(folder):
    _sample("coco", folder, "images/shapes-[12]?.png")
    content = json.loads((folder / "annotations.json").read_text())
    content["images"] = content["images"][:10]
    content["annotations"] = [box for box in content["annotations"] if box["image_id"] <= 10]
    (folder / "annotations.json").write_text(json.dumps(content))


def _formulas(folder):
    _sample("holstep", folder, "train/000[5-9]", "train/001?", "test/000[3-9]")


def _scenes(folder):
    _sample("image-masks", folder, "*/0[5-9].*", "*/1?.*")


def _transcribed(folder):
    _sample("transcribed-speech", folder, "wavs/clip0[5-9].wav", "wavs/clip1?.wav")
    _keep_lines(folder / "metadata.csv", 5)


def _recordings(folder):
    _sample("recordings", folder, "clip0[4-9].wav")


def _septuplets(folder):
    _sample("vimeo-90k", folder, "sequences/0000[3-6]")
    (folder / "sep_trainlist.txt").write_text("00001/0001\n00002/0001\n")
    (folder / "sep_testlist.txt").write_text("00007/0001\n")


PLANS = {
    "action": Plan(
        "ir-csn-50",
        _squares,
        stop=16,
        options={
            "bottleneck_scale": 0.25,
            "freeze": ["layer4"],  # most of the weights, which then need no moments
            "ema": False,
            "image_size": 32,
            "crop_fraction": 0.8,
            "crop_style": "center",
            "batch_size": 4,
            "lr": 3e-3,
            "val_fraction": 0.25,
        },
    ),
    # At a higher rate than its own, rounding errors grow too fast.
    "cyclegan": Plan("cyclegan", _two_domains, stop=20, options={"width": 2, "batch_size": 2}),
    # The two-stage detectors sample among their best proposals, so rounding could change their losses.
    "detection": Plan(
        "retinanet",
        _shapes,
        stop=120,
        options={
            "backbone": "test_efficientnet_gn",  # timm's smallest
            "frozen_stages": 5,
            "pyramid_width": 8,
            "anchor_scales": 1,
            "anchor_ratios": [1],
            "ema": False,
            "lr": 1e-2,
            "min_score": 0.05,
            "score_floor": 0.05,
            "val_fraction": 0.2,
        },
        # For size. The first is a third copy of the weights, and a resume writes both again.
        left_out=("last.safetensors", "report.html"),
    ),
    "formulanet": Plan("formulanet", _formulas, stop=20, options={"rounds": 1}),
    "segmentation": Plan("unet", _scenes, stop=40, options={"width": 1, "batch_size": 4}),
    "speech": Plan(
        "tacotron",
        _transcribed,
        stop=30,
        # Dropout's masks depend on the maths library that torch was built with.
        options={"encoder_dropout": 0, "decoder_dropout": 0, "highways": 1, "batch_size": 2, "lr": 1e-2},
    ),
    "speech-vocoder": Plan("nsf", _recordings, stop=20, options={"batch_size": 2, "lr": 3e-3}),
    "transformers": Plan(
        "transformers-classifier",
        _stripes,
        stop=12,
        options={"batch_size": 4, "ema": False},
    ),
    # From the baseline, the output would hardly depend on the weights.
    "video-sr": Plan(
        "frvsr",
        _septuplets,
        stop=20,
        options={"start": "random", "flow_width": 1, "frames": 3, "batch_size": 2, "lr": 3e-3},
    ),
}
