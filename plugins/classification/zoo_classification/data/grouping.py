"""Which samples an automatic split must keep on one side.

Those are copies of one picture, and blocks of up to 100 consecutive frames: numbered files that have `frame`
in their path, or whose name recurs in another folder of their class. A group column replaces this guess.
"""

import hashlib
import logging
import re
from collections import Counter
from collections.abc import Hashable, Iterable, Iterator
from pathlib import Path

from zoo import listing
from zoo.images import Encoded, near_duplicate_groups
from zoo_classification.data.parts import Part

_LONGEST_BLOCK = 100  # frames
_FEWEST_BLOCKS = 5  # a class, so that one filmed in a single take can still be split
_NUMBERED = re.compile(r"(.*/)?([^/]*?)(\d+)\.\w+")


def groups_of(part: Part) -> list[int]:
    """Joins near-duplicates, and the user's groups or else blocks of consecutive frames."""
    parents = list(range(len(part.names)))

    def root(index: int) -> int:
        while parents[index] != index:
            parents[index] = index = parents[parents[index]]
        return index

    known = _frame_blocks(part) if part.groups is None else enumerate(part.groups.tolist())
    relations: list[Iterable[tuple[int, Hashable]]] = [known, _look_alikes(part)]
    for relation in relations:
        firsts: dict[Hashable, int] = {}
        for index, key in relation:
            parents[root(index)] = root(firsts.setdefault(key, index))
    return [root(index) for index in range(len(parents))]


def _look_alikes(part: Part) -> Iterator[tuple[int, Hashable]]:
    """A class that is nearly all one picture could not be measured at all, so there only copies count."""
    groups = near_duplicate_groups(part.images)
    if part.labels.starts is not None:
        yield from enumerate(groups)
        return
    labels = part.labels.codes.tolist()
    sizes, shares = Counter(labels), Counter(zip(groups, labels, strict=True))
    uniform = {key for key, count in shares.items() if count >= max(5, 0.8 * sizes[key[1]])}
    if uniform:
        names = listing(sorted(part.labels.vocabulary[label] for _, label in uniform))
        logging.getLogger("zoo").warning(
            f"The images of {names} nearly all look the same, so their score will flatter the model."
        )
    for index, key in enumerate(zip(groups, labels, strict=True)):
        yield index, _checksum(part.images[index]) if key in uniform else key[0]


def _checksum(image: str | Encoded) -> bytes:
    data = image.data if isinstance(image, Encoded) else Path(image).read_bytes()
    return hashlib.blake2b(data, digest_size=16).digest()


def _frame_blocks(part: Part) -> Iterator[tuple[int, Hashable]]:
    """Frames are numbered files that say `frame`, or whose name recurs in another folder of their class."""
    single = part.labels.starts is None
    labels = part.labels.codes.tolist() if single else [0] * len(part.names)
    sizes = Counter(labels)
    repeats = Counter(zip(labels, (name.rpartition("/")[2] for name in part.names), strict=True))
    clips: dict[Hashable, list[tuple[int, int]]] = {}
    for index, (name, label) in enumerate(zip(part.names, labels, strict=True)):
        recurs = single and repeats[label, name.rpartition("/")[2]] > 1
        if (recurs or "frame" in name.lower()) and (match := _NUMBERED.fullmatch(name)):
            clips.setdefault((label, match[1], match[2]), []).append((int(match[3]), index))
    for clip, frames in clips.items():
        length = min(_LONGEST_BLOCK, max(1, sizes[labels[frames[0][1]]] // _FEWEST_BLOCKS))
        for position, (_, index) in enumerate(sorted(frames)):
            yield index, (clip, position // length)
