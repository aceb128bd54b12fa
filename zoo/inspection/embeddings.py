"""One vector for each file of a folder.

The file's tensor `embeddings` has a float32 row for each file. By default a row is the input of the
classifier's head; for other models, their widest map. With `--layer` it is that layer's output. Rows are
means over positions, tokens, tiles and frames, and are not normalised.

Its metadata has `names`, a JSON list of the rows' paths within the folder, and `made_by`, `layer` and `side`.
All rows are held in memory, and the names must fit in 99 MB.
"""

import json
import logging
import os
import time
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

import torch
from torch import Tensor, nn

from zoo.contract.inputs import files_in
from zoo.inspection.layers import first_tensor, hooked
from zoo.inspection.probe import Probe, Survey
from zoo.inspection.views import deepest_layer
from zoo_trainer.contract.task import heads_of
from zoo_trainer.errors import SampleError, ZooError
from zoo_trainer.layers import BATCH_NORMS, CONVOLUTIONS, INSTANCE_NORMS
from zoo_trainer.storage.files import is_ours, read_metadata, save_tensors, write_errors

log = logging.getLogger("zoo")

_MOST_HEADER_BYTES = 99_000_000  # safetensors refuses a header of 100 MB
_PROGRESS_SECONDS = 10
_CHANNELS_FIRST = (*CONVOLUTIONS, *BATCH_NORMS, *INSTANCE_NORMS, nn.GroupNorm)


def embed_folder(probe: Probe, folder: Path, layer: str | None, out: Path) -> dict[str, Any]:
    layer = None if layer is None else probe.find(layer)
    if not probe.source.suffixes:
        raise ZooError(f"{probe.model} does not read files from a folder, so there is nothing to embed.")
    files = _without_own_pictures(files_in(folder, probe.source.suffixes), out)
    names = {file: file.relative_to(folder).as_posix() for file in files}
    if len(json.dumps(json.dumps(list(names.values())))) > _MOST_HEADER_BYTES:
        raise ZooError(
            f"The names of {len(files):,} files do not fit one safetensors file. Embed subfolders."
        )
    embedder = _Embedder(probe, _first_survey(probe, files), layer)
    path = out / f"{Path(os.path.abspath(folder)).name}-embeddings.safetensors"
    origin = {"made_by": probe.model, "layer": embedder.layer, "side": embedder.side}
    _refuse_to_replace(path, origin, set(names.values()))
    with write_errors(out):
        out.mkdir(parents=True, exist_ok=True)

    rows: dict[Path, Tensor] = {}
    size, told = probe.task.options.inference_batch_size, time.monotonic()
    for start in range(0, len(files), size):
        rows.update(embedder.embed(files[start : start + size]))
        if time.monotonic() - told > _PROGRESS_SECONDS:
            log.info(f"Embedded {len(rows):,} of {len(files):,} files.")
            told = time.monotonic()
    if len({row.shape for row in rows.values()}) > 1:
        raise ZooError(f"The width of {embedder.layer} depends on the input. Choose another --layer.")
    embeddings = torch.stack(list(rows.values()))
    save_tensors(path, {"embeddings": embeddings}, {"names": [names[file] for file in rows]} | origin)
    written = {"output": str(path), "layer": embedder.layer, "side": embedder.side}
    return {
        "input": str(folder),
        "embeddings": written | {"shape": list(embeddings.shape)},
        "bad_samples": embedder.unreadable,
    }


def _refuse_to_replace(path: Path, origin: dict[str, str], names: set[str]) -> None:
    """Folders share names such as `train`, and a file may have taken hours."""
    if not path.exists():
        return
    earlier = read_metadata(path) if is_ours(path) else {}
    same_origin = all(str(earlier.get(key)) == value for key, value in origin.items())
    if not (same_origin and names.issuperset(earlier.get("names", ()))):
        raise ZooError(
            f"{path} is of other files, or another model or layer. Remove it, or give another --out."
        )


def _without_own_pictures(files: list[Path], out: Path) -> list[Path]:
    """The output folder may lie in the one that is embedded."""
    endings = ("-channels.png", "-activation.png")
    own = {file for file in files if file.name.endswith(endings) and file.parent.resolve() == out.resolve()}
    if 0 < len(own) < len(files):
        log.info(f"{out}: ignoring {len(own):,} pictures that `zoo features` drew.")
        return [file for file in files if file not in own]
    return files


def _first_survey(probe: Probe, files: Sequence[Path]) -> Survey:
    causes = []
    for file in files:
        try:
            return probe.survey(file)
        except SampleError as error:
            causes.append(str(error))
    raise ZooError(f"None of the {len(files):,} files can be read. {causes[0]}")


class _Embedder:
    def __init__(self, probe: Probe, survey: Survey, layer: str | None) -> None:
        head = None if layer else _head(probe, survey)
        if not (layer or head or survey.grids):
            raise ZooError(f"Name the layer of {probe.model} to embed with --layer. `zoo info` lists them.")
        self._probe, self._takes_input = probe, head is not None
        self.layer = layer or head or deepest_layer(survey)
        probe.require_output(survey, self.layer)
        self.side = "input" if head else "output"
        grid, module = survey.grids.get(self.layer), probe.layers[self.layer]
        # Where there is no map to tell, only convolutions and their norms put the channels first.
        *_, last = [module, *(part for part in module.modules() if list(part.parameters(recurse=False)))]
        convolved = isinstance(last, _CHANNELS_FIRST) or len(survey.shapes[self.layer]) > 3
        self._channels_first = (
            not grid.channels_last if grid else convolved and not isinstance(module, nn.Linear)
        )
        self._in_batches = self.layer in survey.single and survey.shapes[self.layer][:1] == (1,)
        self.unreadable: dict[str, str] = {}

    def embed(self, files: Sequence[Path]) -> Iterator[tuple[Path, Tensor]]:
        if self._in_batches and len(files) > 1:
            calls, readable = self._pass(files)
            if [len(rows) for rows in calls] == [len(readable)] or not readable:
                yield from zip(readable, calls[0] if readable else (), strict=True)
                return
            self._in_batches = False  # the task parts its batches, in an order that only it knows
        for file in files:
            calls, readable = self._pass([file])
            if readable and calls:
                yield file, torch.cat(calls).mean(0)  # over a file's tiles or frames
            elif readable:
                self.unreadable[str(file)] = f"{file} never reaches the layer {self.layer}."

    def _pass(self, files: Sequence[Path]) -> tuple[list[Tensor], list[Path]]:
        """The (rows, channels) of each call of the layer, and the files that could be read."""
        calls: list[Tensor] = []

        def keep(name: str, value: Any) -> None:
            if (tensor := first_tensor(value)) is not None and tensor.numel():
                rows = torch.atleast_2d(tensor).float()
                rows = rows if self._channels_first else rows.movedim(-1, 1)
                calls.append(rows.reshape(*rows.shape[:2], -1).mean(2).cpu())

        layers = {self.layer: self._probe.layers[self.layer]}
        with hooked(layers, before=keep) if self._takes_input else hooked(layers, after=keep):
            errors = self._probe.run(files)[1]
        self.unreadable |= errors
        return calls, [file for file in files if str(file) not in errors]


def _head(probe: Probe, survey: Survey) -> str | None:
    """The layer that turns a whole input into class scores, not one that judges regions or pixels."""
    declared = [probe.task.get_submodule(name) for name in heads_of(probe.task)]
    linear = [name for name in survey.shapes if isinstance(probe.layers[name], nn.Linear)]
    heads = [name for name in survey.shapes if any(probe.layers[name] is head for head in declared)]
    for name in heads if declared else linear[-1:]:
        whole = survey.shapes[name][:1] == (1,) and name in survey.single and name not in survey.grids
        if whole and not isinstance(probe.layers[name], nn.Embedding):
            return name
    return None
