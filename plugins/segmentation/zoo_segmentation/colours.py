"""The colour of each class, and pictures of an image beside its masks."""

import colorsys
import re
from collections.abc import Sequence

import numpy as np
from PIL import Image, ImageColor

from zoo import Facts

_GOLDEN_TURN = 0.381966  # hues this far apart stay distinct for any number of classes
_IGNORED_GREY = (128, 128, 128)
_GAP = 4


def class_colours(facts: Facts) -> np.ndarray:
    """uint8 (classes, 3): the masks' own colours; else black, then white for two classes or hues for more."""
    classes, own = facts["classes"], facts.get("class_colours", {})
    own = {name: name for name in classes if re.fullmatch(r"#[0-9a-f]{6}", name)} | own
    hues = (colorsys.hsv_to_rgb(number * _GOLDEN_TURN % 1, 0.75, 255) for number in range(1, len(classes)))
    made_up = [(0, 0, 0), *([(255, 255, 255)] if len(classes) == 2 else hues)]
    colours = [ImageColor.getrgb(own[n]) if n in own else c for n, c in zip(classes, made_up, strict=True)]
    return np.array(colours).astype(np.uint8)


def side_by_side(standardised: np.ndarray, masks: Sequence[np.ndarray], colours: np.ndarray) -> Image.Image:
    """The first three of the bands (bands, height, width), or the first in grey, and then each mask."""
    shown = standardised[:3] if len(standardised) >= 3 else standardised[[0, 0, 0]]
    panels = [(shown.transpose(1, 2, 0) * 50 + 118).clip(0, 255)]
    with_ignored = np.vstack([colours, _IGNORED_GREY])
    for mask in masks:
        panels += [np.full((len(mask), _GAP, 3), 200), with_ignored[mask]]
    return Image.fromarray(np.hstack(panels).astype(np.uint8))
