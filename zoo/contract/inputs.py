"""The inputs of `predict`: files, the files in folders, texts and Python objects."""

import logging
import os
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

from zoo.contract.media import Text
from zoo.files import walk
from zoo_trainer.errors import ZooError, listing

log = logging.getLogger("zoo")


def gather_inputs(inputs: Any, texts: Sequence[Text], suffixes: Sequence[str]) -> list[Any]:
    items: list[Any] = []
    for item in inputs if isinstance(inputs, list | tuple | Iterator) else [inputs]:
        if isinstance(item, Text) or not isinstance(item, str | os.PathLike):
            items.append(item)
        elif not os.path.exists(path := Path(item).expanduser()):
            raise ZooError(f"There is no file or folder {item}. Check the path; words go after --text.")
        else:
            items += files_in(path, suffixes) if path.is_dir() and suffixes else [path]
    if not items and not texts:
        raise ZooError("There is nothing to predict. Give files or folders, or --text.")
    return [*items, *texts]


def files_in(folder: Path, suffixes: Sequence[str], quiet: bool = False) -> list[Path]:
    """The files with one of `suffixes`, at any depth, sorted, without hidden ones and runs' own."""
    found: list[Path] = []
    others: list[str] = []
    endings = tuple(suffixes)
    for prefix, _, names in walk(folder, once=True):
        for name in names:
            if name.lower().endswith(endings):
                found.append(folder / (prefix + name))
            else:
                others.append(name)
    if not found:
        raise ZooError(f"{folder} holds no file that this model reads ({listing(sorted(suffixes), 20)}).")
    if others and not quiet:
        log.info(f"{folder}: files of other kinds, ignored: {len(others):,} ({listing(others, 3)})")
    return found
