"""Holding annotations against the images themselves. Whatever is mended or left out is reported.

- An image that the annotations list, with no box: It is trained on as background. `unlabelled=skip` leaves it
  out, which suits a half-labelled video.
- An image that the annotations do not list: It is left out. `unlabelled=negative` trains on it as background.
- An annotation whose image is missing: It is left out. Images are found in any letter case or suffix, but
  never in another split or export.
- A box with no area, or outside its image: It is dropped. Those that resizing flattens are logged as
  `dropped_boxes`.
- Boxes that run off their images as x, y, width, height, and all fit as corners: They are read as corners.
- An angle that is not CVAT's or roLabelImg's, or a sixth column in YOLO's files: It is not used.
- A stated size that is the photo's before its EXIF rotation: The boxes are turned with the photo.
- A stated size that is larger, with boxes beyond the image: The boxes are scaled to the image.
- Any other wrong size: The image's own size counts, and the boxes stay.
- `Cat` beside `cat`, where the export has no list that declares both: They become one class.

Coordinates are taken as written, with no shift for VOC's counting from 1.
"""

import unicodedata
from collections import Counter, defaultdict
from collections.abc import Callable, Iterable
from contextlib import suppress

import numpy as np
from PIL import ExifTags, Image

from zoo import SampleError, ZooError
from zoo.images import upright_size
from zoo_detection.data.annotations import Box, Page

Report = Callable[[str, Page], None]
Size = tuple[int, int]

_SLACK = 1.02  # tools round boxes a little past the edge
_UNREADABLE = (1, 1)


def fit_to_images(pages: list[Page], report: Report) -> None:
    """Put every box in the pixels of the upright image, and set `size` to that image's."""
    disagreeing: dict[tuple[tuple[float, float], Size], list[Page]] = defaultdict(list)
    for page in pages:
        try:
            size = upright_size(page.image)
        except SampleError:  # reading it will fail too, and then it is named and counted
            page.boxes, page.size = [], _UNREADABLE
            continue
        if page.normalised:
            _move(page, lambda corners, size=size: corners * (size * 2))  # type: ignore[misc]
        elif page.size and page.size != size:
            disagreeing[page.size, size].append(page)
        page.size = size
    # Images that disagree alike went through one tool, so they are judged together.
    for (stated, size), group in disagreeing.items():
        _settle_size(group, stated, size, report)


def mend_boxes(pages: list[Page], report: Report) -> None:
    for page in pages:
        page.boxes = [mended for box in page.boxes if (mended := _mend(box, page, report))]

    boxed = [page for page in pages if page.boxes]
    if boxed and all(max(box.corners) <= _SLACK for page in boxed for box in page.boxes):
        raise ZooError(
            f"{boxed[0].origin}: every coordinate lies between 0 and 1, but this format is in pixels. "
            "Multiply them by the images' sizes, or export as YOLO."
        )


def merge_repeats(pages: list[Page], report: Report) -> list[Page]:
    """One page for each image of a split."""
    placed = {page.image for page in pages if page.split}
    merged: dict[tuple[str, str], Page] = {}
    for page in pages:
        if not page.split and page.image in placed:
            report("annotations that repeat those of a split, left out", page)
        elif (first := merged.setdefault((page.split or "train", page.image), page)) is not page:
            report("images that are annotated twice, merged", page)
            first.boxes += [box for box in page.boxes if box not in first.boxes]
    for (split, image), page in merged.items():
        page.split = split
        if split != "train" and ("train", image) in merged:
            report(f"{split} images that are trained on too, which flatters the scores", page)
    return list(merged.values())


def unify_spelling(pages: list[Page], declared: Iterable[str], report: Report) -> list[str]:
    """The sorted classes. A typed name joins one that differs only in case; single letters stay apart."""
    declared = {_tidy(name) for name in declared}
    counts = Counter(box.label for page in pages for box in page.boxes if box.label)
    usual: dict[str, str] = {}
    for name in [*sorted(declared), *(_tidy(name) for name, _ in counts.most_common())]:
        usual.setdefault(name.casefold(), name)
    spelling = {"": ""}
    for typed in counts:
        name = _tidy(typed)
        spelling[typed] = name if name in declared or len(name) == 1 else usual[name.casefold()]
    for page in pages:
        for typed in sorted({box.label for box in page.boxes if spelling[box.label] != box.label}):
            if spelling[typed] != _tidy(typed):
                report(f"the class '{typed}', read as '{spelling[typed]}'", page)
            page.boxes = [b._replace(label=spelling[typed]) if b.label == typed else b for b in page.boxes]
    return sorted((declared | set(spelling.values())) - {""})


def _tidy(name: str) -> str:
    return unicodedata.normalize("NFC", " ".join(name.split()))


def _settle_size(pages: list[Page], stated: tuple[float, float], size: Size, report: Report) -> None:
    corners = np.array([box.corners for page in pages for box in page.boxes]).reshape(-1, 2)
    reach = corners.max(0, initial=0) / _SLACK
    fits_image, fits_stated = (reach <= size).all(), (reach <= stated).all()
    same_shape = abs(stated[0] * size[1] / (stated[1] * size[0]) - 1) < 0.01
    sizes = f"annotated as {stated[0]:g}x{stated[1]:g} but {size[0]}x{size[1]} upright"
    for page in pages:
        if stated == size[::-1] and fits_stated and (orientation := _orientation(page.image)) >= 5:
            _move(page, lambda corners, turn=orientation: _turn(corners, turn, size))  # type: ignore[misc]
            report(f"images {sizes}; their boxes were turned by the EXIF orientation", page)
        elif (
            fits_stated
            and not fits_image
            and stated != size[::-1]
            and (same_shape or min(stated) > min(size))
        ):
            _move(page, lambda corners: corners * (size * 2) / (stated * 2))
            report(f"images {sizes}; their boxes were scaled to fit", page)
        else:
            report(f"images {sizes}; their boxes were kept as they are, so look at samples/", page)


def _orientation(path: str) -> int:
    with suppress(OSError), Image.open(path) as image:
        return image.getexif().get(ExifTags.Base.Orientation, 1)
    return 1


def _turn(corners: np.ndarray, orientation: int, upright: Size) -> np.ndarray:
    """From stored pixels to upright ones, for the EXIF orientations 5 to 8, which swap the axes."""
    corners = corners[:, [1, 0, 3, 2]]
    if orientation in (6, 7):
        corners[:, [0, 2]] = upright[0] - corners[:, [2, 0]]
    if orientation in (7, 8):
        corners[:, [1, 3]] = upright[1] - corners[:, [3, 1]]
    return corners


def _move(page: Page, change: Callable[[np.ndarray], np.ndarray]) -> None:
    moved = change(np.array([box.corners for box in page.boxes], float).reshape(-1, 4)).tolist()
    page.boxes = [Box(box.label, tuple(to), box.ignored) for box, to in zip(page.boxes, moved, strict=True)]


def _mend(box: Box, page: Page, report: Report) -> Box | None:
    assert page.size
    x1, y1, x2, y2 = box.corners
    if x1 == x2 or y1 == y2:
        report("boxes with no width or height, dropped", page)
        return None
    if x1 > x2 or y1 > y2:
        report("boxes drawn backwards, turned round", page)
        (x1, x2), (y1, y2) = sorted((x1, x2)), sorted((y1, y2))
        box = Box(box.label, (x1, y1, x2, y2), box.ignored)
    if x2 <= 0 or y2 <= 0 or x1 >= page.size[0] or y1 >= page.size[1]:
        report("boxes that lie outside their image, dropped", page)
        return None
    return box
