"""From what a list calls a file to the file."""

from collections.abc import Callable, Collection, Iterable
from typing import Any

from zoo.files.names import name_key
from zoo_trainer.errors import ZooError, listing


class Locator:
    """Finds among `names`, whatever the slashes, the letter case, and which of `suffixes` is given, if any.

    `any_zeros` takes 7 for 007, as spreadsheets write it.
    """

    def __init__(self, names: Collection[str], suffixes: Iterable[str], *, any_zeros: bool = False) -> None:
        self._names, self._suffixes, self._any_zeros = names, tuple(suffixes), any_zeros
        # By the stem, and by the folder too: frames have a namesake in every folder.
        self._indexes: dict[int, dict[str, list[str]]] = {}

    def matches(self, listed: str) -> list[str]:
        """Where one path ends the other, so that a missing cat/1.jpg never becomes dog/1.jpg."""
        wanted = self._parts(listed)
        depth = min(len(wanted), 2)
        if depth not in self._indexes:
            index = self._indexes[depth] = {}
            for name in self._names:
                index.setdefault("/".join(self._parts(name)[:depth]), []).append(name)
        found = (n for at in range(depth) for n in self._indexes[depth].get("/".join(wanted[: at + 1]), ()))
        return [name for name in found if len(wanted) < 3 or all(map(str.__eq__, wanted, self._parts(name)))]

    @staticmethod
    def choose(found: Collection[str], rank: Callable[[str], Any], subject: str, advice: str) -> str | None:
        """The one of the highest rank. A tie is an error about `subject`, never a guess."""
        if len(found) > 1:
            ranks = {name: rank(name) for name in found}
            top = max(ranks.values())
            found = [name for name in ranks if ranks[name] == top]
        if len(found) > 1:
            raise ZooError(f"{subject} could be {listing(sorted(found), 3)}. {advice}")
        return next(iter(found), None)

    def _parts(self, path: str) -> list[str]:
        """The stem, and then the folders from the nearest."""
        *folders, name = name_key(path).replace("\\", "/").split("/")
        stem = name.rpartition(".")[0] if name.endswith(self._suffixes) else name
        stem = stem.lstrip("0") if self._any_zeros and stem.isdecimal() else stem
        return [stem, *(folder for folder in reversed(folders) if folder not in ("", "."))]
