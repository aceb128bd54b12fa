"""A teacher: loading it, and bridging what it does differently from its student.

Classes are matched by name, and the teacher must have all of the student's. Images are converted to its size,
`mean` and `std` where both graphs state those. Any other difference in preprocessing is refused. If it has
moved before a resume, `--set teacher=PATH` finds it, and one with other weights is refused.
"""

import logging
import zlib
from collections.abc import Callable, Sequence
from pathlib import Path

import torch
from torch import Tensor
from torch.nn import functional as F

from zoo.catalog import discovery
from zoo.catalog.unpackaged import same_model
from zoo.compression.dry_run import DryRun, first_line
from zoo.compression.errors import CannotTeach
from zoo.config.resolving import Resolved
from zoo.contract.data_source import DataSource
from zoo.contract.options import Options
from zoo.datasets.assembly import Assembly
from zoo.datasets.earlier_run import EarlierRun
from zoo.datasets.views import join
from zoo.graphs.inferred import tensors_in
from zoo.models import weight_sources
from zoo.models.trained import Trained, find_trained, with_own_task
from zoo_trainer.contract.graph import Graph
from zoo_trainer.contract.split import Split
from zoo_trainer.contract.task import Task
from zoo_trainer.errors import ZooError, listing
from zoo_trainer.hardware.devices import Placement
from zoo_trainer.optimizing.ema import model_part
from zoo_trainer.weights.heads import source_names

log = logging.getLogger("zoo")


def load_teacher(
    student: Resolved, data: Sequence[DataSource], assembly: Assembly, placement: Placement
) -> Task:
    trained = _find_teacher(student)
    if trained.onnx:
        raise CannotTeach("it is an ONNX file. Name the run that it came from")
    main = trained.main
    earlier = EarlierRun.of(main.name, main.config) if main.model else EarlierRun()
    parts = zip(data, assembly.parts, strict=True)
    if seen := sum(_trained_on(earlier, part, source.path) for source, part in parts if "val" in part):
        log.warning(
            f"The teacher was trained on {seen:,} of this run's validation samples, so the student's score "
            "may flatter it. Train both on one split."
        )
    return trained.build(placement)


def _trained_on(earlier: EarlierRun, part: dict[str, Split], path: Path) -> int:
    """Data with no split of its own is best recognised as a whole."""
    val = part["val"]
    whole = join([val, part["train"]]) if "train" in part else val
    return max(earlier.sides(split, path)[: len(val.samples)].count("train") for split in (val, whole))


def _find_teacher(student: Resolved) -> Trained:
    source = student.options.teacher
    try:
        # A model from Python has no entry point that its file's name for it would lead to.
        has_entry = discovery.entry_of(student.record)
        if not has_entry and same_model(weight_sources.fetch_weights(source).model, student.name):
            return with_own_task(find_trained(student.record, (), {"load": [source]}))
        return find_trained(source, (), {})
    except ZooError as error:
        raise ZooError(
            f"The teacher cannot be loaded. {error} If it has moved, say where with --set teacher=PATH."
        ) from error


def checksum(teacher: Task) -> str:
    value = 0
    for tensor in model_part(teacher, teacher.state_dict()).values():
        if isinstance(tensor, Tensor):
            value = zlib.crc32(tensor.cpu().contiguous().flatten().view(torch.uint8).numpy().data, value)
    return f"{value:08x}"


def class_columns(student: Task, teacher: Task) -> list[int]:
    """The teacher's index of each of the student's classes."""
    wanted = student.facts.get("classes", [])
    known = list(source_names(teacher.facts, "classes", wanted) or ())
    if missing := [name for name in wanted if name not in known]:
        raise CannotTeach(
            f"the teacher does not know the classes {listing(missing)}. Fine-tune it on this data first, "
            "with `zoo finetune`"
        )
    if bool(student.facts.get("multi_label")) != bool(teacher.facts.get("multi_label")):
        raise CannotTeach("one gives a sample one class, and the other several. Train both on the same data")
    return list(range(len(known))) if known == wanted else [known.index(name) for name in wanted]


def image_bridge(
    ours: Graph, theirs: Graph, resize: bool, device: torch.device
) -> Callable[[Tensor], Tensor] | None:
    """From the student's images to the teacher's, where both graphs state their normalisation."""
    graphs = ours, theirs
    if not all(len(g.inputs) == 1 and {"mean", "std"} <= g.preprocessing.keys() for g in graphs):
        return None
    (mine,), (other,) = ours.inputs.values(), theirs.inputs.values()
    if mine.ndim < 4:
        return None
    if mine.shape[1:-2] != other.shape[1:-2]:
        raise CannotTeach(
            f"it reads inputs of {list(mine.shape[1:])}, and the teacher of {list(other.shape[1:])}. "
            "Only their height and width may differ"
        )
    mean, std, their_mean, their_std = (
        torch.tensor(g.preprocessing[key], dtype=torch.float32, device=device).view(-1, 1, 1)
        for g in graphs
        for key in ("mean", "std")
    )
    scale, shift = std / their_std, (mean - their_mean) / their_std
    size = other.shape[-2:] if resize and other.shape != mine.shape else None
    if size:
        log.info(f"The teacher sees each image resized to its own {size[1]} x {size[0]}.")

    def convert(images: Tensor) -> Tensor:
        if size:
            flat = F.interpolate(images.flatten(0, -4), size, mode="bilinear", antialias=True)
            images = flat.unflatten(0, images.shape[:-3])
        return images * scale + shift

    return convert


def require_same_inputs(dry_run: DryRun, teacher: Task) -> None:
    """With nothing declared to convert by, both must turn the same samples into the same tensors."""
    student = dry_run.task
    for key in student.facts.keys() & teacher.facts.keys() - {"classes", "class_ids"}:
        ours, theirs = student.facts[key], teacher.facts[key]
        if isinstance(ours, list) and all(isinstance(name, str) for name in ours) and ours != theirs:
            raise CannotTeach(f"their {key} differ. Train both on the same data")
    try:
        batch = dry_run.plain_batch_of(teacher)
    except Exception as error:  # it may be a model for any other kind of data
        raise CannotTeach(f"the teacher cannot read this data ({first_line(error)})") from error
    ours, theirs = tensors_in(dry_run.plain_batch), tensors_in(batch)
    if len(ours) != len(theirs) or not all(map(torch.equal, ours, theirs)):
        shared = set(student.options.__struct_fields__) & set(teacher.options.__struct_fields__)
        own = sorted(shared - set(Options.__struct_fields__))
        differing = [key for key in own if getattr(student.options, key) != getattr(teacher.options, key)]
        hint = f" (these options differ: {listing(differing)})" if differing else ""
        raise CannotTeach(f"they prepare samples differently{hint}. Use a teacher that prepares them alike")
