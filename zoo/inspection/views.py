"""The two pictures of one image: a layer's channels, and the overlay."""

import io
import logging
from pathlib import Path
from typing import Any

from PIL import Image
from torch import Tensor

from zoo.inspection import drawing
from zoo.inspection.activation import class_activation
from zoo.inspection.layers import first_tensor, hooked
from zoo.inspection.probe import Probe, Survey
from zoo_trainer.errors import ZooError
from zoo_trainer.storage.files import write_bytes, write_errors

log = logging.getLogger("zoo")

_MOST_CHANNELS = 256
_FEWEST_CHANNELS = 5  # fewer are mostly an image again, or scores
_LEGIBLE_SIDE = 20  # cells


def draw_views(probe: Probe, file: Path, layer: str | None, label: str | None, out: Path) -> dict[str, Any]:
    layer = None if layer is None else probe.find(layer)
    survey = probe.survey(file)
    if survey.image is None or not survey.grids:
        raise ZooError(
            f"No layer of {probe.model} gives a map of an image, so there is nothing to draw. "
            "Give a folder to get its embeddings."
        )
    if layer:
        _require_map(probe, survey, layer)
    shown = layer or _legible_layer(survey)
    found = class_activation(probe, survey, layer, label)
    if found is None and label is not None:
        raise ZooError(
            f"No class score of {probe.model} depends on the places in {layer or 'its maps'}. "
            f"Leave out {'--layer or ' if layer else ''}--label."
        )
    heated = found.layer if found else layer or deepest_layer(survey)
    maps = _maps(probe, survey, file, {shown, heated})
    if found:
        heat, meaning = found.heat, f"{found.label} ({found.score:.1%}): class activation at {heated}"
        if heat.max() <= 0:
            log.warning(f"No place in {heated} speaks for {found.label}. Light marks the least against it.")
            heat = heat - heat.min()
    else:
        heat, meaning = maps[heated].norm(dim=0), f"Strength of all channels at {heated}"
        heat = heat - heat.min()

    count, height, width = maps[shown].shape
    liveliest = maps[shown].flatten(1).std(1).topk(min(count, _MOST_CHANNELS)).indices.sort().values.tolist()
    share = (
        f"{count:,} channels"
        if count == len(liveliest)
        else f"the {len(liveliest)} of {count:,} channels that vary most"
    )
    grid = drawing.channel_grid(maps[shown], liveliest, f"{shown}: {share}, {height} x {width}")
    overlay = drawing.overlay(drawing.as_picture(survey.image[0], probe.task.options), heat.relu(), meaning)
    return {
        "input": str(file),
        "channels": {
            "output": _save(grid, out / f"{file.stem}-channels.png"),
            "layer": shown,
            "shape": [count, height, width],
            "shown": len(liveliest),
        },
        "activation": {
            "output": _save(overlay, out / f"{file.stem}-activation.png"),
            "layer": heated,
            "label": found.label if found else None,
            "score": found.score if found else None,
        },
    }


def deepest_layer(survey: Survey) -> str:
    """The last of the maps with the most channels, among those that are not a block's inner workings."""
    names = _features(survey)
    outer = [name for name in names if name.count(".") <= min(n.count(".") for n in names) + 1]
    return max(reversed(outer), key=lambda name: survey.grids[name].channels)


def _legible_layer(survey: Survey) -> str:
    """The last outermost layer whose map is still fine enough to recognise the image in."""
    sides = {name: min(survey.grids[name].height, survey.grids[name].width) for name in _features(survey)}
    fine = [name for name, side in sides.items() if side >= min(_LEGIBLE_SIDE, max(sides.values()))]
    return min(reversed(fine), key=lambda name: name.count("."))


def _features(survey: Survey) -> list[str]:
    wide = [name for name, grid in survey.grids.items() if grid.channels >= _FEWEST_CHANNELS]
    return [name for name in wide if name in survey.single] or wide or list(survey.grids)


def _require_map(probe: Probe, survey: Survey, layer: str) -> None:
    probe.require_output(survey, layer)
    if layer not in survey.grids:
        shape = " x ".join(map(str, survey.shapes[layer]))
        raise ZooError(
            f"The layer {layer} gives {shape} values, which are no map of the image. "
            f"Try {_legible_layer(survey)}; or give a folder, to get this layer's embeddings."
        )


def _maps(probe: Probe, survey: Survey, file: Path, names: set[str]) -> dict[str, Tensor]:
    maps: dict[str, Tensor] = {}

    def keep(name: str, output: Any) -> None:
        if name not in maps and (tensor := first_tensor(output)) is not None:
            maps[name] = survey.grids[name].as_map(tensor).nan_to_num()  # a copy, safe from in-place layers

    with hooked({name: probe.layers[name] for name in names}, after=keep):
        probe.run([file])
    return maps


def _save(picture: Image.Image, path: Path) -> str:
    content = io.BytesIO()
    picture.save(content, "PNG")
    with write_errors(path):
        path.parent.mkdir(parents=True, exist_ok=True)
    write_bytes(path, content.getvalue())
    return str(path)
