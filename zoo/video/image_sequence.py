"""Image files as the frames of a video."""

from collections.abc import Iterable, Sequence
from functools import cached_property
from pathlib import Path

import numpy as np
from PIL import Image

from zoo.images import read_image, upright_size
from zoo_trainer.errors import SampleError


class ImageSequence:
    """Image files, in the order given, with a video's `display_size` and `read`.

    Without `size`, a frame of another size than the first is a `SampleError`.
    """

    def __init__(self, files: Sequence[str | Path]) -> None:
        self._files = files

    @cached_property
    def display_size(self) -> tuple[int, int]:
        return upright_size(self._files[0])

    def read(self, indexes: Iterable[int], *, size: tuple[int, int] | None = None) -> np.ndarray:
        """uint8 (frames, height, width, 3). Unless they are scaled to `size`, all must be of one size."""
        return np.stack([np.asarray(self._image(self._files[index], size)) for index in indexes])

    def _image(self, file: str | Path, size: tuple[int, int] | None) -> Image.Image:
        if size:
            return read_image(file, min_side=min(size)).resize(size, Image.Resampling.BICUBIC)
        if (image := read_image(file)).size != self.display_size:
            width, height = self.display_size
            raise SampleError(
                f"{file} is {image.width}x{image.height}, but the first frame of its clip is "
                f"{width}x{height}. Give each clip a folder of its own."
            )
        return image
