"""The figures of docs/results.md.

    python benchmarks/video_sr.py quick TRAIN_VIDEO OTHER_VIDEO OUT [MODEL...]
    python benchmarks/video_sr.py memory RUN VIDEO FRAMES OUT

`quick` trains each model's quick recipe on one video and scores it on that video's held-out frames and on
all of another. `memory` gives the peak memory of `zoo predict` for FRAMES frames and for ten times as many.
"""

import json
import os
import subprocess
import sys
from pathlib import Path

MODELS = ("frvsr", "tecogan", "zooming-slomo", "slomo", "jsi-net", "jsi-gan")
FIRST_STAGES = {"tecogan": "frvsr", "jsi-gan": "jsi-net"}


def zoo(*arguments: object) -> tuple[str, float, float]:
    """The command's output, its CPU seconds and its peak megabytes."""
    command = [sys.executable, "-m", "zoo", *map(str, arguments)]
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as process:
        assert process.stdout is not None
        output = process.stdout.read()
        _, status, usage = os.wait4(process.pid, 0)
    if status:
        sys.exit(f"Failed: {' '.join(command)}")
    return output, usage.ru_utime + usage.ru_stime, usage.ru_maxrss / 1024


def quick(train: str, other: str, out: str, *models: str) -> None:
    for model in models or MODELS:
        run = Path(out, model)
        load = ("--load", Path(out, FIRST_STAGES[model])) if model in FIRST_STAGES else ()
        _, seconds, _ = zoo("train", model, "--recipe", "quick", "--data", train, "--out", run, *load)
        print(f"{model}: trained in {seconds:.0f} CPU seconds")
        for data in (train, other):
            result = json.loads(zoo("eval", run, "--data", data, "--json")[0])
            scores = ", ".join(f"{name} {value:.4f}" for name, value in result["metrics"].items())
            print(f"  {Path(data).name} ({result['split']}): {scores}", flush=True)


def memory(run: str, video: str, frames: str, out: str) -> None:
    for count in (int(frames), 10 * int(frames)):
        output, seconds, peak = zoo(
            "predict", run, video, "--set", f"max_frames={count}", "--out", out, "--json"
        )
        print(
            f"{json.loads(output)['frames']} frames written: {peak:.0f} MB, {seconds:.0f} CPU seconds",
            flush=True,
        )


if __name__ == "__main__":
    if len(sys.argv) < 5 or sys.argv[1] not in ("quick", "memory"):
        sys.exit(__doc__)
    globals()[sys.argv[1]](*sys.argv[2:])
