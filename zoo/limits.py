"""Limits on what is read, set above real use, and readers of text, JSON, TOML and XML that keep to them."""

import codecs
import functools
import json
import logging
import math
import os
import re
import tomllib
from array import array
from collections.abc import Mapping
from dataclasses import dataclass
from itertools import accumulate
from pathlib import Path
from typing import Any, Literal
from xml.etree.ElementTree import Element, ParseError, XMLPullParser

import msgspec

from zoo_trainer.errors import SampleError, ZooError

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

Kind = Literal["annotation", "config"]
_MULTIPLES = {"": 1, "k": 10**3, "m": 10**6, "g": 10**9, "t": 10**12}
_CHUNK = 1 << 16


@dataclass(frozen=True)
class Limit:
    """A number that the environment variable `variable` overrides, written as 8000000, 8e6, 8M or 8MB."""

    variable: str
    default: int
    unit: str

    @property
    def value(self) -> int:
        text = os.environ.get(self.variable, "").strip()
        if not text:
            return self.default
        parts = re.fullmatch(r"(\d+(?:\.\d+)?(?:e\d\d?)?) ?([kmgt]?)b?", text.lower().replace("_", ""))
        number = float(parts[1]) * _MULTIPLES[parts[2]] if parts else 0
        if not 1 <= number < math.inf:
            raise ZooError(f"{self.variable} is '{text}'. Set it to a number of {self.unit}: 500, 8M or 2G.")
        return int(number)

    def refusal(self, finding: str) -> str:
        return (
            f"{finding}, past the limit of {self.value:,} {self.unit}. "
            f"If it is meant to be so, set the environment variable {self.variable} higher."
        )


PIXELS = Limit("ZOO_MAX_PIXELS", 400 * 10**6, "pixels")
CONFIG_BYTES = Limit("ZOO_MAX_CONFIG_BYTES", 16 * 10**6, "bytes")
ANNOTATION_BYTES = Limit("ZOO_MAX_ANNOTATION_BYTES", 4 * 10**9, "bytes")
NESTING = Limit("ZOO_MAX_NESTING", 64, "levels")
UNPACKED_BYTES = Limit("ZOO_MAX_UNPACKED_BYTES", 2 * 10**12, "bytes")
UNPACKED_RATIO = Limit("ZOO_MAX_UNPACKED_RATIO", 200, "times its own size")


def check_pixels(width: int, height: int, name: object) -> None:
    """Refuse an image by the size in its header, before it is decoded."""
    if width * height > PIXELS.value:
        raise SampleError(PIXELS.refusal(f"{name} has {width:,} x {height:,} pixels"))


def check_nesting(value: Any, name: object) -> None:
    """Refuse lists and mappings that are nested too deeply, or contain themselves."""
    level = [value]
    for _ in range(NESTING.value + 1):
        containers = {id(item): item for item in level if isinstance(item, Mapping | list | tuple)}
        if not containers:
            return
        level = [
            child
            for item in containers.values()
            for child in (item.values() if isinstance(item, Mapping) else item)
        ]
    raise _too_deep(name)


def _too_deep(name: object) -> ZooError:
    return ZooError(NESTING.refusal(f"{name} is nested too deeply"))


def read_bytes(path: str | Path, kind: Kind = "annotation") -> bytes:
    limit = CONFIG_BYTES if kind == "config" else ANNOTATION_BYTES
    most = limit.value
    try:
        with open(path, "rb") as file:
            size = os.fstat(file.fileno()).st_size
            if size > most:
                raise ZooError(limit.refusal(f"The {kind} file {path} has {size:,} bytes"))
            chunks = [file.read(size)]
            while chunk := file.read(_CHUNK):  # a pipe states no size
                chunks.append(chunk)
                size += len(chunk)
                if size > most:
                    raise ZooError(limit.refusal(f"The {kind} file {path} goes on"))
    except OSError as error:
        raise ZooError(f"Cannot read the {kind} file {path}: {error.strerror}. Check the path.") from error
    return b"".join(chunks)


def read_text(path: str | Path, kind: Kind = "annotation") -> str:
    """The file's text, with its line ends as they are; see `decode`."""
    return decode(read_bytes(path, kind), path)


def decode(data: bytes, name: object) -> str:
    """UTF-8, UTF-16 or UTF-32, with or without a byte-order mark; else Windows-1252, with a warning."""
    encoding = json.detect_encoding(data)
    try:
        text = data.decode(encoding)
    except UnicodeDecodeError as error:
        # Valid UTF-8 beside the bad byte means damage or a mix, which Windows-1252 would garble.
        if encoding != "utf-8" or not _may_be_windows_1252(data):
            line = data.count(b"\n", 0, error.start) + 1
            raise ZooError(f"{name}, line {line}: this is not {encoding} text. Save it as UTF-8.") from error
        _warn_of_encoding(Path(str(name)).parent)
        text = data.decode("cp1252")
    if "\0" in text:
        raise ZooError(
            f"{name} is not a text file: it holds zero bytes. Check the path, or save it as UTF-8."
        )
    return text


def _may_be_windows_1252(data: bytes) -> bool:
    return data.decode("utf-8", "ignore").isascii() and not re.search(rb"[\x81\x8d\x8f\x90\x9d]", data)


@functools.cache  # once for a folder, which may hold a file for each image
def _warn_of_encoding(folder: Path) -> None:
    logging.getLogger("zoo").warning(
        f"Text in {folder} is not UTF-8 and was read as Windows-1252. If names look wrong, save it as UTF-8."
    )


def read_json(path: str | Path, kind: Kind = "annotation") -> Any:
    data = read_bytes(path, kind)
    plain = data.isascii() and b"\0" not in data[:4]  # spares two copies of a large file
    return parse_json(data if plain else decode(data, path), path)


def parse_json(text: str | bytes, name: object) -> Any:
    """`name` says where the text came from: a file, a URL or "boxes.odgt, line 7"."""
    data = text.encode() if isinstance(text, str) else text.removeprefix(codecs.BOM_UTF8)
    if _json_is_deeper(data, NESTING.value):
        raise _too_deep(name)
    try:
        try:
            return msgspec.json.decode(data)
        except msgspec.DecodeError:
            return json.loads(data)  # slower, but it reads NaN and knows the line of a mistake
    except json.JSONDecodeError as error:
        place = f"line {error.lineno}, " if "\n" in error.doc.strip() else ""
        cause = f"{error.msg} ({place}column {error.colno})" if data.strip() else "it is empty"
        raise ZooError(f"{name} is not valid JSON: {cause}. Mend it, or export it again.") from error
    except (ValueError, RecursionError) as error:
        raise ZooError(f"{name} cannot be read as JSON: {error}. Mend it, or export it again.") from error


_BRACKET_STEPS = bytes.maketrans(b"[{]}", b"\x01\x01\xff\xff")
_ALL_BUT_STRUCTURE = bytes(set(range(256)) - set(b'[]{}"'))


def _json_is_deeper(data: bytes, most: int) -> bool:
    """Counts the brackets outside strings: walking the parsed values would take longer than parsing."""
    if b"\\" in data:
        data = data.replace(b"\\\\", b"").replace(b'\\"', b"")
    structure = data.translate(_BRACKET_STEPS, _ALL_BUT_STRUCTURE).replace(b'""', b"")
    steps = array("b", re.sub(rb'"[^"]*"?', b"", structure))
    return any(map(most.__lt__, accumulate(steps)))


def read_toml(path: str | Path, kind: Kind = "config") -> dict[str, Any]:
    return parse_toml(read_text(path, kind), path)


def parse_toml(text: str, name: object) -> dict[str, Any]:
    # The parser's time is quadratic in the parts of a dotted key, so those are counted first.
    part = r"""[ \t]*+(?:[\w-]++|"(?:[^"\\\n]|\\.)*+"|'[^'\n]*+')[ \t]*+\."""
    if re.search(rf"(?:^|[\[{{,])(?:{part}){{{min(NESTING.value, 10_000)}}}", text, re.MULTILINE):
        raise _too_deep(name)
    try:
        values = tomllib.loads(re.sub(r"\r\n?", "\n", text))
    except RecursionError:
        raise _too_deep(name) from None
    except ValueError as error:
        hint = "Put text in quotes, and a path with backslashes in single quotes."
        raise ZooError(f"{name} is not valid TOML: {error}. {hint}") from error
    check_nesting(values, name)
    return values


def read_xml(path: str | Path, kind: Kind = "annotation") -> Element:
    """The root element. Entity declarations are refused: a few lines of them can expand to gigabytes."""
    text = _decode_xml(read_bytes(path, kind), path)
    if "<!ENTITY" in text:
        raise ZooError(f"{path} declares XML entities, which are never expanded. Write their text in place.")
    # Nothing may precede the declaration, so blank lines move behind it, where they still count as lines.
    text = re.sub(r"\A(\s+)(<\?xml[^>]*>)", r"\2\1", text, count=1)
    parser: Any = XMLPullParser(("start", "end"))
    root, depth, most = None, 0, NESTING.value
    try:
        for start in range(0, len(text), _CHUNK):
            parser.feed(text[start : start + _CHUNK])
            for event, element in parser.read_events():
                root = element if root is None else root
                depth += 1 if event == "start" else -1
                if depth > most:
                    raise _too_deep(path)
        parser.close()
    except ParseError as error:
        raise ZooError(f"{path} is not valid XML: {error}. Mend it, or export it again.") from error
    return next(parser.read_events())[1] if root is None else root


def _decode_xml(data: bytes, name: object) -> str:
    declared = re.match(rb"""\s*<\?xml[^>]*encoding\s*=\s*["']([\w.-]+)""", data)
    # A declaration that can be read as ASCII is not UTF-16, whatever it says.
    if not declared or declared[1].lower().startswith(b"utf"):
        return decode(data, name)
    encoding = declared[1].decode()
    try:
        return data.decode(encoding)
    except (LookupError, UnicodeError) as error:
        raise ZooError(
            f"{name} cannot be read as {encoding}, which it declares. Save it as UTF-8."
        ) from error
