"""What every fetch of a URL shares."""

import base64
import os
import re
from urllib.parse import quote, unquote, urlsplit
from urllib.request import Request


def is_offline() -> bool:
    return os.environ.get("ZOO_OFFLINE", "").lower() not in ("", "0", "false")


def shown(url: str) -> str:
    """The URL for messages and logs, without the password and the query, which may hold a token."""
    return re.sub(r"\?.+", "?...", re.sub(r"(?<=://)[^/]*@", "", url))


def without_secrets(text: str) -> str:
    """With each URL in it as `shown`, for text that gets passed on."""
    return re.sub(r"\b\w+://[^\s\"]+", lambda url: shown(url[0]), text)


def request_for(url: str) -> Request:
    parts = urlsplit(url)
    credentials, _, host = parts.netloc.rpartition("@")
    keep = "/%:@!$&'()*+,;=?[]"
    parts = parts._replace(netloc=host, path=quote(parts.path, keep), query=quote(parts.query, keep))
    request = Request(parts.geturl(), headers={"User-Agent": "zoo", "Accept-Encoding": "identity"})
    if credentials:
        token = base64.b64encode(unquote(credentials).encode()).decode()
        request.add_unredirected_header("Authorization", f"Basic {token}")
    return request
