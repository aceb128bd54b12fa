"""Which images an automatic split must keep on one side."""

import os
import re
from collections import defaultdict
from itertools import pairwise

from zoo.images import near_duplicate_groups
from zoo_detection.data.packed import PackedScenes

_ROBOFLOW_SUFFIX = re.compile(r"(_[a-z]{3,4})?\.rf\.\w+$", re.IGNORECASE)
_NUMBERED = re.compile(r"(.*?)(\d+)(\D*)")
_VIDEO_WORDS = re.compile(r"frame|[_.-](mp4|mov|avi|mkv|webm)[_.-]", re.IGNORECASE)
_BLOCKS = 14  # of a video; a usual validation share takes two
_SMALLEST_BLOCK = 3


def related_images(scenes: PackedScenes) -> list[int]:
    """A group for each image, which joins Roboflow's copies, near-duplicates and blocks of frames."""
    from scipy.cluster.hierarchy import DisjointSet  # slow to import

    originals = [_ROBOFLOW_SUFFIX.sub("", os.path.splitext(name)[0]) for name in scenes.names]
    looks = near_duplicate_groups(scenes.files)
    series: dict[tuple[str, ...], dict[int, list[int]]] = defaultdict(lambda: defaultdict(list))
    for index, (original, clip) in enumerate(zip(originals, scenes.clips, strict=True)):
        if numbered := _NUMBERED.fullmatch(original):
            series[clip, numbered[1], numbered[3]][int(numbered[2])].append(index)

    keys: list[list[object]] = [[original, look] for original, look in zip(originals, looks, strict=True)]
    for name, by_number in series.items():
        frames = [by_number[number] for number in sorted(by_number)]
        alike = sum(looks[first[0]] == looks[second[0]] for first, second in pairwise(frames))
        is_video = name[0] or _VIDEO_WORDS.search(name[1]) or alike > 0.3 * len(frames)
        if is_video and len(frames) >= 2 * _SMALLEST_BLOCK:
            blocks = min(_BLOCKS, len(frames) // _SMALLEST_BLOCK)
            for position, copies in enumerate(frames):
                for index in copies:
                    # Not its look: a fixed camera's frames are all alike, and would make one group.
                    keys[index] = [(name, position * blocks // len(frames))]

    groups = DisjointSet(range(len(keys)))
    first_with: dict[object, int] = {}
    for index, own in enumerate(keys):
        for key in own:
            groups.merge(index, first_with.setdefault(key, index))
    return [groups[index] for index in range(len(keys))]
