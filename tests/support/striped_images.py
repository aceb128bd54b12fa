"""Class folders of noisy stripes, which a tiny classifier learns in a few steps."""

import numpy as np
from PIL import Image

COLOURS = {"red": (1, 0, 0), "green": (0, 1, 0), "blue": (0, 0, 1), "yellow": (1, 1, 0), "cyan": (0, 1, 1)}


def striped(colours, generator, noise=40):
    """Each colour tints every few rows of a 32 px image."""
    pixels = generator.normal(90, noise, (32, 32, 3))
    for colour in colours:
        pixels[generator.integers(3) :: 3] += 110 * np.array(COLOURS[colour])
    return Image.fromarray(pixels.clip(0, 255).astype(np.uint8))


def write_classes(folder, classes, noise=40, seed=0, **per_split):
    """`write_classes(path, ["red", "blue"], train=8, val=4)`"""
    generator = np.random.default_rng(seed)
    for split, count in per_split.items():
        for name in classes:
            (folder / split / name).mkdir(parents=True)
            for index in range(count):
                striped([name], generator, noise).save(folder / split / name / f"{index}.png")
    return folder
