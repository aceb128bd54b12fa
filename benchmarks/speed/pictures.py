"""Class folders of generated pictures, which take as long to decode as real ones."""

from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image, ImageChops

_CLASSES = 4

# The grain gives the file sizes of photos: about 3 MB from a phone, and ImageNet's 100 kB.
PHONE: dict[str, Any] = {"size": (4000, 3000), "grain": 12, "quality": 90}
WEB: dict[str, Any] = {"size": (500, 375), "grain": 36, "quality": 95}
THUMBNAIL: dict[str, Any] = {"size": (32, 32), "grain": 36, "quality": 90}


def class_folders(
    folder: Path, train: int, val: int, size: tuple[int, int], grain: int, quality: int
) -> Path:
    """Fill `folder` with train/ and val/ of JPEG files that all differ, unless it exists."""
    if folder.exists():
        return folder
    noise = np.random.default_rng(0).integers(0, grain, size[::-1], np.uint8)
    texture = Image.fromarray(noise).convert("RGB")

    def write(number: int) -> None:
        coarse = (max(size[1] // 20, 4), max(size[0] // 20, 4), 3)
        scene = Image.fromarray(np.random.default_rng(number).integers(20, 220, coarse, np.uint8))
        path = folder / ("train" if number < train else "val") / f"class{number % _CLASSES}" / f"{number}.jpg"
        path.parent.mkdir(parents=True, exist_ok=True)
        ImageChops.add(scene.resize(size, Image.Resampling.BILINEAR), texture).save(path, quality=quality)

    with ThreadPoolExecutor(4) as pool:
        list(pool.map(write, range(train + val)))
    return folder


def thinned(data: Path, folder: Path, stride: int) -> Path:
    """A copy of class folders with one file in every `stride`, unless it exists."""
    if not folder.exists():
        for file in sorted(data.glob("*/*/*.*"))[::stride]:
            copy = folder / file.relative_to(data)
            copy.parent.mkdir(parents=True, exist_ok=True)
            copy.write_bytes(file.read_bytes())
    return folder
