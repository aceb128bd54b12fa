"""Pascal VOC, as labelImg, CVAT and Roboflow write it."""

import re
from collections import defaultdict
from collections.abc import Iterator, Sequence
from pathlib import Path
from xml.etree.ElementTree import Element

from zoo import ZooError, limits
from zoo.annotations import Files, file_starts, is_set, number, split_named, stated_size, stem_key
from zoo.tables import read_lines
from zoo_detection.data.annotations import Box, Page, has_ignore_flag, lower_tags
from zoo_detection.data.source import BoxSource

_CORNERS = ("xmin", "ymin", "xmax", "ymax")
_LIST = re.compile(r"(.*/)imagesets/(?:main/)?([a-z]+)\.txt", re.IGNORECASE)


class VocSource(BoxSource):
    @classmethod
    def recognises(cls, path: Path) -> bool:
        return any(re.search(r"<(\w+:)?annotation[\s>]", text) for text in file_starts(path, ".xml"))

    def read(self, files: Files) -> Iterator[Page]:
        lists = _read_lists(files)
        for file in files.ending(".xml"):
            root = lower_tags(limits.read_xml(file))
            if root.tag != "annotation":
                self.ignore("XML files that are not Pascal VOC, ignored", files.relative(file))
                continue
            # Files get renamed, and the name inside is then stale.
            split, own, stated = (
                files.folder_split(file),
                Path(file).stem,
                root.findtext("filename", "").strip(),
            )
            guess = (
                own + Path(stated).suffix if stem_key(stated) == stem_key(own) != stated.casefold() else own
            )
            image = files.find_image(guess, file, split)
            if not (image := image or files.find_image(stated, file, split)):
                self.missing(stated or own, file)
                continue
            boxes = [
                _read_object(each, f"{file}, object {i}") for i, each in enumerate(root.iter("object"), 1)
            ]
            size = stated_size(root.findtext("size/width"), root.findtext("size/height"))
            for name in self._listed_in(lists, file, image, files) or [split or files.folder_split(image)]:
                yield Page(image, boxes, file, name, size)

    def _listed_in(
        self, lists: dict[str, dict[str, set[str]]], file: str, image: str, files: Files
    ) -> list[str]:
        for top, splits in lists.items():
            if file.startswith(top):
                keys = {stem_key(Path(file).stem), stem_key(image)}
                names = {name for name, members in splits.items() if keys & members}
                if not names:
                    self.ignore("images in no list of ImageSets, used for training", files.relative(image))
                return sorted({split_named(name) for name in names - {"trainval"}}) or ["train"]
        return []

    @classmethod
    def write(cls, folder: Path, pages: Sequence[Page]) -> None:
        (folder / "annotations").mkdir()
        for page in pages:
            objects = "".join(
                f"<object><name>{box.label}</name><bndbox>"
                + "".join(f"<{tag}>{value}</{tag}>" for tag, value in zip(_CORNERS, box.corners, strict=True))
                + "</bndbox></object>"
                for box in page.boxes
            )
            (folder / "annotations" / f"{Path(page.image).stem}.xml").write_text(
                f"<annotation>{objects}</annotation>"
            )


def _read_lists(files: Files) -> dict[str, dict[str, set[str]]]:
    """For each folder that has ImageSets, the members of its lists by name."""
    lists: dict[str, dict[str, set[str]]] = defaultdict(dict)
    for file in files.ending(".txt"):
        if (match := _LIST.fullmatch(file)) and split_named(match[2]):
            lines = (line.replace("\\", "/") for _, line in read_lines(file))
            lists[match[1]][match[2].lower()] = {stem_key(line) for line in lines}
    return lists


def _read_object(element: Element, where: str) -> Box:
    name, corners = element.findtext("name", "").strip(), element.find("bndbox")
    if not name or corners is None:
        raise ZooError(f"{where}: it has no <{'bndbox' if name else 'name'}>. Mend or remove the object.")
    x1, y1, x2, y2 = (number(corners.findtext(tag, corners.get(tag)), f"<{tag}>", where) for tag in _CORNERS)
    attributes = ((each.findtext("name"), each.findtext("value")) for each in element.iter("attribute"))
    return Box(name, (x1, y1, x2, y2), is_set(element.findtext("difficult")) or has_ignore_flag(attributes))
