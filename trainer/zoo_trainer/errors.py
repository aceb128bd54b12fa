"""Errors whose message is meant for the user, and near matches to put in them."""

import difflib
import re
from collections.abc import Iterable

# Control characters but the tab and the line feed, other line breaks, overrides of direction, and surrogates.
_UNPRINTABLE = re.compile(r"[\x00-\x08\x0b-\x1f\x7f-\x9f\u2028-\u202e\ud800-\udfff]")


class ZooError(Exception):
    """A problem that the user can mend. The message names the cause and the next step."""


class SampleError(ZooError):
    """One sample cannot be read. Training names it, counts it and goes on, up to `max_bad_share`."""


class Interrupted(ZooError):
    """A signal stopped the run, after it was saved."""

    def __init__(self, message: str, signal_number: int = 2) -> None:
        super().__init__(message)
        self.signal_number = signal_number


def suggest(word: str, known: Iterable[str]) -> str:
    """A sentence that offers the near matches of `word`, or a short list whole. It starts with a space."""
    names = sorted(set(known))
    near = difflib.get_close_matches(word.lower(), names, n=3, cutoff=0.6)
    near += [name for name in names if word and word.lower() in name and name not in near]
    if near:
        return f" Did you mean {' or '.join(near[:3])}?"
    return f" Choose from {', '.join(names)}." if 0 < len(names) <= 12 else ""


def listing(items: Iterable[object], limit: int = 5) -> str:
    """The first few items, and a count of the rest."""
    names = [str(item) for item in items]
    rest = f" and {len(names) - limit:,} more" if len(names) > limit else ""
    return one_line(", ".join(names[:limit])) + rest


def printable(text: str) -> str:
    """Spell out what a terminal would obey or cannot encode: file and class names may hold anything."""
    return _UNPRINTABLE.sub(lambda match: match[0].encode("unicode_escape").decode(), text)


def one_line(text: str) -> str:
    return printable(text).replace("\n", "\\n")
