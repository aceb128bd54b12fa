"""A folder for each class."""

import re
from pathlib import Path

from zoo import ZooError, listing
from zoo.files import split_of
from zoo_action.data.finding import find_clips
from zoo_action.data.source import ClipSource, Entry


class VideoFolders(ClipSource):
    @classmethod
    def recognises(cls, path: Path) -> bool:
        return path.is_dir() and any(_place(name)[1] for name in find_clips(path))

    def read_entries(self) -> list[Entry]:
        placed = [(name.rstrip("/"), *_place(name)) for name in find_clips(self.path, self.ignore)]
        # A folder `train` with videos in it is a class, as it is among vehicles; a split holds class folders.
        has_splits = any(split and label for _, split, label in placed)
        has_splits &= not any(split and not label for _, split, label in placed if split == "train")
        entries = []
        for name, split, label in placed:
            if not has_splits:
                split, label = "train", name.partition("/")[0] if "/" in name else ""
            if split and label:
                entries.append(Entry(name, (label,), split))
            else:
                self.ignore(f"clips outside the {'class' if split else 'split'} folders, ignored", name)
        if not entries:
            raise ZooError(
                f"{self.path} has no videos or frame folders inside class folders. Arrange them as "
                "CLASS/clip.mp4 or CLASS/clip/0001.jpg, or give a CSV file with their labels."
            )
        if not has_splits and all(map(_folder_split, {entry.labels[0] for entry in entries})):
            raise ZooError(
                f"Clips of {self.path} lie right in {listing(sorted({e.labels[0] for e in entries}))}, "
                "so they have no classes. Put them in class folders there, or list their labels in train.csv."
            )
        return entries


def _folder_split(folder: str) -> str:
    return split_of(re.sub(r"[ _-]?(set|data|split|videos?|clips?|frames|\d+)$", "", folder.lower()))


def _place(name: str) -> tuple[str, str]:
    """The split and the class that a clip's folders name, each "" where there is none."""
    folders = name.rstrip("/").split("/")[:-1]
    split = _folder_split(folders[0]) if folders else ""
    return split, "".join(folders[1:2] if split else folders[:1])
