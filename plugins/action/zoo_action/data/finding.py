"""Finding the videos and frame folders below a folder, all of them or by a listed name."""

import functools
import os
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import Any

from zoo import images, video
from zoo.files import Locator, name_key, split_of, walk
from zoo_action.clips.footage import is_frame

Ignore = Callable[[str, str], object]


def find_clips(folder: Path, ignore: Ignore = lambda reason, name: None) -> Iterator[str]:
    """Relative names. A frame folder holds images, but no video and no folder; its name ends in a slash."""
    for prefix, folders, files in walk(folder, ignore):
        if _holds_frames(folders, files):
            yield prefix
            continue
        for name in files:
            if video.is_video_name(name):
                yield prefix + name
            else:
                ignore("files of other kinds, ignored", prefix + name)


def join_frames(items: Sequence[Any]) -> tuple[list[Any], list[Path]]:
    """`predict`'s inputs with each frame folder in the place of its images, and the other images."""
    pictures: dict[Path, set[str]] = defaultdict(set)
    places: list[Any] = []
    for item in items:
        is_picture = isinstance(item, Path) and images.is_image_name(item.name)
        if not is_picture or item.parent not in pictures:
            places.append(item.parent if is_picture else item)
        if is_picture:
            pictures[item.parent].add(item.name)
    others = {folder for folder, names in pictures.items() if not _is_whole_clip(folder, names)}
    strays = sorted(folder / name for folder in others for name in pictures[folder])
    return [place for place in places if not (isinstance(place, Path) and place in others)], strays


def _is_whole_clip(folder: Path, names: set[str]) -> bool:
    _, folders, files = next(walk(folder))
    return _holds_frames(folders, files) and all(name in names for name in files if is_frame(name))


def _holds_frames(folders: list[str], files: list[str]) -> bool:
    return not folders and not any(map(video.is_video_name, files)) and any(map(is_frame, files))


class ListedClips:
    """Lists name their videos in many ways: with or without folders and suffix, in any letter case."""

    def __init__(self, root: Path) -> None:
        self.root = root

    def find(self, name: str, hints: list[str], split: str, place: str) -> str | None:
        """The name from `root`. Among namesakes, the one in a folder of this split or of a hint's name."""
        name = name.replace("\\", "/").rstrip("/")
        # A bare name that is a folder may be a class's, with a video of the same name inside.
        if (os.path.exists if "/" in name else os.path.isfile)(self.root / name):
            return os.path.normpath(name).replace(os.sep, "/")
        depth = sum(part not in ("", ".") for part in name.split("/"))
        found = [clip for clip in self._locator.matches(name) if not _is_of_other_split(clip, depth, split)]
        if not found and os.path.isdir(self.root / name) and depth:
            return name

        def closeness(clip: str) -> tuple[bool, bool]:
            folders = name_key(clip).split("/")[:-1]
            return any(_key(h) in folders for h in hints), bool(split) and split in map(split_of, folders)

        advice = "List its whole path, or set video_root."
        return Locator.choose(found, closeness, f"{place}: '{name}'", advice)

    @functools.cached_property
    def clips(self) -> list[str]:
        return [name.rstrip("/") for name in find_clips(self.root)]

    @functools.cached_property
    def _locator(self) -> Locator:
        return Locator(self.clips, video.SUFFIXES)


def _key(name: str) -> str:
    return name_key(os.path.splitext(name)[0] if video.is_video_name(name) else name)


def _is_of_other_split(clip: str, listed_depth: int, split: str) -> bool:
    """Whether the folders that the list leaves out make the clip a mere namesake."""
    unlisted = set(map(split_of, clip.split("/")[:-listed_depth])) - {""}
    return bool(split and unlisted) and split not in unlisted
