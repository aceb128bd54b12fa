"""Checksums, whole or as short as publishers give them."""

import hashlib
from dataclasses import dataclass
from pathlib import Path

from zoo.downloads.locking import Progress


@dataclass(frozen=True)
class Checksum:
    digits: str = ""  # the first of them, or all; with none, any file will do
    algorithm: str = "sha256"

    def __bool__(self) -> bool:
        return bool(self.digits)

    def __str__(self) -> str:
        is_short = len(self.digits) < 2 * hashlib.new(self.algorithm, usedforsecurity=False).digest_size
        name = "MD5" if self.algorithm == "md5" else "SHA-256"
        return f"{name} {'starts with' if is_short else 'is'} {self.digits}"

    def of(self, path: Path, progress: Progress | None = None) -> str:
        """As many digits of the file's own."""
        return digest_of(path, self.algorithm, progress)[: len(self.digits)] if self else ""


def digest_of(path: Path, algorithm: str = "sha256", progress: Progress | None = None) -> str:
    digest = hashlib.new(algorithm, usedforsecurity=False)
    with path.open("rb") as file:
        while chunk := file.read(1 << 20):
            digest.update(chunk)
            if progress:
                progress.advance(file.tell())
    return digest.hexdigest()
