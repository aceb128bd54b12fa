"""Unpacking that cannot leave its folder or fill the disk.

- Folders that only wrap the data are stepped into: `pets.zip` with `pets/train/...` is read as `train/...`.
- An entry or link that leads outside the archive's folder refuses the whole archive, as does a cut or damaged
  one.
- Devices, pipes and `__MACOSX` are left out and counted. Owners and permissions are not restored.
- Archives inside an archive stay packed. Unpack ImageNet's tar of per-class tars yourself.
"""

import errno
import gzip
import hashlib
import logging
import lzma
import os
import posixpath
import re
import shutil
import tarfile
import zipfile
import zlib
from collections import defaultdict
from pathlib import Path

from zoo import limits
from zoo.base.cache import cache_folder
from zoo.downloads.locking import Progress, locked
from zoo.downloads.members import Member, members, stated_size
from zoo_trainer.errors import ZooError, listing

_SUFFIX = re.compile(r"\.(zip|tar|tgz|tbz2|txz|tar\.(gz|bz2|xz))$", re.IGNORECASE)
_ANY_RATIO_BYTES = 10**9  # blank masks compress a thousandfold, and this much does no harm
_LIST = ".files"
_ENTRY_BYTES = 512  # so that empty files count too
_DAMAGE = (tarfile.TarError, zipfile.BadZipFile, zlib.error, lzma.LZMAError, gzip.BadGzipFile, EOFError)
_DISK_ERRORS = {errno.ENOSPC, errno.EDQUOT, errno.EROFS, errno.EFBIG}

log = logging.getLogger("zoo")


class DamagedArchive(ZooError):
    pass


def is_archive(path: str | Path) -> bool:
    """By the name: checkpoints and spreadsheets are zip files too."""
    return _SUFFIX.search(Path(path).name) is not None and not Path(path).is_dir()


def unpack(archive: str | Path) -> Path:
    """The folder in the cache that holds a tar or zip file's contents. A changed archive gets a new one."""
    archive = Path(archive)
    try:
        status = archive.stat()
    except OSError as error:
        raise ZooError(f"Cannot read the archive {archive}: {error.strerror}. Check the path.") from error
    identity = os.fsencode(f"{archive.resolve()} {status.st_size} {status.st_mtime_ns}")
    home = cache_folder("unpacked") / hashlib.sha256(identity).hexdigest()[:24]
    folder = home / (_SUFFIX.sub("", archive.name).lstrip(".") or "archive")
    if _is_whole(folder):
        return folder
    with locked(home, f"unpacking {archive}") as progress:
        if not _is_whole(folder):
            log.info(f"Unpacking {archive} into {folder}")
            partial = home / ".partial"
            shutil.rmtree(partial, ignore_errors=True)  # what a killed process left
            partial.mkdir()
            try:
                _Extraction(archive, partial.resolve(), progress).run()
                _put_in_place(partial, folder)
            finally:
                shutil.rmtree(partial, ignore_errors=True)
    return folder


def _names(folder: Path) -> set[str]:
    start = len(str(folder)) + 1
    return {os.path.join(top[start:], name) for top, _, files in os.walk(folder) for name in files}


def _is_whole(folder: Path) -> bool:
    """Cleaners of scratch disks delete old files one by one. A folder with no list is an older release's."""
    try:
        listed = os.fsdecode(folder.with_name(_LIST).read_bytes())
    except FileNotFoundError:
        return folder.is_dir()
    return folder.is_dir() and _names(folder).issuperset(filter(None, listed.split("\0")))


def _put_in_place(partial: Path, folder: Path) -> None:
    """A folder that is there gets only what it lacks, since a run may be reading it."""
    names = _names(partial)
    folder.with_name(_LIST).write_bytes(os.fsencode("\0".join(names)))
    if not folder.is_dir():
        partial.rename(folder)
        return
    for name in names - _names(folder):
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (partial / name).rename(folder / name)


class _Extraction:
    def __init__(self, archive: Path, root: Path, progress: Progress) -> None:
        self.archive = archive
        self.root = root
        self.progress = progress
        self.size = 0
        self.most = limits.UNPACKED_BYTES.value
        self.most_by_ratio = max(_ANY_RATIO_BYTES, limits.UNPACKED_RATIO.value * archive.stat().st_size)
        self.free = shutil.disk_usage(root).free
        self.symlinks: list[tuple[Path, Member]] = []
        self.notes: dict[str, list[str]] = defaultdict(list)

    def run(self) -> None:
        try:
            self._check_size(stated_size(self.archive))
            for member in members(self.archive):
                self._add(member)
            self._make_symlinks()
        except (*_DAMAGE, ValueError, OSError, NotImplementedError) as error:
            if getattr(error, "errno", None) in _DISK_ERRORS:
                raise
            cause = "it is not a tar or zip file" if "\n" in str(error) else error
            finding = f"Cannot unpack {self.archive}: {cause}."
            if not isinstance(error, _DAMAGE):
                raise ZooError(f"{finding} Unpack it yourself, and give the folder.") from error
            raise DamagedArchive(
                f"{finding} If it is damaged or incomplete, delete it and get it again; otherwise unpack it "
                "yourself, and give the folder."
            ) from error
        for note, names in self.notes.items():
            log.warning(f"{self.archive.name}: {note}: {len(names):,} ({listing(names, 3)})")

    def _check_size(self, size: int) -> None:
        if size <= min(self.most, self.most_by_ratio, self.free):
            return
        finding = f"{self.archive} unpacks to at least {size:,} bytes"
        if size > self.most:
            raise ZooError(limits.UNPACKED_BYTES.refusal(finding))
        if size > self.most_by_ratio:
            raise ZooError(limits.UNPACKED_RATIO.refusal(finding))
        raise ZooError(
            f"{finding}, but {self.root.parent} has {self.free:,} free. "
            "Make room there, or set ZOO_CACHE to another folder."
        )

    def _add(self, member: Member) -> None:
        path = self._inside(member.name, member)
        self.size += _ENTRY_BYTES + member.size
        self._check_size(self.size)
        self.progress.advance(self.size - member.size)
        if member.kind == "folder":
            if "__MACOSX" not in member.name.split("/"):
                path.mkdir(parents=True, exist_ok=True)
        elif "__MACOSX" in member.name.split("/"):
            self.notes["macOS metadata left out"].append(member.name)
        elif member.kind == "special":
            self.notes["devices and pipes left out"].append(member.name)
        elif member.kind == "symlink":
            self.symlinks.append((path, member))
        else:
            self._write(path, member)

    def _write(self, path: Path, member: Member) -> None:
        original = self._inside(member.link, member)
        if member.kind == "hardlink" and original == path:  # tar's way to list one file twice
            return
        path.parent.mkdir(parents=True, exist_ok=True)
        if path.exists():
            self.notes["files replaced by a later one of the same name"].append(member.name)
            path.unlink()
        if member.open is None:
            path.hardlink_to(original)
            return
        with member.open() as source, path.open("xb") as target:
            while chunk := source.read(1 << 20):
                target.write(chunk)
                self.progress.advance(self.size - member.size + target.tell())

    def _make_symlinks(self) -> None:
        """Last, so that no file is ever written through one."""
        for path, member in self.symlinks:
            self._inside(posixpath.join(posixpath.dirname(member.name), member.link), member)
            self._check_resolves_inside(path.parent, member)
            path.parent.mkdir(parents=True, exist_ok=True)
            path.symlink_to(member.link)
        for path, member in self.symlinks:  # a later link can change where an earlier one leads
            self._check_resolves_inside(path, member)

    def _inside(self, name: str, member: Member) -> Path:
        normal = posixpath.normpath(name)
        if re.match(r"[/\\]|[A-Za-z]:", normal) or ".." in re.split(r"[/\\]", normal):
            raise self._escape(member)
        return self.root / normal

    def _check_resolves_inside(self, path: Path, member: Member) -> None:
        # A path too long to resolve is an error here, where `realpath` alone would leave the rest unresolved.
        try:
            resolved = os.path.realpath(path, strict=True)
        except FileNotFoundError:
            resolved = os.path.realpath(path)
        if not Path(resolved).is_relative_to(self.root):
            raise self._escape(member)

    def _escape(self, member: Member) -> ZooError:
        entry = f"{member.name!r}, a link to {member.link!r}," if member.link else repr(member.name)
        return ZooError(
            f"{self.archive} was not unpacked: its entry {entry} leads outside the archive's folder. "
            "If you trust it, unpack it yourself, and give the folder."
        )
