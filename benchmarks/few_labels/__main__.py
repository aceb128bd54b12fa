"""Runs `zoo finetune --data D --time-limit T` for each vision task, with a plain probe beside it.

Usage: python -m benchmarks.few_labels SAMPLES [CASE...] [--only zoo|probe] [--out DIR] [--set KEY=VALUE]

SAMPLES holds the data sets that docs/results.md names. The probes need transformers and scikit-learn.

The results of the flowers and the people are those of the head fit alone. `people --draw 0` to `5` gives the
six runs of that row, each on one thread. Each is scored on the two other photos with people and on 21
without.
"""

import argparse
import json
import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from benchmarks.few_labels.cases import CASES, Case


def zoo(*words: object) -> tuple[str, float, float]:
    """The command's output, its seconds, and its peak memory in GB."""
    started = time.perf_counter()
    process = subprocess.Popen([sys.executable, "-m", "zoo", *map(str, words)], stdout=subprocess.PIPE)
    assert process.stdout
    output = process.stdout.read().decode()
    _, status, usage = os.wait4(process.pid, 0)
    if status:
        sys.exit(f"zoo {words[0]} failed.")
    return (
        output,
        time.perf_counter() - started,
        usage.ru_maxrss * (1 if sys.platform == "darwin" else 1024) / 1e9,
    )


def measure(case: Case, run: Path, settings: list[str]) -> str:
    changes = [word for setting in settings for word in ("--set", setting)]
    if case.earlier:
        zoo("finetune", "--data", case.earlier, "--out", run.with_name("earlier"), *changes)
        changes += ["--load", str(run.with_name("earlier"))]
    _, seconds, memory = zoo(
        "finetune", "--data", case.data, "--time-limit", case.limit, "--out", run, *case.flags, *changes
    )
    summary = json.loads((run / "summary.json").read_text())
    scores = json.loads(zoo("eval", run, "--json", *case.scored_on)[0]) if case.scored_on else summary
    return f"{scores['metrics'][case.score]:.3f} in {seconds:.0f} s, {memory:.1f} GB, {summary['step']} steps"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("samples", type=Path)
    parser.add_argument("cases", nargs="*", metavar="CASE", help=", ".join(CASES))
    parser.add_argument("--only", choices=["zoo", "probe"])
    parser.add_argument("--out", type=Path, help="keeps the runs here")
    parser.add_argument("--set", action="append", default=[], dest="settings")
    parser.add_argument("--draw", type=int, default=0, help="seeds the choice of the ten photos")
    arguments = parser.parse_args()
    print("| Case | Limit | Score | zoo | Plain probe |")
    with tempfile.TemporaryDirectory() as scratch:
        for name in arguments.cases or CASES:
            folder, ours, theirs = Path(arguments.out or scratch, name), "", ""
            case = CASES[name](arguments.samples.resolve(), folder / "data", arguments.draw)
            if arguments.only != "probe":
                ours = measure(case, folder / "run", arguments.settings)
            if arguments.only != "zoo":
                started = time.perf_counter()
                theirs = f"{case.probe():.3f} in {time.perf_counter() - started:.0f} s"
            print(f"| {name} | {case.limit} | {case.score} | {ours} | {theirs} |", flush=True)


main()
