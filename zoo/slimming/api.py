"""`zoo slim`. What can be refused is refused here, before any work is done."""

import os
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from zoo.catalog import discovery
from zoo.config.arguments import Arguments, read_config
from zoo.config.resolving import Layers, Resolved, loading_options
from zoo.contract.options import lora_rank_of
from zoo.datasets.opening import take_data
from zoo.models.trained import Trained, find_trained
from zoo.slimming.request import Request
from zoo.training.plans import occupied
from zoo_trainer.contract.events import Tracker
from zoo_trainer.errors import ZooError, listing
from zoo_trainer.storage.run_folder import RunFolder

Place = str | os.PathLike[str]

DEFAULT_SHARE = 0.25
# In place of the run's own options. It keeps its optimizer, rate, batch size and augmentation.
_RECOVERY: dict[str, Any] = {
    "epochs": 3,
    "steps": 0,
    "min_steps": 90,
    "patience": 0,
    "schedule": "cosine",
    "period": 0,
    "warmup": "10%",
    "lr_per_epoch": False,
    "head_fit": False,
    "head_only": False,
    "freeze": [],
    "batch_schedule": {},
    "profile": False,
    "save_every": 0,
    "sample_every": 0,
    "val_every": "34%",
    "prune": 0.0,
    "teacher": "",
}
_MACHINE = ("device", "workers")
_WITHOUT_TRAINING = {
    *_MACHINE,
    "data",
    "data_source",
    "val_fraction",
    "load",
    "load_key",
    "trust_pickle",
    "prune",
}


def slim(
    target: Any,
    data: Any = None,
    *,
    prune: float | None = None,
    teacher: Place | None = None,
    int8: bool | None = None,
    out: Place | None = None,
    resume: bool = False,
    settings: Sequence[str] = (),
    trackers: Sequence[Tracker] = (),
    **options: Any,
) -> dict[str, Any]:
    """Make a trained model smaller and faster, and compare it with the original.

    `prune` is the share of channels to remove, `teacher` a run to learn from, and `int8` quantises. With none
    of them it prunes a quarter and quantises, as far as the model allows. `options` are the recovery run's.

    The result holds:

    - `before`, `after`: `name`, `output` (its file), `bytes`, `parameters`, `ms_per_sample`, `samples` and
      `metrics`.
    - `recovered`: The same for the recovery run's weights, or `null` without one.
    - `folder`, `main_metric`: Where the results are, and the score to look at.
    - `timing`: `runtime`, `device` and `batch_size`.
    - `notes`: Steps that were passed over, and why a score is missing.
    """
    datasets, options = take_data(data, options)
    early = loading_options(Arguments(settings, options))
    loading = {key: getattr(early, key) for key in ("load", "load_key", "trust_pickle")}
    original = find_trained(target, (), loading | {key: options.get(key) for key in _MACHINE})
    if original.onnx:
        raise ZooError(f"{original.onnx} is an export. Slim the run or model file that it came from.")
    model = (
        original.resolved.name if discovery.entry_of(original.resolved.record) else original.resolved.record
    )
    asked = {**options, "load": None, "prune": prune, "teacher": teacher and os.fspath(teacher)}
    resolved = Layers(model, Arguments(settings, asked)).restore(
        _recovery_values(original), original.main.name
    )
    insists = bool(resolved.options.prune or resolved.options.teacher or int8)
    if not insists and "prune" not in resolved.given:
        resolved = resolved.changed({"prune": DEFAULT_SHARE})
    if not resolved.options.data and datasets is None:
        _require_known_data(original)
    request = Request(
        original,
        model,
        _fitted(resolved, original),
        datasets,
        not insists if int8 is None else int8,
        insists,
        None if out is None else Path(out).expanduser(),
        resume,
    )
    _check(request)

    from zoo.slimming.steps import carry_out

    return carry_out(request, trackers)


def _recovery_values(original: Trained) -> dict[str, Any]:
    stored = read_config(original.run.config)[1] if original.run else {}
    # Foreign weights come with no rate of their own, and the model's default is for a random start.
    gentle = {} if original.main.model else original.resolved.record.finetune
    values = {**original.resolved.plain_values(), **gentle, **_RECOVERY}
    values |= {key: stored[key] for key in ("data", "data_source", "data_weights") if key in stored}
    values["loss_weights"] = {k: v for k, v in values["loss_weights"].items() if k != "distillation"}
    if lora_rank_of(original.resolved.options):
        values["lora_rank"] = 0
    values["load"] = [f"{part}={weights.name}" if part else weights.name for part, weights in original.loads]
    return values


def _fitted(resolved: Resolved, original: Trained) -> Resolved:
    """Stored options that hold only for as many devices or data entries as the run had."""
    options, changes = resolved.options, dict[str, Any]()
    if options.data_weights and len(options.data_weights) != len(options.data):
        changes["data_weights"] = []
    # Each of them fitted one device's memory.
    micro_batches = options.accumulate * original.main.options.get("devices", 1)
    changes["accumulate"] = max(micro_batches // options.devices, 1)
    return resolved.changed({key: value for key, value in changes.items() if key not in resolved.given})


def _require_known_data(original: Trained) -> None:
    """A run without `data` used its model's demo data, unless its data came from Python."""
    if original.run is None:
        raise ZooError("These weights are not in a run folder, which would know its data. Give --data.")
    if not original.data_source:
        raise ZooError("This run was trained on a data set from Python. Pass it again, as `data`.")


def _check(request: Request) -> None:
    out, run = request.out, request.original.run
    if not request.trains and not request.int8:
        raise ZooError("That leaves nothing to do. Give --prune SHARE, --teacher RUN or --int8.")
    given = request.resolved.given.keys() & request.resolved.record.options.__struct_fields__
    if not request.trains and (idle := sorted(given - _WITHOUT_TRAINING)):
        raise ZooError(
            f"int8 alone trains nothing, so {listing(idle)} cannot apply. Add --prune or --teacher."
        )
    if request.resume and out is None:
        raise ZooError("--resume needs --out, the folder of the slimmed run.")
    if out is None:
        return
    if out.is_file() or (not out.exists() and out.suffix.lower() in (".onnx", ".safetensors")):
        raise ZooError(f"--out {out} names a file. Give a folder.")
    if RunFolder(out).holds_run():
        is_original = run is not None and out.samefile(run.path)
        if request.trains == is_original or (request.trains and not request.resume):
            raise occupied(RunFolder(out))
