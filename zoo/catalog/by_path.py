"""Makes a Python file importable under a name that spells its path, so that other processes find it too.

Unpickling one of the file's classes imports this module first, as the parent of that name.
"""

import importlib.util
import os
import sys
import zlib
from importlib.machinery import ModuleSpec
from pathlib import Path
from types import ModuleType
from typing import Any

__path__: list[str] = []


class _Finder:
    def find_spec(self, name: str, *_: Any) -> ModuleSpec | None:
        parent, _dot, code = name.rpartition(".")
        if parent != __name__:
            return None
        path = os.fsdecode(bytes.fromhex(code.partition("_")[0]))
        # The file may import its neighbours. They come last, so that none can hide a library.
        if (folder := os.path.dirname(path)) not in sys.path:
            sys.path.append(folder)
        return importlib.util.spec_from_file_location(name, path)


sys.meta_path.append(_Finder())


def import_file(path: Path) -> ModuleType:
    """An edited file is a new module."""
    code = f"{os.fsencode(os.path.abspath(path)).hex()}_{zlib.crc32(path.read_bytes()):x}"
    return importlib.import_module(f"{__name__}.{code}")
