"""Small scenes whose class follows from their values, and a model that has learned them."""

import numpy as np
import pytest
import tifffile
from PIL import Image

import zoo


def _write_scene(folder, name, size=(40, 40), bands=3, seed=0, levels=(0, 1), **tiff):
    """Squares of 8 pixels, each as bright as its class is high."""
    random = np.random.default_rng(seed)
    squares = random.integers(len(levels), size=(size[0] // 8 + 1, size[1] // 8 + 1))
    classes = squares.repeat(8, 0).repeat(8, 1)[: size[0], : size[1]]
    pixels = (1000 + 2000 * classes + random.integers(0, 500, (bands, *size))).astype(np.uint16)
    for part in ("images", "masks"):
        (folder / part).mkdir(parents=True, exist_ok=True)
    tifffile.imwrite(folder / "images" / f"{name}.tif", pixels, photometric="minisblack", **tiff)
    mask = np.array(levels, np.uint8)[classes]
    Image.fromarray(mask).save(folder / "masks" / f"{name}.png")
    return pixels, mask


@pytest.fixture(scope="session")
def write_scene():
    return _write_scene


@pytest.fixture(scope="session")
def tiny():
    """The options of a run that takes a moment."""
    return {
        "width": 2,
        "image_size": 32,
        "batch_size": 4,
        "steps": 1,
        "val_every": 0,
        "sample_every": 0,
        "ema": False,
    }


@pytest.fixture(scope="session")
def learned(tmp_path_factory, tiny):
    """(the data, the run) for one scene with a mask of 0 and 255."""
    folder = tmp_path_factory.mktemp("learned")
    _write_scene(folder / "data", "scene", (200, 200), levels=(0, 255))
    options = tiny | {"steps": 50, "width": 4, "lr": 0.02}
    return folder / "data", zoo.train("unet", folder / "data", out=folder / "run", **options)
