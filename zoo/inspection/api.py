"""Looking inside a model: its layers, their cost, and what they see. Options are checked without torch."""

import os
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from zoo.models.trained import find_trained
from zoo_trainer.errors import ZooError


def features(
    target: Any,
    path: str | os.PathLike[str],
    *,
    layer: str | None = None,
    label: str | None = None,
    out: str | os.PathLike[str] | None = None,
    settings: Sequence[str] = (),
    **options: Any,
) -> dict[str, Any]:
    """Draw a layer's channels and a class-activation overlay for an image, or embed a folder's files.

    The files go to the folder `out`, by default features/. The result says what they are.
    """
    if not isinstance(path, str | os.PathLike):
        raise ZooError(f"features takes the path of an image or a folder, not a {type(path).__name__}.")
    place, folder = Path(path).expanduser(), Path("features" if out is None else out).expanduser()
    if not os.path.exists(place):
        raise ZooError(f"There is no file or folder {path}. Check the path.")
    if place.is_dir() and label is not None:
        raise ZooError("--label picks the class of one image's overlay. Give an image, or leave it out.")
    if os.path.exists(folder) and not folder.is_dir():
        raise ZooError(f"--out {folder} is a file. Give a folder.")
    trained = find_trained(target, settings, options)
    if trained.onnx:
        raise ZooError(f"{trained.onnx} has no layers to look into. Give the run that it was exported from.")

    from zoo.inspection.embeddings import embed_folder
    from zoo.inspection.probe import probing
    from zoo.inspection.views import draw_views

    with probing(trained) as probe:
        if place.is_dir():
            return embed_folder(probe, place, layer, folder)
        return draw_views(probe, place, layer, label, folder)
