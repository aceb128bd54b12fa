"""The cases that time a short command, beside `import torch`."""

import os
import statistics
import sys
from pathlib import Path

from benchmarks.speed.processes import Failed, run, zoo
from benchmarks.speed.rows import PLUGINS, Reading
from benchmarks.speed.trial import Readings, Trial


def startup(trial: Trial) -> Readings:
    paths = [str(_many_plugins(trial.inputs / "site")), *filter(None, [os.environ.get("PYTHONPATH")])]
    crowded = {"PYTHONPATH": os.pathsep.join(paths), "PYTHONDONTWRITEBYTECODE": ""}
    if len(run(zoo("list", "made-up"), variables=crowded).lines) < PLUGINS:  # this also compiles them
        raise Failed("zoo list does not show the made-up plugins.")
    launches = {
        "zoo": lambda: run(zoo("list")),
        "crowded": lambda: run(zoo("list"), variables=crowded),
        "torch": lambda: run([sys.executable, "-c", "import torch"]),
    }
    rounds = [{name: launch().seconds for name, launch in launches.items()} for _ in range(trial.size(3, 1))]
    return {name: Reading(statistics.median(times[name] for times in rounds)) for name in launches}


def _many_plugins(site: Path) -> Path:
    """Packages that look installed to a Python with `site` on its path."""
    for number in range(0 if site.exists() else PLUGINS):
        module, model = f"made_up_{number}", f"made-up-{number}"
        info = site / f"{module}-1.0.dist-info"
        info.mkdir(parents=True)
        (info / "METADATA").write_text(f"Metadata-Version: 2.1\nName: {model}\nVersion: 1.0\n")
        (info / "entry_points.txt").write_text(f"[zoo.models]\n{model} = {module}:MODEL\n")
        record = f"zoo.Model({model!r}, 'Made up', '{module}_task:Net', data='image-folders', api=1)"
        (site / f"{module}.py").write_text(f"import zoo\nMODEL = {record}\n")
    return site
