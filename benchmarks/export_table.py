"""Export every installed model to every format, and rewrite export_table.tsv beside this script.

    python benchmarks/export_table.py [MODEL...]

Each model is first trained for a few steps, at the conformance kit's size. With names, the other rows stay.
Of depths that share a row, only the first is exported. A cell is the largest difference that the export's
check found, and a dot is a fixed dimension. TSM's pt2 has a fixed size at the kit's 16 pixels, since the
tracer demands a last feature map wider than one. The stored rows are from an x86 CPU with torch 2.14 and
onnxruntime 1.32.
"""

import logging
import os
import re
import sys
import tempfile
import time
import traceback
from concurrent.futures import ProcessPoolExecutor, as_completed
from multiprocessing import get_context
from pathlib import Path
from typing import Any

import zoo
from zoo.exporting.api import FORMATS
from zoo.testing import models_of
from zoo.testing.trial import Trial
from zoo_trainer.hardware.devices import usable_cores

_MOST_PROCESSES = 8
TABLE = Path(__file__).with_suffix(".tsv")
HEADER = "\t".join(["Model", "Inputs", "Outputs", "onnx", "pt2", "safetensors"])
# Nets that repeat another's blocks more often share its row.
DEEPER = {
    "resnet18": ["resnet34"],
    "resnet50": ["resnet101", "resnet152"],
    "ip-csn-50": ["ip-csn-101", "ip-csn-152"],
    "ir-csn-50": ["ir-csn-101", "ir-csn-152"],
    "r2plus1d-18": ["r2plus1d-34"],
    "r2plus1d-50": ["r2plus1d-101", "r2plus1d-152"],
    "r3d-18": ["r3d-34"],
}


def row_of(model: str, folder: Path) -> str:
    trial = Trial(model, folder)
    run = zoo.train(trial.name, trial.sample, out=folder / "run", **trial.arguments)
    results: dict[str, Any] = {}
    for format in FORMATS:
        started = time.process_time()
        try:
            results[format] = zoo.export(run, format=format)
        except zoo.ZooError as error:
            print(error, file=sys.stderr)
        print(f"{model}, {format}: {time.process_time() - started:.1f} CPU s", file=sys.stderr)
    declared = results.get("safetensors", {})

    def cell(result: dict[str, Any] | None) -> str:
        if result is None:
            return "no"
        agreement = f"{result['difference']:.0e}".replace("e-0", "e-") if result["difference"] else "exact"
        return agreement + ("" if result.get("axes") == declared.get("axes") else ", fixed size")

    shapes = [
        f"{name} ({', '.join(str(size) if isinstance(size, str) else '·' for size in each['shape'])})"
        for name, each in declared.get("inputs", {}).items()
    ]
    outputs = ", ".join(declared.get("outputs", ()))
    names = ", ".join([model, *DEEPER.get(model, ())])
    cells = [names, ", ".join(shapes), outputs, *(cell(results.get(format)) for format in FORMATS)]
    return "\t".join(cells)


def row_apart(model: str) -> str:
    logging.getLogger("zoo").setLevel(logging.WARNING)
    try:
        with tempfile.TemporaryDirectory() as folder:
            return row_of(model, Path(folder))
    except Exception:  # the other models go on, and a test misses this one's row
        traceback.print_exc()
        return ""


def write_row(row: str) -> None:
    _, *stored = TABLE.read_text("utf-8").splitlines()
    rows = {re.split("[,\t]", line)[0]: line for line in [*stored, row]}
    kept = [rows[model] for model in models_of() if model in rows]
    TABLE.write_text("\n".join([HEADER, *kept]) + "\n", "utf-8")


def main(models: list[str]) -> None:
    os.environ["OMP_NUM_THREADS"] = "1"  # tracing is Python's work, so processes share it better
    shared = {name for names in DEEPER.values() for name in names}
    models = [model for model in models or models_of() if model not in shared]
    with ProcessPoolExecutor(min(usable_cores(), _MOST_PROCESSES), get_context("spawn")) as pool:
        for job in as_completed(pool.submit(row_apart, model) for model in models):
            if row := job.result():
                print(row, flush=True)
                write_row(row)


if __name__ == "__main__":
    main(sys.argv[1:])
