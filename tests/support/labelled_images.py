"""Small data sets on disk, and what the classification plugin's sources read from them."""

import importlib
import io
from dataclasses import dataclass

from PIL import Image

from zoo_classification import data

RECORDS = (data.SHARDS, data.TABLES, data.LISTS, data.FOLDERS)


def source_class(record):
    module, name = record.target.split(":")
    return getattr(importlib.import_module(module), name)


def png(shade=0, size=(12, 8)):
    file = io.BytesIO()
    Image.new("L", size, shade).save(file, "PNG")
    return file.getvalue()


def write_files(folder, *images, **texts):
    """Each image gets its own shade. In a keyword, `__` stands for `/` and the last `_` for `.`."""
    files = {name: png(number * 7 % 256) for number, name in enumerate(images)}
    files |= {".".join(name.replace("__", "/").rsplit("_", 1)): text for name, text in texts.items()}
    for name, content in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_bytes(content if isinstance(content, bytes) else content.encode())
    return folder


@dataclass
class Reading:
    source: str
    facts: dict
    splits: dict
    notes: str

    @property
    def labels(self):
        """By split and sample name, as class names."""

        def named(label):
            return (
                [named(item) for item in label] if isinstance(label, list) else self.facts["classes"][label]
            )

        return {
            name: {split.names[index]: named(split.samples[index][1]) for index in range(len(split.samples))}
            for name, split in self.splits.items()
        }


def read(path, facts=None, **options):
    fitting = [record for record in RECORDS if source_class(record).recognises(path)]
    record = max(fitting, key=lambda record: record.priority)
    source = source_class(record)(path, record.options(**options))
    facts = facts or source.facts()
    return Reading(record.name, facts, source.splits(facts), "\n".join(source.notes()))
