"""The classifiers' measured results, through the command line. `make bench` has the default fine-tune.

    python benchmarks/classification.py --data FLOWERS [CASE...]

FLOWERS has train/ and val/ with a folder for each class. It exits with 1 if a case misses its target.

The recorded figures are for 1,000 training and 250 validation photos of TensorFlow's `flower_photos`, with no
photographer in both parts. Fine-tuning starts from `timm/NAME.a1_in1k` at 160 px, and trains every layer for
up to four epochs. Times are CPU seconds of the whole command.
"""

import argparse
import json
import os
import shutil
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from pathlib import Path


def zoo(work: Path, *arguments: object) -> dict[str, float]:
    """Run one training command, print how it went, and return its scores."""
    out, words = Path(tempfile.mkdtemp(dir=work)) / "run", [str(argument) for argument in arguments]
    print("zoo", *words, flush=True)
    started, before = time.monotonic(), sum(os.times()[2:4])
    subprocess.run([sys.executable, "-m", "zoo", *words, "--out", out], check=True, stdout=sys.stderr)
    wall, cpu = time.monotonic() - started, sum(os.times()[2:4]) - before
    summary = json.loads((out / "summary.json").read_text())
    rows = map(json.loads, (out / "metrics.jsonl").read_text().splitlines())
    curve = ", ".join(f"{row['step']}: {row['top1']:.3f}" for row in rows if row["split"] == "val")
    scores = summary["metrics"]
    print(f"  top-1 {scores['top1']:.3f}, balanced {scores['balanced_accuracy']:.3f}; by step {curve}")
    print(f"  {wall:.0f} s, {cpu:.0f} CPU seconds", flush=True)
    shutil.rmtree(out)
    return scores


def finetune(work: Path, data: Path, net: str, *flags: str) -> dict[str, float]:
    weights = f"timm/{net}.a1_in1k"
    settings = [f"--set={setting}" for setting in ("image_size=160", "freeze=", "epochs=4", "patience=1")]
    return zoo(work, "finetune", "--load", weights, "--data", data, *settings, *flags)


def thinned(work: Path, data: Path, keep: Callable[[int], slice]) -> Path:
    """A copy of the data with only the training files `keep(class index)` of each class."""
    copy = Path(tempfile.mkdtemp(dir=work))
    shutil.copytree(data / "val", copy / "val")
    for index, folder in enumerate(sorted(path for path in (data / "train").iterdir() if path.is_dir())):
        (copy / "train" / folder.name).mkdir(parents=True)
        for file in sorted(folder.iterdir())[keep(index)]:
            shutil.copy(file, copy / "train" / folder.name)
    return copy


def imbalance(work: Path, data: Path) -> bool:
    rare = thinned(work, data, lambda index: slice(None, None, 20 if index in (1, 3) else 1))
    default, unweighted = (
        finetune(work, rare, "resnet18"),
        finetune(work, rare, "resnet18", "--set", "balance=0"),
    )
    return default["balanced_accuracy"] > unweighted["balanced_accuracy"]


def tiny(work: Path, data: Path) -> bool:
    return finetune(work, thinned(work, data, lambda _: slice(None, None, 50)), "resnet18")["top1"] >= 0.6


CASES: dict[str, Callable[[Path, Path], bool]] = {
    "demo": lambda work, _: zoo(work, "train", "resnet50")["top1"] >= 0.75,
    "resnet18": lambda work, data: finetune(work, data, "resnet18")["top1"] >= 0.88,
    "resnet50": lambda work, data: finetune(work, data, "resnet50")["top1"] >= 0.90,
    "imbalance": imbalance,
    "tiny": tiny,
    "quick": lambda work, data: (
        zoo(work, "train", "resnet18", "--recipe", "quick", "--data", data)["top1"] >= 0.5
    ),
}


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("cases", nargs="*", metavar="CASE", help=f"{', '.join(CASES)}; by default all")
    parser.add_argument("--data", type=Path, help="needed by every case but demo")
    arguments = parser.parse_args()
    cases = arguments.cases or list(CASES)
    if unknown := set(cases) - CASES.keys():
        parser.error(f"unknown case {', '.join(unknown)}")
    if arguments.data is None and cases != ["demo"]:
        parser.error("these cases need --data")
    with tempfile.TemporaryDirectory() as work:
        missed = [case for case in cases if not CASES[case](Path(work), arguments.data)]
    print(f"Missed: {', '.join(missed)}" if missed else "Every target is met.")
    return int(bool(missed))


if __name__ == "__main__":
    sys.exit(main())
