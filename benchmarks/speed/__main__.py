"""Time zoo against its peers, and print the table. `make bench` runs this.

Each repeat runs zoo, as its command, and then its peers, every one in a fresh process and with the repeat's
number as its seed. ZOO_CACHE is empty unless a case says otherwise; hub weights are downloaded, Python files
compiled and the data in the page cache. A ratio is the median of the repeats' own ratios. The peers are loops
that we wrote from their libraries' docs. A tuned one also has zoo's allocator settings, channels-last memory,
a fused optimizer and zoo's number of loader processes.

It needs Linux or macOS, an idle machine and 1 GB of temporary space. A miss is only shown; the exit code is 1
if a case fails to run.
"""

import argparse
import json
import os
import signal
import sys
import tempfile
import time
from collections.abc import Iterator
from dataclasses import asdict
from importlib import util
from pathlib import Path
from typing import Any

from benchmarks.speed import table
from benchmarks.speed.cases import CASES, NEEDS, WEIGHTS
from benchmarks.speed.processes import ROOT, Failed, program, run
from benchmarks.speed.trial import Trial

PAGE = ROOT / "docs" / "results.md"


def parse(argv: list[str]) -> argparse.Namespace:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.speed", description=__doc__)
    add = parser.add_argument
    add("cases", nargs="*", metavar="CASE", help=f"{', '.join(CASES)}; by default all")
    add("--data", type=Path, help="class folders in train/ and val/; by default $ZOO_TEST_DATA/flowers")
    add("--boxes", type=Path, help="detection data; by default $ZOO_TEST_DATA/bccd")
    add("--device", choices=("cpu", "cuda"), default="cpu", help="of both sides")
    add("--repeats", type=int, default=3)
    add("--out", type=Path, help="the JSON file of raw readings; by default runs/bench-TIMESTAMP.json")
    add("--show", type=Path, nargs="+", metavar="JSON", help="run nothing; a later file's case wins")
    add("--write-doc", action="store_true", help="put the table into docs/results.md")
    add("--reduced", action="store_true", help="tiny sizes, to see that the cases run")
    arguments = parser.parse_args(argv)
    if unknown := [case for case in arguments.cases if case not in CASES]:
        parser.error(f"unknown case {', '.join(unknown)}; choose from {', '.join(CASES)}")
    if arguments.repeats < 1:
        parser.error("--repeats must be 1 or more")
    if arguments.data and not _has_splits(arguments.data):
        parser.error(f"{arguments.data} needs the folders train/ and val/, each with a folder for each class")
    if arguments.boxes and not arguments.boxes.is_dir():
        parser.error(f"no such folder: {arguments.boxes}")
    if missing := [str(file) for file in arguments.show or () if not file.is_file()]:
        parser.error(f"no such file: {', '.join(missing)}")
    if arguments.out and arguments.out.exists():
        parser.error(f"{arguments.out} exists; choose another --out")
    if not arguments.show and not util.find_spec("lightning"):
        parser.error("Lightning is not installed. From the checkout, run: pip install -e '.[bench]'")
    samples = os.environ.get("ZOO_TEST_DATA")
    if not arguments.data and samples and _has_splits(Path(samples, "flowers")):
        arguments.data = Path(samples, "flowers")
    if not arguments.boxes and samples and Path(samples, "bccd").is_dir():
        arguments.boxes = Path(samples, "bccd")
    return arguments


def _has_splits(folder: Path) -> bool:
    return (folder / "train").is_dir() and (folder / "val").is_dir()


def measure(arguments: argparse.Namespace, scratch: Path) -> Iterator[dict[str, Any]]:
    """The results so far, after each repeat."""
    names = list(dict.fromkeys(arguments.cases or CASES))
    cases: dict[str, Any] = {name: {"repeats": []} for name in names}
    for name, flag in NEEDS.items():
        if name in cases and not getattr(arguments, flag):
            cases[name]["problem"] = f"skipped: give {flag.upper()}=FOLDER"
    if not (machine := json.loads(run(program("machine", arguments.device)).lines[-1][1])):
        raise Failed("PyTorch sees no CUDA device on this machine. Leave DEVICE out to measure its CPU.")
    results = {"machine": machine, "reduced": arguments.reduced, "data": str(arguments.data), "cases": cases}
    data, online = (arguments.data or scratch).resolve(), {"HF_HUB_OFFLINE": os.getenv("HF_HUB_OFFLINE", "0")}
    boxes = arguments.boxes and arguments.boxes.resolve()
    for name in (name for name in names if "problem" not in cases[name]):
        try:
            if name in WEIGHTS:
                run(program("fetching", *WEIGHTS[name]), variables=online)
            for seed in range(arguments.repeats):
                started = time.monotonic()
                with tempfile.TemporaryDirectory(dir=scratch) as out:
                    cores, workers = machine["cores"], machine["workers"]
                    trial = Trial(
                        seed,
                        Path(out),
                        scratch,
                        data,
                        cores,
                        workers,
                        arguments.reduced,
                        arguments.device,
                        boxes,
                    )
                    readings = CASES[name](trial)
                cases[name]["repeats"].append({key: asdict(reading) for key, reading in readings.items()})
                values = ", ".join(f"{key} {reading.value:.4g}" for key, reading in readings.items())
                _say(
                    f"{name} {seed + 1}/{arguments.repeats}, in {time.monotonic() - started:.0f} s: {values}"
                )
                yield results
        except Failed as error:
            _say(f"{name}: {error}")
            cases[name]["problem"] = "failed"
    yield results


def measure_into_file(arguments: argparse.Namespace) -> dict[str, Any]:
    out = arguments.out or ROOT / "runs" / f"bench-{time.strftime('%Y%m%d-%H%M%S')}.json"
    out.parent.mkdir(parents=True, exist_ok=True)
    _say(f"Raw readings go to {out}, after each repeat. `--show {out}` prints their table at any time.")
    with tempfile.TemporaryDirectory() as scratch:
        for results in measure(arguments, Path(scratch)):
            out.write_text(json.dumps(results, indent=1) + "\n")
    return results


def merged(files: list[Path]) -> dict[str, Any]:
    parts = [json.loads(file.read_text()) for file in files]
    if any(
        (part["machine"], part["reduced"]) != (parts[0]["machine"], parts[0]["reduced"]) for part in parts
    ):
        raise Failed("These files are of different machines, versions or sizes. Show them one at a time.")
    cases: dict[str, Any] = {}
    for part in parts:
        cases |= {name: case for name, case in part["cases"].items() if case["repeats"] or name not in cases}
    return parts[-1] | {"cases": cases}


def write_doc(results: dict[str, Any]) -> None:
    done = {name for name, case in results["cases"].items() if case["repeats"] and "problem" not in case}
    if results["reduced"] or done != CASES.keys():
        raise Failed(
            f"{PAGE.name} is unchanged: it takes every case at full size. --show joins several runs."
        )
    PAGE.write_text(table.with_table(PAGE.read_text(), table.markdown(results)))


def _say(text: str) -> None:
    print(text, file=sys.stderr, flush=True)


def main(argv: list[str]) -> int:
    arguments = parse(argv)
    try:
        results = merged(arguments.show) if arguments.show else measure_into_file(arguments)
        print(table.markdown(results))
        if arguments.write_doc:
            write_doc(results)
    except Failed as error:
        _say(str(error))
        return 1
    except KeyboardInterrupt:
        _say("Interrupted.")
        return 128 + signal.SIGINT
    return int(any(case.get("problem") == "failed" for case in results["cases"].values()))


if __name__ == "__main__":
    signal.signal(signal.SIGTERM, signal.default_int_handler)  # so that the timed program is ended too
    sys.exit(main(sys.argv[1:]))
