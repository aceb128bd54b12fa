"""Pictures of maps."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np
import torch
from PIL import Image, ImageDraw
from torch import Tensor

from zoo.images import font_for, to_image

# From dark to light, so that it reads in grey too.
_RAMP = np.array([(8, 6, 32), (84, 22, 120), (188, 55, 96), (247, 140, 40), (252, 250, 176)])
_TILE, _GAP, _CAPTION = 80, 4, 13
_OVERLAY_SIDE, _TITLE = 448, 30


def as_picture(image: Tensor, options: Any) -> Image.Image:
    """The net's input (channels, height, width) with its normalisation undone, as far as that is known."""
    pixels = image[:3] if len(image) >= 3 else image[:1]
    if pixels.min() >= 0 and pixels.max() <= 1:
        return to_image(pixels).convert("RGB")
    mean, std = (getattr(options, name, None) for name in ("mean", "std"))
    if all(isinstance(values, tuple | list) and len(values) == len(pixels) for values in (mean, std)):
        restored = pixels * torch.tensor(std).view(-1, 1, 1) + torch.tensor(mean).view(-1, 1, 1)
        if restored.min() > -0.01 and restored.max() < 1.01:
            pixels = restored.clamp(0, 1)
            return to_image(pixels).convert("RGB")
    return to_image(_stretched(pixels)).convert("RGB")


def channel_grid(maps: Tensor, channels: Sequence[int], title: str) -> Image.Image:
    """Each channel over its own range, with its number below it."""
    size = _fitted(maps.shape[2], maps.shape[1], _TILE * (2 if len(channels) <= 36 else 1))
    across, down = size[0] + _GAP, size[1] + _CAPTION + _GAP
    columns = min(math.ceil(math.sqrt(len(channels) * 1.5 * down / across)), len(channels))
    sheet = _titled(columns * across + _GAP, math.ceil(len(channels) / columns) * down, title)
    pen, font = ImageDraw.Draw(sheet), font_for("", _CAPTION - 3)
    resampling = Image.Resampling.NEAREST if size[0] >= maps.shape[2] else Image.Resampling.BOX
    for place, channel in enumerate(channels):
        left, top = _GAP + place % columns * across, _TITLE + place // columns * down
        sheet.paste(_coloured(_stretched(maps[channel]).numpy()).resize(size, resampling), (left, top))
        pen.text((left, top + size[1]), str(channel), fill="#555", font=font)
    return sheet


def overlay(picture: Image.Image, heat: Tensor, title: str) -> Image.Image:
    """The picture, and beside it the same under the heat, which is scaled to its highest value."""
    size = _fitted(*picture.size, max(_OVERLAY_SIDE, min(max(picture.size), 2 * _OVERLAY_SIDE)))
    picture = picture.resize(size, Image.Resampling.BICUBIC)
    shares = Image.fromarray((heat / heat.max()).nan_to_num().numpy()).resize(size, Image.Resampling.BICUBIC)
    heated = Image.blend(picture.convert("L").convert("RGB"), _coloured(np.asarray(shares)), 0.62)
    sheet = _titled(2 * size[0] + 3 * _GAP, size[1] + _GAP, title)
    sheet.paste(picture, (_GAP, _TITLE))
    sheet.paste(heated, (size[0] + 2 * _GAP, _TITLE))
    return sheet


def _titled(width: int, height: int, title: str) -> Image.Image:
    title = " ".join(title.encode(errors="replace").decode().split())
    font = font_for(title, 15)
    sheet = Image.new(
        "RGB", (max(width, math.ceil(font.getlength(title)) + 2 * _GAP), _TITLE + height), "white"
    )
    ImageDraw.Draw(sheet).text((_GAP, 6), title, fill="black", font=font)
    return sheet


def _fitted(width: int, height: int, side: int) -> tuple[int, int]:
    scale = side / max(width, height)
    return max(round(width * scale), 1), max(round(height * scale), 1)


def _stretched(values: Tensor) -> Tensor:
    low, high = values.aminmax()
    return ((values - low) / (high - low)).nan_to_num()


def _coloured(shares: np.ndarray) -> Image.Image:
    stops = np.linspace(0, 1, len(_RAMP))
    return Image.fromarray(
        np.stack([np.interp(shares, stops, band) for band in _RAMP.T], -1).astype(np.uint8)
    )
