"""Long lists of strings that loader processes can share."""

from collections.abc import Iterable, Iterator

import numpy as np


class PackedStrings:
    """Strings in one buffer. Reading a list touches its reference counts, so each forked worker copies it."""

    def __init__(self, strings: Iterable[str], prefix: str = "") -> None:
        encoded = [string.encode("utf-8", "surrogatepass") for string in strings]
        self._offsets = np.zeros(len(encoded) + 1, np.int64)
        np.cumsum(np.fromiter(map(len, encoded), np.int64, len(encoded)), out=self._offsets[1:])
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
        index = range(len(self))[index]
        start, end = self._offsets[index : index + 2]
        return self._prefix + self._buffer[start:end].decode("utf-8", "surrogatepass")

    def __iter__(self) -> Iterator[str]:
        offsets = self._offsets.tolist()
        for index in range(len(self)):
            encoded = self._buffer[offsets[index] : offsets[index + 1]]
            yield self._prefix + encoded.decode("utf-8", "surrogatepass")
