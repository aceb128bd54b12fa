"""A user's files: listing, finding and recognising them, and whole writes. Imports no torch or numpy."""

from zoo.files.locating import Locator
from zoo.files.names import SPLIT_NAMES, name_key, natural_key, split_of
from zoo.files.sniffing import peek
from zoo.files.storing import cache_entry, cached, writing
from zoo.files.walking import find_files, is_hidden, walk

__all__ = [
    "SPLIT_NAMES",
    "Locator",
    "cache_entry",
    "cached",
    "find_files",
    "is_hidden",
    "name_key",
    "natural_key",
    "peek",
    "split_of",
    "walk",
    "writing",
]
