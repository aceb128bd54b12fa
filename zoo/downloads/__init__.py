"""Files by URL or registry name, and archives, kept in the cache."""

from zoo.downloads.archives import is_archive, unpack
from zoo.downloads.files import fetch, is_url
from zoo.downloads.locations import locate

__all__ = ["fetch", "is_archive", "is_url", "locate", "unpack"]
