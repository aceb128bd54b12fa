"""Scenes cut into segments, which share no frame. They are what is held out for validation."""

from collections import defaultdict
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from itertools import pairwise
from typing import Any

import numpy as np

from zoo import PackedStrings, Split
from zoo_video_sr.clips import Clip, Pair
from zoo_video_sr.data.finding import splits_of
from zoo_video_sr.data.survey import CachedReel
from zoo_video_sr.options import FootageOptions

_USUAL_FRAMES = 25
_FEWEST_SEGMENTS = 5
_MANY_VIDEOS = 10
_Part = tuple[int, int, range]  # the number of a take, that of its scene, and a segment


@dataclass(frozen=True)
class Take:
    """A video or a folder of frames, and how to make a sample of a part of it."""

    name: str
    reel: CachedReel
    scenes: Sequence[range]
    sample: Callable[[range, range, str], Clip | Pair]  # from its frames, their scene and the scene's name


class _Samples:
    def __init__(self, takes: Sequence[Take], rows: np.ndarray) -> None:
        self._takes, self._rows = takes, rows

    def __len__(self) -> int:
        return len(self._rows)

    def __getitem__(self, index: int) -> Any:
        number, scene_number, start, stop = self._rows[index].tolist()
        take = self._takes[number]
        scene = take.scenes[scene_number]
        return take.sample(range(start, stop), scene, f"{take.name}:{scene.start}-{scene[-1]}")


def segments(scene: range, length: int) -> list[range]:
    """A short remainder joins the segment before it."""
    count = max(int(len(scene) / length + 0.5), 1)
    if len(scene) - (count - 1) * length < 3:
        count = max(count - 1, 1)
    edges = [*scene[::length][:count], scene.stop]
    return [range(start, stop) for start, stop in pairwise(edges)]


def make_splits(takes: Sequence[Take], options: FootageOptions, by_frame: bool) -> dict[str, Split]:
    """A sample is a segment, or with `by_frame` one of its frames."""
    total = sum(take.reel.footage.shape[0] for take in takes)
    # Odd, so that an interpolated segment begins and ends with an input frame.
    length = options.segment_frames or min(_USUAL_FRAMES, max(total // _FEWEST_SEGMENTS, 5) | 1)
    parts: dict[str, list[_Part]] = defaultdict(list)
    for number, (take, split) in enumerate(zip(takes, splits_of([t.name for t in takes]), strict=True)):
        for scene_number, scene in enumerate(take.scenes):
            parts[split] += [(number, scene_number, segment) for segment in segments(scene, length)]
    if options.cached_only and (cached := [p for p in parts["train"] if takes[p[0]].reel.holds(p[2])]):
        # In a split of their own, training passes over the others, and `zoo eval` still scores them.
        chosen = set(cached)
        parts |= {"train": cached, "uncached": [part for part in parts["train"] if part not in chosen]}
    return {name: _split(takes, members, by_frame) for name, members in parts.items() if members}


def _split(takes: Sequence[Take], parts: Sequence[_Part], by_frame: bool) -> Split:
    many = len({part[0] for part in parts}) >= _MANY_VIDEOS
    rows, groups = [], []
    for position, (number, scene_number, segment) in enumerate(parts):
        spans = [(i, i + 1) for i in segment] if by_frame else [(segment.start, segment.stop)]
        rows += [(number, scene_number, *span) for span in spans]
        # Whole videos make the better test, where there are enough of them.
        groups += [number if many else position] * len(spans)
    return Split(
        _Samples(takes, np.array(rows)),
        # Neither names nor lengths depend on `max_frames`, so a run still knows what it was trained on.
        names=PackedStrings(f"{takes[number].name}:{start}" for number, _, start, _ in rows),
        files=PackedStrings(str(takes[row[0]].reel.footage.files[0]) for row in rows),
        groups=np.array(groups).tolist,
    )
