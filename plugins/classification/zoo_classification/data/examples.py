"""The data that comes with the plugin: made-up patterns for checks, and a sample of Fashion-MNIST."""

import io
from pathlib import Path

import numpy as np
from PIL import Image

_FASHION_MNIST = Path(__file__).with_name("fashion-mnist")
_TILE = 28
_TINTS = {"checks": (1.0, 0.45, 0.4), "rings": (0.4, 1.0, 0.45), "stripes": (0.45, 0.4, 1.0)}


def patterns() -> dict[str, list[tuple[bytes, str]]]:
    """PNG files and their labels by split. Tint and pattern tell the class, whatever the crop or flip."""
    random = np.random.default_rng(0)
    return {
        split: [(_pattern(label, random), label) for label in _TINTS for _ in range(count)]
        for split, count in (("train", 16), ("val", 4))
    }


def _pattern(label: str, random: np.random.Generator) -> bytes:
    y, x = (np.mgrid[:32, : random.integers(32, 41)] - random.uniform(8, 24, (2, 1, 1))) * random.uniform(
        0.5, 0.9
    )
    wave = {"checks": np.sin(x) * np.sin(y), "rings": np.sin(np.hypot(x, y)), "stripes": np.sin(y)}[label]
    pixels = (150 + 80 * wave[..., None]) * _TINTS[label] + random.normal(0, 12, (*wave.shape, 3))
    file = io.BytesIO()
    Image.fromarray(pixels.clip(0, 255).astype(np.uint8)).save(file, "PNG")
    return file.getvalue()


def write_patterns(folder: Path) -> dict[str, list[tuple[str, str]]]:
    """Write them as class folders. Return each split's relative paths and labels."""
    written: dict[str, list[tuple[str, str]]] = {}
    for split, samples in patterns().items():
        for number, (png, label) in enumerate(samples):
            name = f"{split}/{label}/{number:03}.png"
            (folder / name).parent.mkdir(parents=True, exist_ok=True)
            (folder / name).write_bytes(png)
            written.setdefault(split, []).append((name, label))
    return written


def write_fashion_mnist(folder: Path) -> Path:
    """Cut each sheet, SPLIT.CLASS.png, into a class folder."""
    for path in sorted(_FASHION_MNIST.glob("*.png")):
        target = folder.joinpath(*path.stem.split("."))
        target.mkdir(parents=True, exist_ok=True)
        with Image.open(path) as sheet:
            for number in range(sheet.height // _TILE):
                sheet.crop((0, number * _TILE, _TILE, (number + 1) * _TILE)).save(target / f"{number:03}.png")
    return folder
