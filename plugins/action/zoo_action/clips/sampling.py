"""Which frames a clip takes, and which part of them."""

import random

import numpy as np

from zoo_action.options import BaseOptions

Box = tuple[int, int, int, int]  # left, top, width, height

JITTER = 1.25  # a short side of 128 to 160, for a crop of 112
_SCALES = (1, 0.875, 0.75, 0.66)
# In quarters of the room around a crop: corners, sides, the centre, and halfway to the corners.
_PLACES = [(x, y) for x in (0, 2, 4) for y in (0, 2, 4)] + [(x, y) for x in (1, 3) for y in (1, 3)]


def training_frames(length: int, options: BaseOptions) -> np.ndarray:
    if (room := _dense_room(length, options)) >= 0:
        return random.randint(0, room) + np.arange(options.frames) * options.frame_stride
    starts, sizes = _segments(length, options.frames)
    return starts + np.random.randint(sizes)


def testing_frames(length: int, options: BaseOptions) -> np.ndarray:
    """(clips, frames). Dense clips reach from the first frame to the last, and a single one is centred."""
    clips = options.test_clips
    if (room := _dense_room(length, options)) >= 0:
        firsts = np.linspace(0, room, clips).round().astype(int) if clips > 1 else np.array([room // 2])
        return firsts[:, None] + np.arange(options.frames) * options.frame_stride
    starts, sizes = _segments(length, options.frames)
    return starts + (sizes * (2 * np.arange(clips)[:, None] + 1) - 1) // (2 * clips)


def _dense_room(length: int, options: BaseOptions) -> int:
    """The last frame where a dense clip can start. Below 0, the video is cut into segments instead."""
    return length - (options.frames - 1) * options.frame_stride - 1 if options.sampling == "dense" else -1


def _segments(length: int, count: int) -> tuple[np.ndarray, np.ndarray]:
    """A short video repeats its frames in order: wrapping round would show a movement that never happened."""
    edges = np.arange(count + 1) * length // count
    return edges[:-1], np.diff(edges).clip(1)


def training_box(width: int, height: int, options: BaseOptions) -> Box:
    short = min(width, height)
    if options.crop_style == "center":
        return _squares(width, height, round(short * options.crop_fraction), [0.5])[0]
    if options.crop_style == "jitter":
        side = round(short * options.crop_fraction / random.uniform(1, JITTER))
        return random.randint(0, width - side), random.randint(0, height - side), side, side
    steps = range(len(_SCALES))
    pair = random.choice([(across, down) for across in steps for down in steps if abs(across - down) <= 1])
    across, down = (round(short * _SCALES[step]) for step in pair)
    x, y = random.choice(_PLACES)
    return x * (width - across) // 4, y * (height - down) // 4, across, down


def testing_boxes(width: int, height: int, options: BaseOptions) -> list[Box]:
    """For frames whose short side is `options.short_side`, so nothing is scaled again."""
    if options.test_crops == 1:
        return _squares(width, height, options.image_size, [0.5])
    return _squares(width, height, min(width, height), [0, 0.5, 1])


def _squares(width: int, height: int, side: int, places: list[float]) -> list[Box]:
    return [(int((width - side) * place), int((height - side) * place), side, side) for place in places]
