"""Images to tensors and back. torch is imported on use, so that reading images does not wait for it."""

from typing import TYPE_CHECKING

import numpy as np
from PIL import Image

if TYPE_CHECKING:
    from torch import Tensor


def to_tensor(image: Image.Image) -> "Tensor":
    """An image from `read_image` as float32 (channels, height, width) in 0..1."""
    import torch

    planes = np.atleast_3d(np.asarray(image)).transpose(2, 0, 1)
    return torch.from_numpy(np.divide(planes, 255, dtype=np.float32, order="C"))


def to_image(tensor: "Tensor") -> Image.Image:
    """(1, 3 or 4 channels, height, width) or (height, width), as uint8 or as floats clamped to 0..1."""
    pixels = tensor.detach().cpu()
    if pixels.is_floating_point():
        pixels = pixels.float().nan_to_num().clamp(0, 1).mul(255).round()
    if pixels.ndim == 3:
        pixels = pixels.permute(1, 2, 0).squeeze(2)
    return Image.fromarray(pixels.byte().contiguous().numpy())
