"""Spectrograms and attention as images."""

from collections.abc import Sequence

import numpy as np
from PIL import Image
from torch import Tensor

_COLOURS = np.array([(8, 6, 28), (84, 24, 120), (200, 60, 90), (250, 150, 40), (252, 250, 190)])
_GAP = 4


def heat_maps(panels: Sequence[Tensor], zoom: int = 2) -> Image.Image:
    """Panels of (time, rows) from top to bottom, with row 0 lowest. All have the first one's colour scale."""
    arrays = [panel.detach().float().nan_to_num().cpu().numpy().T[::-1] for panel in panels]
    stops = np.linspace(arrays[0].min(), arrays[0].max() + 1e-6, len(_COLOURS))
    height = sum(len(array) + _GAP for array in arrays) - _GAP
    sheet, top = Image.new("RGB", (max(array.shape[1] for array in arrays), height), "white"), 0
    for array in arrays:
        pixels = np.stack([np.interp(array, stops, channel) for channel in _COLOURS.T], -1)
        sheet.paste(Image.fromarray(pixels.astype(np.uint8)), (0, top))
        top += len(array) + _GAP
    return sheet.resize((sheet.width * zoom, sheet.height * zoom), Image.Resampling.NEAREST)
