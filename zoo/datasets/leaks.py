"""Samples that are in more than one split, where they would flatter a score."""

import hashlib
import os
from collections import defaultdict
from collections.abc import Hashable, Iterable, Mapping
from contextlib import suppress
from typing import TypeVar

from zoo import images
from zoo_trainer.contract.split import Split

Place = tuple[str, int]  # a sample's split and index
Item = TypeVar("Item")


def duplicates(splits: Mapping[str, Split], digests: Mapping[str, Mapping[int, bytes]]) -> list[list[Place]]:
    """Groups with equal contents. A sample that is a whole file is compared as that file, label apart."""
    if len(splits) < 2:
        return []
    whole, containers = _files(splits)
    by_file = [[place for places in group for place in places] for group in _equal_groups(whole)]
    # A video or an archive may well serve two splits, each with other parts of it. A copy of one may not.
    by_file += [[places[0] for places in group] for group in _equal_groups(containers) if len(group) > 1]
    compared = {place for places in whole.values() for place in places}
    by_contents = _grouped(
        (digest, (name, index))
        for name in splits
        for index, digest in digests[name].items()
        if (name, index) not in compared
    )
    return _across_splits({tuple(group): group for group in [*by_file, *by_contents]}.values())


def near_duplicates(splits: Mapping[str, Split], exact: list[list[Place]]) -> list[list[Place]]:
    """Groups of image files that show one picture, but for the groups in `exact`."""
    whole = {file: places for file, places in _files(splits)[0].items() if images.is_image_name(file)}
    if len(splits) < 2 or not whole:
        return []
    pictures = zip(images.near_duplicate_groups(list(whole)), whole.values(), strict=True)
    groups = _grouped((picture, place) for picture, places in pictures for place in places)
    known = set(map(frozenset, exact))
    return [group for group in _across_splits(groups) if frozenset(group) not in known]


def _files(splits: Mapping[str, Split]) -> tuple[dict[str, list[Place]], dict[str, list[Place]]]:
    """The files that are one sample each and those that hold several, with the samples that use them."""
    users: dict[str, list[Place]] = defaultdict(list)
    for name, split in splits.items():
        if split.files is not None:
            for index in range(len(split.files)):
                users[str(split.files[index])].append((name, index))
    whole: dict[str, list[Place]] = {}
    containers: dict[str, list[Place]] = {}
    for file, places in users.items():
        names = {splits[name].name_of(index) for name, index in places}
        (whole if len(names) == 1 else containers)[file] = places
    return whole, containers


def _equal_groups(files: Mapping[str, list[Place]]) -> list[list[list[Place]]]:
    """For each distinct content, the users of each file that has it. Only files of equal size are read."""
    groups = []
    for same_size in _grouped((os.path.getsize(file), file) for file in files if os.path.isfile(file)):
        if len({name for file in same_size for name, _ in files[file]}) > 1:
            groups += _grouped((_checksum(file), files[file]) for file in same_size)
    return groups


def _checksum(file: str) -> Hashable:
    """An empty or unreadable file equals only itself."""
    with suppress(OSError), open(file, "rb") as stream:
        if stream.peek(1):
            return hashlib.file_digest(stream, "blake2b").digest()
    return file


def _grouped(pairs: Iterable[tuple[Hashable, Item]]) -> list[list[Item]]:
    groups = defaultdict(list)
    for key, item in pairs:
        groups[key].append(item)
    return list(groups.values())


def _across_splits(groups: Iterable[list[Place]]) -> list[list[Place]]:
    return [group for group in groups if len({name for name, _ in group}) > 1]
