"""Downloaded files: their place in the cache and their checksums."""

import hashlib
import logging
import os
import re
from contextlib import suppress
from pathlib import Path
from urllib.parse import parse_qs, unquote, urlsplit
from urllib.request import url2pathname

from zoo.base.cache import cache_folder
from zoo.base.urls import is_offline, shown
from zoo.downloads.checksums import Checksum
from zoo.downloads.locking import Progress, locked
from zoo.downloads.transfer import Transfer, TransferFailed
from zoo_trainer.errors import ZooError

log = logging.getLogger("zoo")

_BINARY = (".zip", ".tar", ".gz", ".tgz", ".pt", ".pth", ".pyth", ".ckpt", ".bin", ".safetensors", ".onnx")
_WHOLE = 64  # digits of a SHA-256, which then stands for the file wherever it came from


def is_url(text: object) -> bool:
    """Whether a text is a URL, judged by its start."""
    return re.match(r"[a-z][a-z0-9+]+://", str(text), re.IGNORECASE) is not None


def fetch(url: str, *, sha256: str = "") -> Path:
    """The file at an http, https or file URL, downloaded once. The URL may end in `#sha256=...`."""
    url, sha256 = _split_checksum(url, sha256)
    return fetch_checked(url, Checksum(sha256))


def fetch_checked(url: str, checksum: Checksum) -> Path:
    if urlsplit(url).scheme == "file":
        return _local_file(url, checksum)
    address = (url + checksum.digits).encode("utf-8", "surrogateescape")
    key = checksum.digits if len(checksum.digits) == _WHOLE else hashlib.sha256(address).hexdigest()
    path = cache_folder("downloads") / key[:24] / _file_name(url)
    if _is_ready(path, checksum):
        return path
    with locked(path.parent, f"downloading {shown(url)}") as progress:
        if _is_ready(path, checksum) or _adopt(path, checksum, progress):
            return path
        try:
            if is_offline():
                raise TransferFailed("ZOO_OFFLINE is set")
            _download(url, path, checksum, progress)
        except TransferFailed as failure:
            raise ZooError(
                f"Cannot download {shown(url)}: {failure}. Check the address and the connection, or get the "
                f"file another way{f' (its {checksum})' if checksum else ''} and put it at {path}"
            ) from failure
    return path


def discard(path: Path) -> bool:
    """Remove a download that has proved bad. False for any other file, which stays."""
    with suppress(OSError):
        if _check_mark(path).exists() and path.parents[1] == cache_folder("downloads"):
            path.unlink()
            return True
    return False


def _split_checksum(url: str, sha256: str) -> tuple[str, str]:
    url, _, fragment = url.strip().partition("#")
    try:
        scheme = urlsplit(url).scheme
    except ValueError as error:
        raise ZooError(f"{shown(url)} is not a valid URL. Check the address.") from error
    if scheme not in ("http", "https", "file"):
        raise ZooError(f"Cannot download {shown(url)}. Give an http or https URL, or a local copy's path.")
    stated = parse_qs(fragment.lower(), keep_blank_values=True)
    if other := stated.keys() & {"md5", "sha1", "sha512"}:
        raise ZooError(f"{shown(url)} has a checksum of the kind {min(other)}. Give #sha256=... instead.")
    sums = {*stated.get("sha256", ()), *([sha256.strip().lower()] if sha256 else ())}
    if len(sums) > 1 or not all(re.fullmatch("[0-9a-f]{64}", text) for text in sums):
        raise ZooError(
            f"The checksum of {shown(url)} is given as '{' and '.join(sorted(sums))}'. "
            "Give one SHA-256 of 64 hexadecimal digits, as sha256sum prints it."
        )
    return url, sums.pop() if sums else ""


def _file_name(url: str) -> str:
    name = unquote(urlsplit(url).path).rstrip("/").rpartition("/")[2]
    return re.sub(r"[^\w.+-]+", "_", name, flags=re.ASCII)[-150:].lstrip(".") or "download"


def _local_file(url: str, checksum: Checksum) -> Path:
    path = Path(url2pathname(urlsplit(url).path))
    if not path.is_file():
        raise ZooError(f"There is no file at {url}. Check the path.")
    if (found := checksum.of(path)) != checksum.digits:
        raise _wrong_checksum(url, found, checksum.digits)
    return path


def _download(url: str, path: Path, checksum: Checksum, progress: Progress) -> None:
    log.info(f"Downloading {shown(url)}")
    transfer = Transfer(url, path.with_name(".partial"), progress, has_checksum=bool(checksum))
    try:
        transfer.complete()
        found = checksum.of(transfer.partial, progress)
        if found != checksum.digits and transfer.continued:  # the older part may be the wrong one
            transfer.discard()
            transfer.complete()
            found = checksum.of(transfer.partial, progress)
        if found != checksum.digits:
            raise _wrong_checksum(url, found, checksum.digits)
        if not checksum:
            _refuse_stand_in(url, transfer.partial, path)
    except ZooError:
        transfer.discard()
        raise
    with transfer.partial.open("rb+") as file:
        os.fsync(file.fileno())
    transfer.partial.replace(path)
    transfer.discard()
    _mark_checked(path)


def _refuse_stand_in(url: str, partial: Path, path: Path) -> None:
    """A login page or an empty answer must not stay in the cache as if it were the file."""
    with partial.open("rb") as file:
        start = file.read(512)
    if not start:
        raise ZooError(f"{shown(url)} gave an empty file. Check the address.")
    if start.lstrip().lower().startswith((b"<!doctype html", b"<html")) and "htm" not in path.suffix:
        raise ZooError(
            f"{shown(url)} gave a web page, not a file. Use the direct link, or download it with a "
            f"browser and put it at {path}"
        )
    if path.suffix.lower() in _BINARY and re.match(rb"\s*(\{\s*\"|<\?xml)[^\0]*\Z", start):
        answer = " ".join(start[:200].decode(errors="replace").split())
        raise ZooError(
            f"{shown(url)} gave a message, not the file: {answer}. Check the address, or try later."
        )


def _wrong_checksum(url: str, found: str, expected: str) -> ZooError:
    return ZooError(
        f"{shown(url)} has the checksum {found}, not {expected}, so it was not used. "
        "The file is damaged or has been replaced: ask its publisher, or correct the checksum."
    )


def _adopt(path: Path, checksum: Checksum, progress: Progress) -> bool:
    """Check a file that the user put in place, or that has changed since it was checked."""
    if not path.is_file():
        return False
    if (found := checksum.of(path, progress)) != checksum.digits:
        log.warning(f"{path} has the checksum {found}, not {checksum.digits}, so it will be downloaded again")
        return False
    _mark_checked(path)
    return True


def _stamp(path: Path) -> str:
    status = path.stat()
    return f"{status.st_size} {status.st_mtime_ns}"


def _check_mark(path: Path) -> Path:
    return path.with_name(f".{path.name}.checked")


def _mark_checked(path: Path) -> None:
    _check_mark(path).write_text(_stamp(path))


def _is_ready(path: Path, checksum: Checksum) -> bool:
    """Takes no lock and reads no content, so that a large or read-only cache is quick to use."""
    if not checksum:
        return path.is_file()
    with suppress(OSError):
        return _check_mark(path).read_text() == _stamp(path)
    return False
