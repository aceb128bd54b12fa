"""A program that readies the machine and describes it, as JSON."""

import compileall
import json
import platform
import re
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
    # pip compiles what it installs, but not a checkout.
    for package in ("zoo", "zoo_trainer", "zoo_classification"):
        spec = util.find_spec(package)
        assert spec and spec.origin
        compileall.compile_dir(Path(spec.origin).parent, quiet=2)
    description = {
        "processor": processor(),
        "cores": usable_cores(),
        "threads": torch.get_num_threads(),
        "workers": Placement(TrainerOptions(device="cpu")).workers,
        "versions": {
            "Python": platform.python_version(),
            "torch": metadata.version("torch"),
            "timm": timm.__version__,
            "Lightning": metadata.version("lightning"),
        },
    }
    print(json.dumps(description))


if __name__ == "__main__":
    main()
