"""Start-up, memory and step time as the number of image files grows tenfold.

python benchmarks/many_files.py [COUNT...]

Times are CPU seconds, so that other work on the machine does not blur them.
"""

import contextlib
import io
import json
import os
import resource
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
from PIL import Image

import zoo

CLASSES, BATCH, STOP, STEPS = 100, 32, 150, 200


def write_files(folder: Path, count: int) -> None:
    """Hard links to one picture a class: as many names to index, and almost no disk."""
    for label in range(CLASSES):
        picture = io.BytesIO()
        Image.fromarray(np.random.default_rng(label).integers(0, 255, (16, 16, 3), "uint8")).save(
            picture, "PNG"
        )
        for split, number in (("train", count // CLASSES), ("val", 1)):
            home = folder / split / f"class-{label:03d}"
            home.mkdir(parents=True)
            (home / "0.png").write_bytes(picture.getvalue())
            for index in range(1, number):
                os.link(home / "0.png", home / f"{index}.png")


class Stopwatch(zoo.Tracker):
    def __init__(self, stop: int) -> None:
        self.stop = stop
        self.marks = [time.process_time()]

    def on_step(self, step: zoo.StepInfo) -> None:
        self.marks.append(time.process_time())
        if step.step == self.stop:
            raise zoo.Interrupted("Stop here.")


def measure(folder: Path, stop: int) -> None:
    """One launch, in a process of its own."""
    import timm  # noqa: F401  (imports take the same time at any size)

    opened = []
    sys.addaudithook(lambda event, what: event == "open" and "/train/" in str(what[0]) and opened.append(1))
    watch = Stopwatch(stop)
    options = {"steps": STEPS, "batch_size": BATCH, "image_size": 16, "workers": 0, "resume": True}
    with contextlib.suppress(zoo.Interrupted):
        zoo.train("timm/test_resnet", folder / "data", out=folder / "run", trackers=[watch], **options)
    steps = np.diff(watch.marks[1:])
    result = {
        "start_s": round(watch.marks[1] - watch.marks[0], 1),
        "step_ms": round(1000 * statistics.median(steps), 1),
        "peak_mb": resource.getrusage(resource.RUSAGE_SELF).ru_maxrss // 1024,
        "samples_trained": (len(steps) + 1) * BATCH,
        "training_files_opened": len(opened),
    }
    print(json.dumps(result))


def main(counts: list[int]) -> None:
    for count in counts:
        with tempfile.TemporaryDirectory() as scratch:
            write_files(Path(scratch, "data"), count)
            for launch, stop in (("start", STOP), ("resume", 0)):
                result = subprocess.check_output(
                    [sys.executable, __file__, "--measure", scratch, str(stop)], text=True
                )
                print(f"{count:>9,} files, {launch:<6} {result.strip()}", flush=True)


if __name__ == "__main__":
    if sys.argv[1:2] == ["--measure"]:
        measure(Path(sys.argv[2]), int(sys.argv[3]))
    else:
        main([int(count) for count in sys.argv[1:]] or [100_000, 1_000_000])
