"""`zoo export`. What can be refused is refused here, before anything imports torch."""

import os
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from zoo.models.trained import Trained, find_trained
from zoo_trainer.errors import ZooError, suggest
from zoo_trainer.storage.files import is_ours, read_metadata

FORMATS = ("onnx", "pt2", "safetensors")  # of single files
HUB = "hub"


def export(
    target: Any,
    out: str | os.PathLike[str] | None = None,
    *,
    format: str | None = None,
    with_preprocessing: bool = False,
    settings: Sequence[str] = (),
    **options: Any,
) -> dict[str, Any]:
    """Write a trained model to `out`, once the written file has been run and agrees with the model.

    The result has `output`, `format`, `model` and `bytes`; the graph's `inputs`, `outputs`, `axes` and
    `usage`; and from the check, `checked` (its shapes) and `difference`. With preprocessing it adds `photos`,
    `measure` and `differences`, and a hub folder has `files` and `library`. Only an earlier export is
    overwritten.
    """
    path = None if out is None else Path(out).expanduser()
    format = _format_of(path, format)
    if with_preprocessing and format != "onnx":
        raise ZooError(
            f"--with-preprocessing writes ONNX, not {format}. End --out in .onnx, or leave the flag out."
        )
    trained = find_trained(target, settings, options)
    if trained.onnx:
        raise ZooError(f"{trained.onnx} is an export itself. Export the run or model file that it came from.")
    path = path or _default_path(trained, format)
    if format == HUB:
        from zoo.exporting.hub_folder import write_hub_folder

        return write_hub_folder(trained, path)
    _refuse_overwriting(path, trained)

    from zoo.exporting.writing import write_checked

    return write_checked(trained, format, path, with_preprocessing)


def _format_of(path: Path | None, format: str | None) -> str:
    if format not in (None, *FORMATS, HUB):
        raise ZooError(f"There is no format '{format}'.{suggest(str(format), [*FORMATS, HUB])}")
    if format == HUB and path and (path.is_file() or path.suffix.lower()[1:] in FORMATS):
        raise ZooError(f"The format hub is a folder, and {path} names a file. Choose another --out.")
    if path is None or format == HUB:
        return format or FORMATS[0]
    if path.is_dir():
        raise ZooError(
            f"{path} is a folder. Name the file, such as {path / f'model.{format or FORMATS[0]}'}."
        )
    implied = path.suffix.lower().removeprefix(".")
    if implied not in FORMATS and not (format and implied):
        raise ZooError(f"{path} does not show its format. End it in .onnx, .pt2 or .safetensors.")
    if implied in FORMATS and format not in (None, implied):
        raise ZooError(f"--format says {format}, but {path} ends in .{implied}. Make them agree.")
    return format or implied


def _default_path(trained: Trained, format: str) -> Path:
    if trained.run is None:
        example = "DIR" if format == HUB else f"model.{format}"
        raise ZooError(f"These weights are not in a run folder. Say where to write, as --out {example}.")
    return trained.run.path / (HUB if format == HUB else f"export.{format}")


def _refuse_overwriting(path: Path, trained: Trained) -> None:
    """Only an earlier export gives way."""
    if not path.is_file() or not path.stat().st_size or path.suffix.lower() in (".onnx", ".pt2"):
        return
    sources = [Path(weights.name).expanduser() for _, weights in trained.loads]
    is_export = is_ours(path) and "graph" in read_metadata(path)
    if not is_export or any(source.is_file() and path.samefile(source) for source in sources):
        raise ZooError(
            f"{path} is no earlier export to replace, and would be overwritten. Choose another --out."
        )
