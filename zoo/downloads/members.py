"""The entries of tar and zip archives, in one form."""

import functools
import re
import stat
import tarfile
import zipfile
from collections.abc import Callable, Iterator
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import IO, Any, Literal, Self

from zoo_trainer.errors import ZooError

_ZIP_ENCRYPTED, _ZIP_UTF8 = 0x1, 0x800
_LONGEST_LINK = 4096
_PART_OF_ONE_FILE = re.compile(r"[^/]+/(data\.pkl|archive_format)|\[Content_Types\]\.xml|mimetype")


@dataclass(frozen=True)
class Member:
    name: str
    kind: Literal["file", "folder", "symlink", "hardlink", "special"]
    size: int = 0
    link: str = ""
    open: Callable[[], IO[bytes]] | None = None


def is_zip(archive: Path) -> bool:
    """By the first bytes: `zipfile.is_zipfile` also accepts a tar whose last member is a zip."""
    with archive.open("rb") as file:
        return file.read(4) in (b"PK\x03\x04", b"PK\x05\x06")


def holds_files(file: Path) -> bool:
    """Whether its content is an archive's, and not that of a checkpoint, a spreadsheet or numpy's arrays."""
    try:
        if not is_zip(file):
            with tarfile.open(file) as tar:
                return tar.next() is not None
        with zipfile.ZipFile(file) as zipped:
            names = zipped.namelist()
    except zipfile.BadZipFile:
        return True  # so that unpacking names the damage
    except (OSError, EOFError, ValueError, tarfile.TarError):
        return False
    return not (any(map(_PART_OF_ONE_FILE.fullmatch, names)) or all(name.endswith(".npy") for name in names))


def members(archive: Path) -> Iterator[Member]:
    return _zip_members(archive) if is_zip(archive) else _tar_members(archive)


def stated_size(archive: Path) -> int:
    """The unpacked size where the archive has an index of it, else 0."""
    if not is_zip(archive):
        return 0
    with zipfile.ZipFile(archive) as zipped:
        return sum(entry.file_size for entry in zipped.infolist())


class _WholeTarInfo(tarfile.TarInfo):
    """`tarfile` takes a damaged or missing header for the end of the archive, and would lose the rest."""

    @classmethod
    def fromtarfile(cls, tar: tarfile.TarFile) -> Self:
        try:
            return super().fromtarfile(tar)
        except tarfile.HeaderError as error:
            if type(error).__name__ == "EOFHeaderError":
                raise
            raise tarfile.ReadError(str(error)) from error


def _tar_members(archive: Path) -> Iterator[Member]:
    tar: Any
    with tarfile.open(archive, "r:*", tarinfo=_WholeTarInfo) as tar:
        while entry := tar.next():
            tar.members.clear()  # a million headers would take a gigabyte
            if entry.isreg():
                yield Member(entry.name, "file", entry.size, open=functools.partial(tar.extractfile, entry))
            elif entry.issym() or entry.islnk():
                yield Member(entry.name, "symlink" if entry.issym() else "hardlink", link=entry.linkname)
            else:
                yield Member(entry.name, "folder" if entry.isdir() else "special")
        tar.fileobj.read(1 << 24)  # a compressed stream's checksum lies behind the padding


def _zip_members(archive: Path) -> Iterator[Member]:
    with zipfile.ZipFile(archive) as zipped:
        for entry in zipped.infolist():
            name = entry.filename.replace("\\", "/")  # as some Windows tools write them
            if not entry.flag_bits & _ZIP_UTF8:
                with suppress(UnicodeError):  # macOS writes UTF-8 without saying so
                    name = name.encode("cp437").decode()
            if entry.flag_bits & _ZIP_ENCRYPTED:
                raise ZooError(f"{archive} needs a password. Unpack it yourself, and give the folder.")
            if name.endswith("/"):
                yield Member(name, "folder")
            elif stat.S_ISLNK(entry.external_attr >> 16):
                with zipped.open(entry) as target:
                    yield Member(name, "symlink", link=target.read(_LONGEST_LINK).decode())
            else:
                yield Member(name, "file", entry.file_size, open=functools.partial(zipped.open, entry))
