"""Scenes cut into segments, which share no frame. They are what is held out for validation.

A training clip stays within one segment, and validation holds out whole segments, or whole videos where there
are ten or more. Folders named `val` and `test`, or `val_sharp` beside `train_sharp`, are used as those
splits. A model knows its training footage by segment, so `zoo eval` refuses to score that footage with
another `segment_frames` or `scene_cuts`.
"""

import zlib
from collections import defaultdict
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from itertools import pairwise
from typing import Any

import numpy as np

from zoo import PackedStrings, Split, ZooError
from zoo_video_sr.clips import Clip, Pair
from zoo_video_sr.data.finding import splits_of
from zoo_video_sr.data.frame_cache import CachedFrames
from zoo_video_sr.options import FootageOptions

_USUAL_FRAMES = 25
_FEWEST_SEGMENTS = 5
_MANY_VIDEOS = 10
_Part = tuple[int, int, range]  # the number of a video, that of its scene, and a segment


@dataclass(frozen=True)
class VideoScenes:
    """A video or a folder of frames, and how to make a sample of a part of it."""

    name: str
    array: CachedFrames
    scenes: Sequence[range]
    sample: Callable[[range, range, str], Clip | Pair]  # from its frames, their scene and the scene's name


class _Samples:
    def __init__(self, videos: Sequence[VideoScenes], rows: np.ndarray) -> None:
        self._videos, self._rows = videos, rows

    def __len__(self) -> int:
        return len(self._rows)

    def __getitem__(self, index: int) -> Any:
        number, scene_number, start, stop = self._rows[index].tolist()
        video = self._videos[number]
        scene = video.scenes[scene_number]
        return video.sample(range(start, stop), scene, f"{video.name}:{scene.start}-{scene[-1]}")


def segments(scene: range, length: int, cut_short: bool = False) -> list[range]:
    """A short remainder joins the segment before it.

    Not where `max_frames` has cut the scene short: in the whole video those frames may be on the other side.
    """
    count = max(int(len(scene) / length + 0.5), 1)
    if len(scene) - (count - 1) * length < 3:
        count = max(count - 1, 1)
    edges = [*scene[::length][:count], scene[: count * length].stop if cut_short else scene.stop]
    return [range(start, stop) for start, stop in pairwise(edges)]


def _length(videos: Sequence[VideoScenes], options: FootageOptions) -> int:
    total = sum(video.array.footage.shape[0] for video in videos)
    # Odd, so that an interpolated segment begins and ends with an input frame.
    return options.segment_frames or min(_USUAL_FRAMES, max(total // _FEWEST_SEGMENTS, 5) | 1)


def cuts_of(videos: Sequence[VideoScenes], options: FootageOptions) -> dict[str, VideoScenes]:
    """The videos for training, each by a checksum and the settings that cut it. A model keeps these keys."""
    settings = f"segment_frames={_length(videos, options)} scene_cuts={str(options.scene_cuts).lower()}"
    splits = splits_of([video.name for video in videos])
    return {
        f"{_checksum(v)} {settings}": v for v, split in zip(videos, splits, strict=True) if split == "train"
    }


def refuse_other_cuts(videos: Sequence[VideoScenes], options: FootageOptions, trained: Sequence[str]) -> None:
    """A model knows its training data by segment, so other segments would mix it with what was held out."""
    if "val" in splits_of([video.name for video in videos]):
        return
    known, settings = set(trained), {checksum: rest for checksum, *rest in map(str.split, trained)}
    for cut, video in cuts_of(videos, options).items():
        if cut not in known and (before := settings.get(cut.split()[0])):
            raise ZooError(
                f"The model was trained on parts of {video.name}, which is now cut into other segments, so "
                "its training frames would be scored too. Give other footage, or use "
                f"--set {' --set '.join(before)}."
            )


def _checksum(video: VideoScenes) -> str:
    footage = video.array.footage
    return f"{zlib.crc32(repr((footage.shape, footage.files[0].stat().st_size)).encode()):08x}"


def make_splits(videos: Sequence[VideoScenes], options: FootageOptions, by_frame: bool) -> dict[str, Split]:
    """A sample is a segment, or with `by_frame` one of its frames."""
    length = _length(videos, options)
    parts: dict[str, list[_Part]] = defaultdict(list)
    for number, (video, split) in enumerate(zip(videos, splits_of([v.name for v in videos]), strict=True)):
        for scene_number, scene in enumerate(video.scenes):
            cut_short = not by_frame and scene.stop == video.array.shape[0] < video.array.footage.shape[0]
            parts[split] += [(number, scene_number, span) for span in segments(scene, length, cut_short)]
    if options.cached_only and (cached := [p for p in parts["train"] if videos[p[0]].array.holds(p[2])]):
        # In a split of their own, training passes over the others, and `zoo eval` still scores them.
        chosen = set(cached)
        parts |= {"train": cached, "uncached": [part for part in parts["train"] if part not in chosen]}
    return {name: _split(videos, members, by_frame) for name, members in parts.items() if members}


def _split(videos: Sequence[VideoScenes], parts: Sequence[_Part], by_frame: bool) -> Split:
    many = len({part[0] for part in parts}) >= _MANY_VIDEOS
    rows, groups = [], []
    for position, (number, scene_number, segment) in enumerate(parts):
        spans = [(i, i + 1) for i in segment] if by_frame else [(segment.start, segment.stop)]
        rows += [(number, scene_number, *span) for span in spans]
        # Whole videos make the better test, where there are enough of them.
        groups += [number if many else position] * len(spans)
    return Split(
        _Samples(videos, np.array(rows)),
        # Neither names nor lengths depend on `max_frames`, so a run still knows what it was trained on.
        names=PackedStrings(f"{videos[number].name}:{start}" for number, _, start, _ in rows),
        files=PackedStrings(str(videos[row[0]].array.footage.files[0]) for row in rows),
        groups=np.array(groups).tolist,
    )
