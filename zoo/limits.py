"""Limits on what is read, and the readers that keep to them: the public names of `zoo.base`."""

from zoo.base.limits import ANNOTATION_BYTES as ANNOTATION_BYTES
from zoo.base.limits import CONFIG_BYTES as CONFIG_BYTES
from zoo.base.limits import NESTING as NESTING
from zoo.base.limits import PIXELS as PIXELS
from zoo.base.limits import UNPACKED_BYTES as UNPACKED_BYTES
from zoo.base.limits import UNPACKED_RATIO as UNPACKED_RATIO
from zoo.base.limits import Limit, check_nesting, check_pixels
from zoo.base.parsers import (
    decode,
    parse_json,
    parse_toml,
    read_bytes,
    read_json,
    read_text,
    read_toml,
    read_xml,
)

__all__ = [
    "Limit",
    "check_nesting",
    "check_pixels",
    "decode",
    "parse_json",
    "parse_toml",
    "read_bytes",
    "read_json",
    "read_text",
    "read_toml",
    "read_xml",
]
