"""A look at the start of a file, to tell its format."""

from pathlib import Path

from zoo_trainer.errors import ZooError


def peek(path: str | Path, size: int = 4096) -> str:
    """The first `size` bytes, to search for ASCII markers. Without its zero bytes, UTF-16 shows them too."""
    try:
        with open(path, "rb") as file:
            return file.read(size).replace(b"\0", b"").decode("utf-8-sig", "ignore")
    except OSError as error:
        raise ZooError(f"Cannot read {path}: {error.strerror}. Check its permissions.") from error
