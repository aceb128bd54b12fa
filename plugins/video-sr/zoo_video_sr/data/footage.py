"""Videos and folders of frames, behind one interface."""

import re
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Sequence
from itertools import groupby
from pathlib import Path

import numpy as np

from zoo import SampleError, images
from zoo.files import natural_key
from zoo.video import Format, Frame, ImageSequence, Video

OnDamage = Callable[[int], object]


class Footage:
    """A `FrameArray` that can also be streamed. It holds no open file."""

    path: Path
    files: Sequence[Path]
    format: Format = "rgb"
    video: Video | None = None

    @property
    def shape(self) -> tuple[int, ...]:
        raise NotImplementedError

    def __getitem__(self, key: tuple[slice, slice, slice]) -> np.ndarray:
        raise NotImplementedError

    def frames(self, count: int, fps: float, on_damage: OnDamage) -> Iterator[Frame]:
        """The first `count` frames. `fps` times those that have no clock of their own."""
        for index in range(count):
            try:
                pixels = self[index : index + 1, :, :][0]
            except SampleError:
                on_damage(index)
            else:
                yield Frame(index, index / fps, 1 / fps, pixels)


class VideoFile(Footage):
    video: Video

    def __init__(self, path: Path, hdr_codes: bool = False) -> None:
        """With `hdr_codes`, a video tagged as HDR gives its own 10-bit YUV, not tone-mapped RGB."""
        self.path, self.files, self.video = path, [path], Video(path)
        self.format = "yuv10" if hdr_codes and self.video.colour.hdr else "rgb"

    @property
    def shape(self) -> tuple[int, ...]:
        return len(self.video), self.video.height, self.video.width, 3

    def __getitem__(self, key: tuple[slice, slice, slice]) -> np.ndarray:
        times, rows, columns = key
        return self.video.read(range(len(self.video))[times], format=self.format)[:, rows, columns]

    def frames(self, count: int, fps: float, on_damage: OnDamage) -> Iterator[Frame]:
        return self.video.frames(stop=count, format=self.format, on_damage=on_damage)


class FrameFiles(Footage):
    def __init__(self, files: Sequence[Path]) -> None:
        self.path = files[0].parent if len(files) > 1 else files[0]
        self.files, self._images = files, ImageSequence(files)

    @property
    def shape(self) -> tuple[int, ...]:
        return len(self.files), *self._images.display_size[::-1], 3

    def __getitem__(self, key: tuple[slice, slice, slice]) -> np.ndarray:
        times, rows, columns = key
        return self._images.read(range(len(self.files))[times])[:, rows, columns]


def is_image(path: Path) -> bool:
    return images.is_image_name(path.name)


def gather(files: Iterable[Path]) -> list[list[Path]]:
    """Join the images of a folder whose names differ only in numbers, in the order of those numbers."""
    runs: dict[object, list[Path]] = defaultdict(list)
    for position, file in enumerate(files):
        runs[(file.parent, re.sub(r"\d+", "0", file.stem)) if is_image(file) else position].append(file)
    ordered = (sorted(run, key=lambda f: natural_key(f.stem)) for run in runs.values())
    return [part for run in ordered for part in (_of_one_size(run) if len(run) > 1 else [run])]


def _of_one_size(files: Sequence[Path]) -> Iterator[list[Path]]:
    """Photos are numbered too, but differ in size, so one or two of a size are stills."""
    sizes: list[tuple[int, int] | None] = [None]
    for file in files:
        try:
            sizes.append(images.upright_size(file))
        except SampleError:  # it is reported with its clip
            sizes.append(sizes[-1])
    for _, group in groupby(zip(sizes[1:], files, strict=True), key=lambda pair: pair[0]):
        run = [file for _, file in group]
        yield from [run] if len(run) > 2 else ([file] for file in run)


def open_footage(files: Sequence[Path], hdr_codes: bool = False) -> Footage:
    return FrameFiles(files) if is_image(files[0]) else VideoFile(files[0], hdr_codes)
