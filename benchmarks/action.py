"""Reproduces the figures in docs/results.md.

python benchmarks/action.py DATA OUT [CASE...]

DATA holds asl_gestures and action_frames. A case is MODEL:SET, where SET is one of those, or `squares` or
`tones`, which are made up here. MODEL may end in +OPTION=VALUE.

`asl_gestures` has one video for each of 20 signs, and `action_frames` four folders of frames. Both are too
small to measure accuracy, so they are scored on what was trained on. In `tones` a square moves left or right
to a low or a high tone, so one sense alone can get half of the four classes right. The recorded case is
`gblend+blend=offline+width=8+image_size=32+steps=120:tones`.
"""

import sys
import time
from pathlib import Path

import zoo
from zoo.base.allocator import keep_freed_memory
from zoo_action.data.made_up import write_squares

CASES = [
    "tsm-resnet18:asl_gestures",
    "ir-csn-50:asl_gestures",
    "ir-csn-50:action_frames",
    "gblend+blend=offline+width=8+image_size=32+steps=120:tones",
]


def made_up(folder: Path) -> Path:
    for seed, (split, count) in enumerate({"train": 32, "val": 16}.items()):
        if not (folder / split).exists():
            write_squares(folder / split, count, seed, tones_are_classes=folder.name == "tones")
    return folder


def measure(case: str, data: Path, out: Path) -> None:
    """The real sets are too small to hold anything out, so they are scored on what was trained on."""
    (model, *settings), name = case.rpartition(":")[0].split("+"), case.rpartition(":")[2]
    is_made_up = name in ("squares", "tones")
    folder, started = made_up(out / name) if is_made_up else data / name, time.process_time()
    run = zoo.train(
        model, folder, recipe="quick", out=out / case.replace(":", "-"), settings=settings, val_fraction=0
    )
    seconds, split = time.process_time() - started, "val" if is_made_up else "train"
    result = zoo.evaluate(run, split=split)
    scores = ", ".join(f"{key} {value:.3f}" for key, value in result["metrics"].items() if "top1" in key)
    print(f"{case}: {scores} on {result['samples']} {split} videos; {seconds:.0f} CPU s", flush=True)


if __name__ == "__main__":
    if len(sys.argv) < 3:
        sys.exit(__doc__)
    keep_freed_memory()
    for case in sys.argv[3:] or CASES:
        measure(case, Path(sys.argv[1]), Path(sys.argv[2]))
