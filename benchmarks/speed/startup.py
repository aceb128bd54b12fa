"""The cases that time a short command, beside `import torch`."""

import json
import os
import statistics
import sys
from pathlib import Path

from benchmarks.speed import pictures
from benchmarks.speed.processes import Failed, run, zoo
from benchmarks.speed.rows import Reading, Row, Target, at_least
from benchmarks.speed.trial import Readings, Trial

_IMPORT_TORCH = [sys.executable, "-c", "import torch"]
_BASELINE = '`python -c "import torch"`'
PLUGINS = 200
_STARTS = {"dinov2": [], "resnet18": ["--load", "timm/resnet18.a1_in1k"]}
_EXPORT_TOLERANCE = 0.02  # of a score


def _one_photo_row(work: str, reading: str, most: float) -> Row:
    target = Target(f"at most {most:g}x", lambda ratio: ratio <= most)
    return Row("one_photo", work, _BASELINE, (reading, "torch"), "s", target, zoo_over_peer=True)


ROWS = [
    _one_photo_row("One photo through `zoo predict RUN`, the default `finetune`'s DINOv2", "dinov2", 1.3),
    _one_photo_row("The same, exported with its preprocessing", "dinov2.onnx", 0.5),
    _one_photo_row("One photo through `zoo predict RUN`, ResNet-18", "resnet18", 1.3),
    _one_photo_row("The same, exported with its preprocessing", "resnet18.onnx", 0.5),
    Row("startup", "`zoo list`", _BASELINE, ("zoo", "torch"), "s", at_least(5)),
    Row("startup", f"The same with {PLUGINS} more plugins", _BASELINE, ("crowded", "torch"), "s"),
]


def startup(trial: Trial) -> Readings:
    paths = [str(_many_plugins(trial.inputs / "site")), *filter(None, [os.environ.get("PYTHONPATH")])]
    crowded = {"PYTHONPATH": os.pathsep.join(paths), "PYTHONDONTWRITEBYTECODE": ""}
    if len(run(zoo("list", "made-up"), variables=crowded).lines) < PLUGINS:  # this also compiles them
        raise Failed("zoo list does not show the made-up plugins.")
    launches = {
        "zoo": lambda: run(zoo("list")),
        "crowded": lambda: run(zoo("list"), variables=crowded),
        "torch": lambda: run(_IMPORT_TORCH),
    }
    rounds = [{name: launch().seconds for name, launch in launches.items()} for _ in range(trial.size(3, 1))]
    return {name: Reading(statistics.median(times[name] for times in rounds)) for name in launches}


def one_photo(trial: Trial) -> Readings:
    """The whole command on one JPEG of ImageNet's size: the median of seven launches, taken in turns.

    zoo's cache is empty at each launch, and a prediction puts nothing there, so a first launch is like any
    other. One untimed launch compiles Python's files and brings the model into the page cache. The runs have
    only their heads fitted, which leaves the net and its size as they are after a whole `finetune`.
    """
    data = pictures.class_folders(trial.inputs / "few", 8, 4, **pictures.WEB)
    photo = min(data.glob("val/*/*.jpg"))
    commands: dict[str, list[object]] = {"torch": [*_IMPORT_TORCH]}
    for name in _STARTS:
        folder, export = _run_and_export(name, data, trial)
        commands[name] = zoo("predict", folder, photo, "--json", f"--device={trial.device}")
        commands[export.name] = zoo("predict", export, photo, "--json")
        ours, exported = (json.loads(run(commands[key]).lines[0][1]) for key in (name, export.name))
        if (gap := abs(ours["score"] - exported["score"])) > _EXPORT_TOLERANCE:
            raise Failed(f"The score of {export.name} differs from its run's by {gap:.3g}.")
    rounds = [{name: run(words).seconds for name, words in commands.items()} for _ in range(trial.size(7, 1))]
    return {name: Reading(statistics.median(times[name] for times in rounds)) for name in commands}


def _run_and_export(name: str, data: Path, trial: Trial) -> tuple[Path, Path]:
    folder, export = trial.inputs / name, trial.inputs / f"{name}.onnx"
    if not folder.exists():
        flags = ["--head-only", "--device=cpu", *(["--set=image_size=56"] if trial.reduced else [])]
        run(zoo("finetune", *_STARTS[name], "--data", data, *flags, "--out", folder))
    if not export.exists():
        run(zoo("export", folder, "--with-preprocessing", "--out", export))
    return folder, export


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
