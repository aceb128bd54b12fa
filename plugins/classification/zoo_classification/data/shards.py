"""WebDataset shards of labelled images.

The label of `0001.jpg` is in `0001.cls`, or is the `label` field of `0001.json`, where a list means several
labels. `--set label_key=NAME` names another suffix or field. A shard's name or folder gives its split.
"""

import io
import tarfile
import zlib
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from zoo import PackedStrings, ZooError, images, limits, listing, shards
from zoo.tables import whole_number
from zoo_classification.data import examples
from zoo_classification.data.layout import contents, split_in, split_of_file, unwrap
from zoo_classification.data.parts import Labels, Part
from zoo_classification.data.source import LabelledImageSource

_LABEL_MEMBERS = ("cls", "class", "label", "cls.txt", "json", "txt")
_LABEL_FIELDS = ("label", "labels", "cls", "class", "class_name", "category")


@dataclass
class ShardImages:
    store: shards.Shards
    rows: np.ndarray  # of the samples in `store`
    kinds: np.ndarray  # each image's suffix, as a position in `suffixes`
    suffixes: list[str]

    def __len__(self) -> int:
        return len(self.rows)

    def __getitem__(self, index: int) -> images.Encoded:
        row, suffix = int(self.rows[index]), self.suffixes[self.kinds[index]]
        return images.Encoded(self.store.read(row, suffix), self.store.describe(row, suffix))


class ImageShards(LabelledImageSource):
    @classmethod
    def recognises(cls, path: Path) -> bool:
        """Compressed shards and pipes too, so that their refusal gives the reason."""
        if path.is_dir():
            return any(map(cls.recognises, _shards_in(unwrap(path))[:3]))
        if not path.is_file() or path.name.endswith(".tar.zst"):
            return True
        suffixes = shards.first_suffixes(path) if path.name.lower().endswith(shards.SUFFIXES) else set()
        return bool(_image_suffixes(suffixes)) and not suffixes.isdisjoint(_LABEL_MEMBERS)

    @classmethod
    def sample(cls, folder: Path) -> Path:
        for split, samples in examples.patterns().items():
            with tarfile.open(folder / f"{split}-000000.tar", "w") as archive:
                for number, (png, label) in enumerate(samples):
                    for suffix, data in (("png", png), ("cls", label.encode())):
                        member = tarfile.TarInfo(f"{number:04}.{suffix}")
                        member.size = len(data)
                        archive.addfile(member, io.BytesIO(data))
        return folder

    def index(self) -> dict[str, Part]:
        files = _shards_in(self.folder) if self.path.is_dir() else [self.folder / self.path.name]
        if self.path.is_dir():
            for file in contents(self.folder)[1]:
                if file not in files:
                    self.left_out.append(("files that are not shards, ignored", file.name))
        by_split: dict[str, list[Path]] = {}
        for file in files:
            by_split.setdefault(split_of_file(file, self.folder) or "train", []).append(file)
        parts = {split: self._part(shards.Shards(found)) for split, found in by_split.items()}
        if not (parts := {split: part for split, part in parts.items() if len(part.names)}):
            raise ZooError(
                f"{self.path} has no .tar shard with an image and a label for each sample, such as 1.jpg "
                "and 1.cls. Name another label suffix or JSON field with --set label_key=NAME."
            )
        return parts

    def _part(self, store: shards.Shards) -> Part:
        suffixes = _image_suffixes(store.suffixes) or ["jpg"]
        sizes = np.stack([store.sizes(suffix) for suffix in suffixes])
        kinds, has_image = (sizes >= 0).argmax(axis=0), sizes.max(axis=0) >= 0
        key = self.options.label_key
        usual = next((suffix for suffix in _LABEL_MEMBERS if suffix in store.suffixes), "cls")
        member = key if key in store.suffixes else "json" if key else usual
        has_label = store.sizes(member) >= 0
        shard_names = [path.relative_to(self.folder).as_posix() for path in store.paths]
        rows, names, labels = [], [], []
        for row, sample in enumerate(store.keys):
            name = f"{shard_names[store.shard_of(row)]}/{sample}"
            label = self._label(store, row, member) if has_label[row] else None
            if not has_image[row] or label is None:
                self.ignore(f"samples without {'a label' if has_image[row] else 'an image'}, ignored", name)
            else:
                rows.append(row)
                names.append(f"{name}.{suffixes[kinds[row]]}")
                labels.append(label)
        if any(isinstance(label, list) for label in labels):
            found = Labels.several(label if isinstance(label, list) else [label] for label in labels)
        else:
            found = Labels.single(map(str, labels))
        kept = np.array(rows, np.int64)
        pictures = ShardImages(store, kept, kinds[kept], suffixes)
        # With its key, since many other pictures have the same size.
        keys = np.fromiter((zlib.crc32(ascii(store.keys[row]).encode()) for row in rows), np.uint32)
        stamps = keys ^ sizes[kinds[kept], kept].astype(np.uint32)
        return Part(PackedStrings(names), pictures, found, stamps=stamps)

    def _label(self, store: shards.Shards, row: int, member: str) -> str | list[str] | None:
        data = store.read(row, member)
        if member != "json":
            return _label_text(
                data.decode() if data.isascii() else limits.decode(data, store.describe(row, member))
            )
        value: Any = limits.parse_json(data, store.describe(row, member))
        if isinstance(value, dict):
            fields = [self.options.label_key] if self.options.label_key else _LABEL_FIELDS
            value = next((value[field] for field in fields if field in value), None)
        items = value if isinstance(value, list) else [value]
        if any(isinstance(item, dict | list) for item in items):
            raise ZooError(
                f"{store.describe(row, member)} has the label {listing(items, 2)[:80]}, which is no name or "
                "number. Choose another field with --set label_key=NAME."
            )
        texts = [text for item in items if item is not None and (text := _label_text(str(item)))]
        return texts if isinstance(value, list) else next(iter(texts), None)


def _label_text(text: str) -> str | None:
    text = whole_number(text.strip())
    return None if text in ("", "-1") else text  # -1 marks the unlabelled samples of a test split


def _image_suffixes(suffixes: list[str] | set[str]) -> list[str]:
    """Plain ones first: `jpg` is the image where `mask.png` is there too."""
    return sorted(
        (suffix for suffix in suffixes if images.is_image_name(f".{suffix}")),
        key=lambda suffix: ("." in suffix, suffix),
    )


def _shards_in(folder: Path) -> list[Path]:
    folders, files, _ = contents(folder)
    for child in folders:
        if split_in(child.name) or child.name.lower() in ("data", "shards"):
            files += contents(child)[1]
    return [file for file in files if file.name.lower().endswith(shards.SUFFIXES)]
