"""Makes a Python file importable under a name that spells its path, so that other processes find it too.

Unpickling one of the file's classes imports this module first, as the parent of that name.
"""

import importlib.util
import os
import re
import sys
import zlib
from importlib.machinery import ModuleSpec
from pathlib import Path
from types import ModuleType
from typing import Any

__path__: list[str] = []


class _Finder:
    """Knows FOLDER, a package for the file's relative imports, and FOLDER.FILE_CHECKSUM, both in hex."""

    def find_spec(self, name: str, *_: Any) -> ModuleSpec | None:
        code = re.fullmatch(rf"{re.escape(__name__)}\.((?:[0-9a-f]{{2}})+)(?:\.(\w+)_[0-9a-f]{{8}})?", name)
        if not code:
            return None
        folder = os.fsdecode(bytes.fromhex(code[1]))
        if code[2]:
            path = os.path.join(folder, os.fsdecode(bytes.fromhex(code[2])))
            return importlib.util.spec_from_file_location(name, path)
        # The file may import its neighbours and its project. They come last, so none can hide a library.
        sys.path += [each for each in dict.fromkeys([folder, os.getcwd()]) if each not in sys.path]
        spec = ModuleSpec(name, None, is_package=True)
        spec.submodule_search_locations = [folder]
        return spec


sys.meta_path.append(_Finder())


def import_file(path: Path) -> ModuleType:
    """Of an absolute path. An edited file is a new module."""
    folder, file = (os.fsencode(part).hex() for part in (path.parent, path.name))
    return importlib.import_module(f"{__name__}.{folder}.{file}_{zlib.crc32(path.read_bytes()):08x}")
