"""Hard cuts between scenes, found while streaming."""

from collections import deque
from collections.abc import Iterable, Iterator

import numpy as np

from zoo.video import Frame

_NEIGHBOURS = 4  # on each side
_THUMBNAIL = 32


def number_scenes(frames: Iterable[Frame], find_cuts: bool = True) -> Iterator[tuple[int, Frame]]:
    """Each frame after the number of its scene. A missing frame ends a scene too."""
    scene, expected = 0, 0
    for frame, cut in _judged(frames) if find_cuts else ((frame, False) for frame in frames):
        scene += cut or frame.index != expected
        expected = frame.index + 1
        yield scene, frame


def _judged(frames: Iterable[Frame]) -> Iterator[tuple[Frame, bool]]:
    waiting: deque[tuple[Frame, float]] = deque()  # with their change from the frame before
    past: deque[float] = deque(maxlen=_NEIGHBOURS)

    def judge() -> tuple[Frame, bool]:
        frame, change = waiting.popleft()
        # Fast motion changes several frames in a row. The largest is set aside: it may be another cut.
        around = sorted([*past, *(later for _, later in waiting)])
        usual = around[-2:][0] if around else 0.0
        past.append(change)
        return frame, change > min(0.04 + 1.6 * usual, 0.3)

    previous = None
    for frame in frames:
        small = _thumbnail(frame.pixels)
        waiting.append((frame, 0.0 if previous is None else float(np.abs(small - previous).mean())))
        previous = small
        if len(waiting) > _NEIGHBOURS:
            yield judge()
    while waiting:
        yield judge()


def _thumbnail(pixels: np.ndarray) -> np.ndarray:
    """Block means in 0..1, from a few pixels of each block."""
    rows, columns = (np.linspace(0, side - 1, 4 * _THUMBNAIL).astype(int) for side in pixels.shape[:2])
    blocks = pixels[rows][:, columns].reshape(_THUMBNAIL, 4, _THUMBNAIL, 4, 3)
    return blocks.sum(1, dtype=np.float32).sum(2) / (16 * (255 if pixels.dtype == np.uint8 else 1023))
