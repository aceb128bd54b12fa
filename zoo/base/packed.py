"""Long lists of strings that loader processes can share."""

from array import array
from collections.abc import Iterable, Iterator
from itertools import accumulate, pairwise


class PackedStrings:
    """Strings in one buffer. Reading a list touches its reference counts, so each forked worker copies it."""

    def __init__(self, strings: Iterable[str], prefix: str = "") -> None:
        encoded = [string.encode("utf-8", "surrogatepass") for string in strings]
        self._offsets = array("q", accumulate(map(len, encoded), initial=0))
        self._buffer = b"".join(encoded)
        self._prefix = prefix

    def with_prefix(self, prefix: str) -> "PackedStrings":
        """The same strings, each after `prefix`, in the same memory: names turned into paths."""
        view = PackedStrings((), prefix + self._prefix)
        view._offsets, view._buffer = self._offsets, self._buffer
        return view

    def __len__(self) -> int:
        return len(self._offsets) - 1

    def __getitem__(self, index: int) -> str:
        offsets = self._offsets
        index = range(len(offsets) - 1)[index]
        encoded = self._buffer[offsets[index] : offsets[index + 1]]
        return self._prefix + encoded.decode("utf-8", "surrogatepass")

    def __iter__(self) -> Iterator[str]:
        for start, end in pairwise(self._offsets):
            yield self._prefix + self._buffer[start:end].decode("utf-8", "surrogatepass")
