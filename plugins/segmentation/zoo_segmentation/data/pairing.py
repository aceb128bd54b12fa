"""Which files are images, which are masks, and which belong together. Only names decide, never order.

    image                      mask
    images/a.tif               masks/a.png          at any depth, and under other usual names
    train/images/a.tif         train/masks/a.png
    images/val/a.tif           masks/val/a.png
    test/a.tif                 test_labels/a.png
    a.jpg or a_sat.jpg         a_mask.png
    a/image.tif                a/mask.tif
    images/a/2015-04.tif       masks/a.png          dates by scene
    images/2015-04/a.tif       masks/a.png          scenes by date

Dates are ordered by name, with `9` before `10`.
"""

import re
from collections import defaultdict
from collections.abc import Callable
from dataclasses import dataclass, replace
from pathlib import Path, PurePosixPath

from zoo import DataSource, ZooError, files, images, listing
from zoo_segmentation.data import cityscapes
from zoo_segmentation.data.split_lists import is_split_list, read_split_lists

Ignore = Callable[[str, object], None]
Key = tuple[str, ...]  # the folders that say neither role nor split, then the stem

_MASK_WORDS = {
    *("mask", "masks", "label", "labels", "lab", "gt", "groundtruth", "annotation", "annotations", "ann"),
    *("annot", "target", "targets", "seg", "segmentation", "segmentationclass", "segmentationclasspng"),
}
_IMAGE_WORDS = {"image", "images", "img", "imgs", "src", "input", "inputs", "sat", "scenes", "jpegimages"}
_FILLERS = {"dir", "data", "set", "split", "png", "tif", "tiff", "jpg"}
_AFFIX = "|".join(sorted(_MASK_WORDS | _IMAGE_WORDS))
_AFFIXED = re.compile(rf"((?P<stem>.+)[-_. ])?(?P<word>{_AFFIX})|(?P<first>{_AFFIX})[-_. ](?P<rest>.+)")
_NUMBERED_SPLIT = re.compile(rf"(?<![a-z])({'|'.join(files.SPLIT_NAMES)})[-_ ]?\d+")
_PREVIEWS = re.compile(r"(^|/)Segmentation(ClassVisualization|Object\w*)/")  # beside Pascal VOC's class masks
_SIDECARS = (".aux.xml", ".ovr", ".prj", ".wld", ".tfw", ".tifw", ".pgw", ".pngw", ".jgw", ".jpgw")


@dataclass(frozen=True)
class Pair:
    """Paths are relative to the data's folder."""

    split: str
    dates: tuple[str, ...]  # the image's files, the earliest first
    mask: str
    by_date_folder: bool = False  # DATE/SCENE.tif, as against SCENE/DATE.tif


@dataclass(frozen=True)
class _File:
    name: str
    is_mask: bool
    split: str
    key: Key
    bare_key: Key  # with no `_mask` or `img_` in the stem


def _parse(name: str, by_stem: bool = False) -> _File:
    """The nearest folder that names a role decides it; without one, or with `by_stem`, the stem does."""
    path = PurePosixPath(files.name_key(name))
    roles, split, rest = [], "", []
    for folder in path.parts[:-1]:
        plain = _NUMBERED_SPLIT.sub(r"\1", re.sub(r"ground[-_ ]truth", "gt", folder))
        words = re.split(r"[-_ ]+", plain)
        if all(
            w in _MASK_WORDS or w in _IMAGE_WORDS or w in _FILLERS or w in files.SPLIT_NAMES for w in words
        ):
            split = next((files.SPLIT_NAMES[word] for word in words if word in files.SPLIT_NAMES), split)
            if _IMAGE_WORDS.intersection(words) or _MASK_WORDS.intersection(words):
                roles.append(not _MASK_WORDS.isdisjoint(words))
        else:
            rest.append(folder)
    affixed = _AFFIXED.fullmatch(path.stem)
    stem = affixed["stem"] or affixed["rest"] if affixed else path.stem
    named_as_mask = bool(affixed and (affixed["word"] or affixed["first"]) in _MASK_WORDS)
    is_mask = roles[-1] if roles and not by_stem else named_as_mask
    return _File(name, is_mask, split, (*rest, path.stem), (*rest, stem) if stem else tuple(rest))


def is_mask_name(name: str) -> bool:
    return _parse(name).is_mask


def holds_masks(folder: Path) -> bool:
    return any(
        images.is_image_name(name)
        and (_parse(prefix + name).is_mask or _parse(name).is_mask or cityscapes.is_mask(prefix + name))
        for prefix, _, names in files.walk(folder)
        for name in names
    )


def find_pairs(source: DataSource) -> list[Pair]:
    folder, ignore, lists = source.path, source.ignore, list[str]()

    def worth_saying(reason: str, name: str) -> None:
        if is_split_list(name, source.data_revision):
            lists.append(name)
            source.mark_used(folder / name)
        elif cityscapes.is_other_form(name):
            source.mark_used(folder / name)
        elif not name.lower().endswith(_SIDECARS):
            ignore(reason, name)

    all_names = files.find_files(folder, images.SUFFIXES, worth_saying)
    if streets := cityscapes.pairs_in(all_names):
        paired = {name for _, *both in streets for name in both}
        for name in (name for name in all_names if not (name in paired or cityscapes.is_other_form(name))):
            ignore("images and masks with no partner, left out", name)
        return [Pair(split, (image,), mask) for split, image, mask in streets]
    if source.data_revision > 1:
        all_names = [name for name in all_names if not _PREVIEWS.search(name)]
    found = [_parse(name) for name in all_names]
    if len({file.is_mask for file in found}) < 2:  # both may lie in one folder called images
        found = [_parse(file.name, by_stem=True) for file in found]
    masks = [file for file in found if file.is_mask]
    exact, bare = defaultdict(list), defaultdict(list)
    for mask in masks:
        exact[mask.split, mask.key].append(mask.name)
        bare[mask.split, mask.bare_key].append(mask.name)

    claims: dict[str, list[tuple[int, _File]]] = defaultdict(list)
    for image in (file for file in found if not file.is_mask):
        # The mask's name; or a folder of dates with that name; or that name in a folder for each date.
        ways = [(exact, image.key), (bare, image.bare_key), (bare, image.key[:-1])]
        ways.append((bare, image.bare_key[:-2] + image.bare_key[-1:]))
        hits = (
            (way, index[split, key])
            for split in (image.split, "")
            for way, (index, key) in enumerate(ways)
            if (split, key) in index
        )
        way, names = next(hits, (0, []))
        if len(names) > 1:
            raise ZooError(f"{folder / image.name} fits several masks: {listing(names)}. Keep one of them.")
        if names:
            claims[names[0]].append((way, image))
        else:
            ignore("images with no mask of their name, left out", image.name)
    for mask in masks:
        if mask.name not in claims:
            ignore("masks with no image of their name, left out", mask.name)
    if not claims:
        seen = [listing([f.name for f in found if f.is_mask == kind], 2) or "none" for kind in (False, True)]
        raise ZooError(
            f"No image in {folder} has a mask of its name (images: {seen[0]}; masks: {seen[1]}). "
            "Name them alike, as images/a.tif and masks/a.png."
        )
    pairs = [_pair(folder, mask, claimants, ignore) for mask, claimants in sorted(claims.items())]
    return _with_splits(pairs, read_split_lists(folder, lists), ignore)


def _pair(folder: Path, mask: str, claimants: list[tuple[int, _File]], ignore: Ignore) -> Pair:
    way = min(way for way, _ in claimants)
    for name in (file.name for other, file in claimants if other != way):
        ignore("images whose mask fits another better, left out", name)
    best = [file for other, file in claimants if other == way]
    names = sorted((file.name for file in best), key=files.natural_key)
    beside_mask = PurePosixPath(names[0]).parent == PurePosixPath(mask).parent
    are_dates = way >= 2 and not beside_mask and len({file.key for file in best}) == len(best)
    if len(names) > 1 and not (are_dates and len({file.split for file in best}) == 1):
        raise ZooError(
            f"{folder / mask} fits several images: {listing(names)}. Keep one of them; or, if they are "
            "dates, name them as images/a/DATE.tif and masks/a.tif."
        )
    return Pair(best[0].split, tuple(names), mask, by_date_folder=way == 3)


def _with_splits(pairs: list[Pair], listed: list[tuple[str, str]], ignore: Ignore) -> list[Pair]:
    """What no folder puts in a split is for training, unless there are lists. They may name either file."""
    splits = {_parse(name).bare_key[-1:]: split for name, split in listed}
    splits |= {_parse(name).bare_key: split for name, split in listed}
    rest = "" if "train" in splits.values() else "train"
    placed = []
    for pair in pairs:
        key = _parse(pair.mask).bare_key
        if split := pair.split or splits.get(key) or splits.get(key[-1:], rest):
            placed.append(replace(pair, split=split))
        else:
            ignore("masks that no split's list names, left out", pair.mask)
    return placed
