"""A program that readies the machine and describes it, as JSON: DEVICE."""

import compileall
import json
import platform
import re
import sys
from importlib import metadata, util
from pathlib import Path

import timm
import torch

from zoo_trainer.hardware.devices import Placement, usable_cores
from zoo_trainer.options import TrainerOptions


def processor() -> str:
    info = Path("/proc/cpuinfo")
    found = re.search(r"model name\s*: (.+)", info.read_text()) if info.exists() else None
    return found[1] if found else platform.processor() or platform.machine()


def main() -> None:
    if (device := sys.argv[1]) == "cuda" and not torch.cuda.is_available():
        print(json.dumps(None))
        return
    # pip compiles what it installs, but not a checkout.
    for package in ("zoo", "zoo_trainer", "zoo_classification"):
        spec = util.find_spec(package)
        assert spec and spec.origin
        compileall.compile_dir(Path(spec.origin).parent, quiet=2)
    description = {
        "processor": processor() + (f" with {torch.cuda.get_device_name()}" if device == "cuda" else ""),
        "cores": usable_cores(),
        "threads": torch.get_num_threads(),
        "workers": Placement(TrainerOptions(device=device)).workers,
        "versions": {
            "Python": platform.python_version(),
            "torch": metadata.version("torch"),
            "timm": timm.__version__,
            "transformers": metadata.version("transformers"),
            "Lightning": metadata.version("lightning"),
        },
    }
    print(json.dumps(description))


if __name__ == "__main__":
    main()
