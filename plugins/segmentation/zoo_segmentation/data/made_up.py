"""A tiny data set of four-band scenes, in which the colour tells the class."""

import json
from pathlib import Path

import numpy as np
import tifffile
from PIL import Image

_REFLECTANCE = {
    "soil": (2200, 1800, 1400, 2600),
    "crop": (700, 1300, 600, 4200),
    "water": (400, 600, 900, 300),
}
_SCENES, _SIDE = 12, 48


def write(folder: Path) -> Path:
    random = np.random.default_rng(0)
    rows, columns = np.mgrid[:_SIDE, :_SIDE]
    for name in ("images", "masks"):
        (folder / name).mkdir()
    for number in range(_SCENES):
        top, left, y, x = random.integers(8, _SIDE - 8, 4)
        mask = ((rows > top) ^ (columns > left)).astype(np.uint8)
        mask[np.hypot(rows - y, columns - x) < 10] = 2
        pixels = np.array(list(_REFLECTANCE.values()))[mask] + random.integers(0, 600, (_SIDE, _SIDE, 4))
        path = folder / "images" / f"{number:02}.tif"
        tifffile.imwrite(path, pixels.astype(np.uint16), photometric="minisblack", planarconfig="contig")
        Image.fromarray(mask).save(folder / "masks" / f"{number:02}.png")
    (folder / "classes.txt").write_text("".join(f"{name}\n" for name in _REFLECTANCE))
    return folder


def write_outlines(folder: Path) -> Path:
    """Photos of a pond on soil, with LabelMe's files."""
    random = np.random.default_rng(0)
    (folder / "images").mkdir()
    for number in range(_SCENES):
        left, top = random.integers(2, _SIDE // 2, 2).tolist()
        pixels = random.integers(0, 40, (_SIDE, _SIDE, 3)) + np.array([150, 120, 90])
        pixels[top : top + 20, left : left + 20] -= np.array([120, 60, -60])
        Image.fromarray(pixels.astype(np.uint8)).save(folder / "images" / f"{number:02}.png")
        shape = {"label": "water", "shape_type": "rectangle", "points": [[left, top], [left + 20, top + 20]]}
        (folder / "images" / f"{number:02}.json").write_text(json.dumps({"shapes": [shape]}))
    return folder
