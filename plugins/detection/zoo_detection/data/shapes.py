"""A made-up data set that a detector learns in a few steps."""

import random
from pathlib import Path

from PIL import Image, ImageDraw

from zoo_detection.data.annotations import Box, Page

CLASSES = ("disc", "square")
_COUNT = 24
_WIDTH, _HEIGHT = 128, 96


def draw_shapes(folder: Path) -> list[Page]:
    """Write the pictures, each with a shape in its left half, its right half or both."""
    folder.mkdir(parents=True, exist_ok=True)
    chance, pages = random.Random(0), []
    for index in range(_COUNT):
        noise = Image.frombytes("L", (8, 6), bytes(chance.randrange(110) for _ in range(48)))
        image = noise.resize((_WIDTH, _HEIGHT), Image.Resampling.BICUBIC).convert("RGB")
        pen, boxes = ImageDraw.Draw(image), []
        for half in chance.choice([[0], [1], [0, 1]]):
            side, label = chance.randint(28, 52), chance.choice(CLASSES)
            x, y = (
                half * _WIDTH // 2 + chance.randint(0, _WIDTH // 2 - side),
                chance.randint(0, _HEIGHT - side),
            )
            shape, colour = (pen.ellipse, "gold") if label == "disc" else (pen.rectangle, "deepskyblue")
            shape((x, y, x + side - 1, y + side - 1), colour)
            boxes.append(Box(label, (x, y, x + side, y + side)))
        path = folder / f"shapes-{index:02}.png"
        image.save(path)
        pages.append(Page(str(path), boxes, "", size=(_WIDTH, _HEIGHT)))
    return pages
