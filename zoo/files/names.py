"""How the names of files compare, and which of them stand for a split."""

import re
import unicodedata
from collections.abc import Container
from types import MappingProxyType

SPLIT_NAMES = MappingProxyType(
    dict.fromkeys(("train", "training"), "train")
    | dict.fromkeys(("val", "valid", "validation"), "val")
    | dict.fromkeys(("test", "testing"), "test")
)
_RARER_WORDS = {
    "trainval": "train",
    "dev": "val",
    "minival": "val",
    "validate": "val",
    "evaluation": "test",
    "holdout": "test",
}


def split_of(*names: str, also: Container[str] = (), eval_as: str = "") -> str:
    """The split of the first of `names` that is a split word, in any letter case, or "".

    A rarer word may as well be a class, so it counts only if it is in `also`. Fields disagree on `eval`.
    """
    for word in map(str.lower, names):
        rarer = eval_as if word == "eval" else _RARER_WORDS.get(word, "") if word in also else ""
        if split := SPLIT_NAMES.get(word, rarer):
            return split
    return ""


def name_key(name: str) -> str:
    """What is compared of a listed name and a file's: Windows ignores case, and macOS decomposes accents."""
    return unicodedata.normalize("NFC", name).casefold()


def natural_key(name: str) -> list[str | int]:
    """A sort key that puts `frame2` before `frame10`."""
    return [int(part) if part.isdecimal() else part for part in re.split(r"(\d+)", name)]
