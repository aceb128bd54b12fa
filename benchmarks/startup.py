"""How long the light commands take, with 200 more plugins and without, beside importing torch.

python benchmarks/startup.py
"""

import os
import resource
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

sys.path.insert(0, str(Path(__file__).parents[1] / "tests" / "support"))

from fake_packages import Site

PLUGINS = 200
REPEATS = 7


def cpu_seconds() -> float:
    usage = resource.getrusage(resource.RUSAGE_CHILDREN)
    return usage.ru_utime + usage.ru_stime


def measure(label: str, arguments: list[str], folder: Path, **variables: str) -> None:
    wall, cpu = [], []
    for _ in range(REPEATS + 1):  # the first run writes bytecode and is left out
        started, used = time.perf_counter(), cpu_seconds()
        command = [sys.executable, *arguments]
        subprocess.run(command, cwd=folder, env=os.environ | variables, stdout=subprocess.DEVNULL, check=True)
        wall.append(time.perf_counter() - started)
        cpu.append(cpu_seconds() - used)
    print(f"{label:<30} {statistics.median(wall[1:]):.2f} s, CPU {statistics.median(cpu[1:]):.2f} s")


def main() -> None:
    os.environ.pop("PYTHONDONTWRITEBYTECODE", None)  # an installed package has its bytecode
    with tempfile.TemporaryDirectory() as scratch:
        folder = Path(scratch)
        site = Site(folder / "site")
        for number in range(PLUGINS):
            site.add_model(f"plugin-{number}", f"model{number}", task="import torch")
        for command in ("--help", "list", "info resnet50"):
            measure(f"zoo {command}", ["-m", "zoo", *command.split()], folder)
        measure(
            f"zoo list, {PLUGINS} more plugins", ["-m", "zoo", "list"], folder, PYTHONPATH=str(site.folder)
        )
        measure("import torch", ["-c", "import torch"], folder)


if __name__ == "__main__":
    main()
