"""Local copies of the registries at URLs, so that listings stay instant and work offline."""

import hashlib
import http.client
import logging
import os
import threading
import time
import urllib.request
from collections.abc import Callable
from concurrent.futures import Future
from pathlib import Path
from typing import TypeVar

from zoo.base.cache import cache_folder
from zoo.base.urls import is_offline, request_for, shown
from zoo_trainer.errors import ZooError

FRESH_SECONDS = 3600
TIMEOUT_SECONDS = 5
MAX_BYTES = 16 * 2**20

Parsed = TypeVar("Parsed")

log = logging.getLogger("zoo")


def read_url(url: str, parse: Callable[[Path], Parsed]) -> Parsed:
    """Parse a fresh enough copy of `url`. Only a download that parses replaces the last copy."""
    copy = cache_folder("registries") / f"{hashlib.sha256(url.encode()).hexdigest()[:16]}.json"
    if copy.exists() and time.time() - copy.stat().st_mtime < FRESH_SECONDS:
        return parse(copy)
    incoming = copy.with_suffix(f".{os.getpid()}.json")
    try:
        _download(url, incoming)
        parsed = parse(incoming)
        incoming.replace(copy)
    except ZooError as error:
        cause = str(error).replace(str(incoming), shown(url))
        if not copy.exists():
            raise ZooError(cause) from error
        log.warning("%s Using the copy from %s.", cause, time.ctime(copy.stat().st_mtime))
        return parse(copy)
    finally:
        incoming.unlink(missing_ok=True)
    return parsed


def _download(url: str, path: Path) -> None:
    if is_offline():
        raise ZooError(f"Cannot fetch {shown(url)}: ZOO_OFFLINE is set.")
    try:
        content = _requested(url).result(TIMEOUT_SECONDS)
        if len(content) > MAX_BYTES:
            raise ZooError(f"{shown(url)} is over {MAX_BYTES >> 20} MB, too large for a registry.")
        path.write_bytes(content)
    except (OSError, ValueError, http.client.HTTPException) as error:
        cause = str(error) or f"timed out after {TIMEOUT_SECONDS} s"
        raise ZooError(
            f"Cannot fetch {shown(url)}: {cause}. Check the address and the connection."
        ) from error


def _requested(url: str) -> Future[bytes]:
    """In a thread that can be left behind: a socket's time-out covers neither the look-up nor a trickle."""
    answer: Future[bytes] = Future()

    def request() -> None:
        try:
            with urllib.request.urlopen(request_for(url), timeout=TIMEOUT_SECONDS) as response:
                answer.set_result(response.read(MAX_BYTES + 1))
        except Exception as error:
            answer.set_exception(error)

    threading.Thread(target=request, daemon=True).start()
    return answer
