"""A batch's images with their true and predicted classes, for a person to look at."""

import math
from collections.abc import Sequence

from PIL import Image, ImageDraw

from zoo.images.fonts import font_for

_TILE, _LINE, _COLUMNS = 128, 14, 6
_RIGHT, _WRONG = "#1a7f37", "#cf222e"


def contact_sheet(
    images: Sequence[Image.Image], truths: Sequence[str], guesses: Sequence[str]
) -> Image.Image:
    """Under each image stands the prediction; a wrong one is red, with the true class below it."""
    columns, height = min(len(images), _COLUMNS), _TILE + 2 * _LINE + 4
    sheet = Image.new("RGB", (columns * _TILE, math.ceil(len(images) / columns) * height), "white")
    font = font_for("".join([*truths, *guesses]), _LINE - 3)
    for index, (image, truth, guess) in enumerate(zip(images, truths, guesses, strict=True)):
        tile = Image.new("RGB", (_TILE - 4, height), "white")
        tile.paste(image.resize((tile.width, tile.width)))
        draw = ImageDraw.Draw(tile)
        draw.text((0, _TILE - 2), guess, fill=_RIGHT if guess == truth else _WRONG, font=font)
        if guess != truth:
            draw.text((0, _TILE - 2 + _LINE), f"is: {truth}", fill="black", font=font)
        sheet.paste(tile, (index % columns * _TILE + 2, index // columns * height))
    return sheet
