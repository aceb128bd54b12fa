"""Export a small random net of each family of transformers to ONNX, which compares the file with the net."""

import sys
import tempfile
import time
from pathlib import Path

import zoo

sys.path.append(str(Path(__file__).parents[1] / "tests/support"))
from hub_folders import FAMILIES, save_family

for family in sys.argv[1:] or FAMILIES:
    with tempfile.TemporaryDirectory() as folder:
        save_family(family, folder)
        started = time.perf_counter()
        try:
            result = zoo.export(folder, Path(folder, "net.onnx"))
            first, *_ = result["inputs"].values()
            outcome = f"differs by {result['difference']:.1e}; takes {first['shape']}"
        except zoo.ZooError as error:
            outcome = f"FAILED: {error}"
        print(f"{family}: {outcome} ({time.perf_counter() - started:.0f} s)", flush=True)
