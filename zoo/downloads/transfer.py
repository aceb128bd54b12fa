"""One HTTP download, retried and continued until it is whole.

- The connection is cut, or silent for 30 s: The download continues where it stopped, for as long as attempts
  gain something.
- The server answers 408, 425, 429, 500 or 502-504: Four more attempts, 0.5 to 4 s apart, or as `Retry-After`
  asks (up to 60 s).
- Any other error status, or a bad certificate: An error at once.
- The process is killed: The next process continues the partial file.
- The file changed on the server meanwhile: The download starts again. A part is continued only if an `ETag`,
  a `Last-Modified` date or your checksum can vouch for it.
- The checksum is wrong: An error with both checksums; nothing is kept.
- The URL gives a web page or an empty file: An error; nothing is kept.

`https_proxy`, `no_proxy` and `SSL_CERT_FILE` apply. A `user:password@` in the URL is sent as basic
authentication and is not passed on to a redirect.
"""

import http.client
import logging
import re
import socket
import ssl
import time
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from urllib.error import HTTPError, URLError
from urllib.request import build_opener

from zoo.base.urls import request_for
from zoo.downloads.locking import Progress

RETRY_SECONDS = (0.5, 1.0, 2.0, 4.0)  # the pauses after failures in a row that gained nothing
SILENCE_SECONDS = 30.0
_LONGEST_PAUSE = 60
_PASSING_STATUSES = {408, 425, 429, 500, 502, 503, 504}
_CHUNK = 1 << 20

log = logging.getLogger("zoo")


class TransferFailed(Exception):
    def __init__(self, cause: str, *, retries: int | None = None, pause: float = 0) -> None:
        super().__init__(cause)
        self.retries = len(RETRY_SECONDS) if retries is None else retries
        self.pause = pause


class Transfer:
    """Fills `partial`. A file beside it names the version of the bytes so far: an ETag or a date."""

    def __init__(self, url: str, partial: Path, progress: Progress, *, has_checksum: bool) -> None:
        self.url = url
        self.partial = partial
        self.continued = False
        self._version = partial.with_name(".version")
        self._progress = progress
        self._has_checksum = has_checksum

    def complete(self) -> None:
        failures, furthest = 0, self._size()
        while True:
            try:
                return self._attempt()
            except TransferFailed as failure:
                if self._offset() > furthest:
                    failures, furthest = 0, self._offset()
                if failures >= min(failure.retries, len(RETRY_SECONDS)):
                    raise
                log.info(f"The download failed ({failure}); trying again")
                time.sleep(max(RETRY_SECONDS[failures], failure.pause))
                failures += 1

    def discard(self) -> None:
        self.partial.unlink(missing_ok=True)
        self._version.unlink(missing_ok=True)

    def _size(self) -> int:
        return self.partial.stat().st_size if self.partial.exists() else 0

    def _known_version(self) -> str:
        return self._version.read_text("latin-1") if self._version.exists() else ""

    def _offset(self) -> int:
        """Where to continue. With neither version nor checksum, two files could be spliced unnoticed."""
        return self._size() if self._has_checksum or self._known_version() else 0

    def _attempt(self) -> None:
        offset = self._offset()
        total: int | None
        with self._open(offset) as response:
            if response.status == 206:
                total = self._total_of_range(response, offset)
                self.continued = True
            else:
                total = response.length
                self.discard()
                self._version.write_text(_version_of(response), "latin-1")
            with self.partial.open("ab") as file:
                while True:
                    with _network_errors():
                        chunk = response.read1(_CHUNK)
                    if not chunk:
                        break
                    file.write(chunk)
                    file.flush()  # what has arrived survives a kill
                    self._progress.advance(file.tell(), total)
        if total is not None and self._size() != total:
            raise TransferFailed(f"the connection ended after {self._size():,} of {total:,} bytes")

    def _open(self, offset: int) -> http.client.HTTPResponse:
        request = request_for(self.url)
        if offset:
            request.add_header("Range", f"bytes={offset}-")
            if version := self._known_version():
                request.add_header("If-Range", version)
        with _network_errors():
            try:
                return build_opener().open(request, timeout=SILENCE_SECONDS)
            except HTTPError as error:
                error.close()
                answer = error
        cause = f"the server answered {answer.code} {answer.reason}"
        if answer.code == 416 and offset:
            self.discard()
            raise TransferFailed(cause)
        if answer.code not in _PASSING_STATUSES:
            raise TransferFailed(cause, retries=0)
        asked = answer.headers.get("Retry-After", "")
        raise TransferFailed(cause, pause=min(int(asked), _LONGEST_PAUSE) if asked.isdecimal() else 0)

    def _total_of_range(self, response: http.client.HTTPResponse, offset: int) -> int:
        span = re.fullmatch(r"bytes (\d+)-\d+/(\d+)", response.headers.get("Content-Range", ""))
        known, sent = self._known_version(), _version_of(response)
        # Some servers ignore If-Range, so the version is compared here too.
        if not span or int(span[1]) != offset or (known and sent and known != sent):
            self.discard()
            raise TransferFailed("the server sent a part that does not continue the file")
        return int(span[2])


def _version_of(response: http.client.HTTPResponse) -> str:
    tag = response.headers.get("ETag", "")
    return tag if tag and not tag.startswith("W/") else response.headers.get("Last-Modified", "")


@contextmanager
def _network_errors() -> Iterator[None]:
    """Keeps the network's errors, which may pass, apart from the disk's."""
    try:
        yield
    except (OSError, http.client.HTTPException, ValueError) as error:
        cause = error.reason if isinstance(error, URLError) else error
        retries = None
        if isinstance(cause, ssl.SSLCertVerificationError | http.client.InvalidURL | ValueError | str):
            retries = 0
        elif isinstance(cause, socket.gaierror | ConnectionRefusedError | TimeoutError):
            retries = 1  # most likely offline, and the user should hear so soon
        raise TransferFailed(str(cause) or type(cause).__name__, retries=retries) from error
