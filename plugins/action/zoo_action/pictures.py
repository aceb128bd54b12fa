"""What a run shows of its inputs and guesses."""

from collections.abc import Sequence

import torch
from PIL import Image
from torch import Tensor

from zoo.images import contact_sheet

_FLOW_GAIN, _LOG_MEL_GAIN = 24, 9  # grey levels for a pixel of flow, and for a unit of the logarithm


def as_colours(clips: Tensor) -> Tensor:
    """uint8 RGB for clips (..., channels). Flow shows u as red and v as green, around grey."""
    if clips.dtype == torch.uint8 or clips.shape[-1] > 3:
        return clips[..., :3].byte()
    flow = 128 + _FLOW_GAIN * clips[..., :2]
    return torch.cat([flow, torch.full_like(flow[..., :1], 128)], -1).clamp(0, 255).byte()


def as_spectrograms(sounds: Tensor) -> Tensor:
    """Clips of one frame for sounds (N, 1, steps, bands), with time to the right and pitch upwards."""
    levels = (sounds * _LOG_MEL_GAIN).clamp(0, 255).byte().transpose(2, 3).flip(2)
    return levels[..., None].expand(-1, -1, -1, -1, 3)


def film_strip(clips: Tensor, truths: Sequence[str], guesses: Sequence[str]) -> list[Image.Image]:
    """The frames of a video that plays uint8 clips (N, frames, height, width, 3) side by side."""
    moments = clips.cpu().transpose(0, 1).numpy()
    return [contact_sheet(list(map(Image.fromarray, frames)), truths, guesses) for frames in moments]
