"""The figures of docs/results.md: python benchmarks/formulanet.py DATA OUT [--seeds N].

It trains `quick` on HolStep's first 10 training files (2,246 examples), and scores the first 10 test files
(1,094, half of them useful). The recipe and the kept weights were chosen on held-out training files.
"""

import argparse
import os
import time
from pathlib import Path

import zoo
from zoo_formulanet import HolStepOptions
from zoo_formulanet.source import HolStep


def measure_cache(data: Path, cache: Path) -> None:
    for state in ("cold", "warm"):
        start, source = sum(os.times()[:4]), HolStep(data, HolStepOptions())
        count = sum(len(split.samples) for split in source.splits(source.facts()).values())
        print(f"{state} cache: {count:,} examples in {sum(os.times()[:4]) - start:.2f} CPU s")
    size = sum(path.stat().st_size for path in cache.rglob("*") if path.is_file())
    print(f"{size / count:.0f} bytes an example")


def measure_quick(data: Path, out: Path, seed: int) -> None:
    start = time.process_time()
    run = zoo.train("formulanet", data, recipe="quick", seed=seed, out=out / f"seed-{seed}")
    seconds, test = time.process_time() - start, zoo.evaluate(run, split="test")["metrics"]
    print(
        f"seed {seed}: {seconds:.0f} CPU s, val {run.metrics['top1']:.3f}, test {test['top1']:.3f}",
        flush=True,
    )


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path, help="a HolStep folder with train/ and test/")
    parser.add_argument("out", type=Path, help="a new folder")
    parser.add_argument("--seeds", type=int, default=3)
    arguments = parser.parse_args()
    arguments.out.mkdir(parents=True)
    os.environ["ZOO_CACHE"] = str(arguments.out / "cache")
    measure_cache(arguments.data, arguments.out / "cache")
    for number in range(arguments.seeds):
        measure_quick(arguments.data, arguments.out, number)
