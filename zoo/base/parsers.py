"""Readers of text, JSON, TOML and XML that keep to the limits."""

import codecs
import functools
import json
import logging
import os
import re
import tomllib
from array import array
from itertools import accumulate
from pathlib import Path
from typing import Any, Literal
from xml.etree.ElementTree import Element, ParseError, XMLPullParser

from zoo.base.limits import ANNOTATION_BYTES, CONFIG_BYTES, NESTING, check_nesting, too_deep
from zoo_trainer.errors import ZooError

Kind = Literal["annotation", "config"]
_CHUNK = 1 << 16
_WIDE = [f"utf-{bits}{order}" for bits in (16, 32) for order in ("", "-le", "-be")]
_ENCODINGS = ["ascii", "utf-8", "utf-8-sig", *_WIDE, "cp1252"]


def read_bytes(path: str | Path, kind: Kind = "annotation") -> bytes:
    """A file's bytes, within the limit of its `kind`: "annotation" or "config"."""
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
    import chardet  # slow to start

    encoding = chardet.detect(data, include_encodings=_ENCODINGS, max_bytes=len(data) or 1)["encoding"]
    if encoding == "Windows-1252" and not data.decode("utf-8", "ignore").isascii():
        encoding = None  # refused below: it is damaged UTF-8 or a mix, which Windows-1252 would garble
    try:
        text = data.decode(encoding or "utf-8")
    except UnicodeDecodeError as error:
        line = data.count(b"\n", 0, error.start) + 1
        raise ZooError(f"{name}, line {line}: this is not utf-8 text. Save it as UTF-8.") from error
    if "\0" in text:
        raise ZooError(
            f"{name} is not a text file: it holds zero bytes. Check the path, or save it as UTF-8."
        )
    if encoding == "Windows-1252":
        _warn_of_encoding(Path(str(name)).parent)
    return text


@functools.cache  # once for a folder, which may hold a file for each image
def _warn_of_encoding(folder: Path) -> None:
    logging.getLogger("zoo").warning(
        f"Text in {folder} is not UTF-8 and was read as Windows-1252. If names look wrong, save it as UTF-8."
    )


def read_json(path: str | Path, kind: Kind = "annotation") -> Any:
    """A parsed JSON file, within the limits on its size and nesting."""
    return parse_json(read_text(path, kind), path)


def parse_json(text: str | bytes, name: object) -> Any:
    """`name` says where the text came from: a file, a URL or "boxes.odgt, line 7"."""
    data = text.encode() if isinstance(text, str) else text.removeprefix(codecs.BOM_UTF8)
    if _json_is_deeper(data, NESTING.value):
        raise too_deep(name)
    try:
        return json.loads(data)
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
    """A parsed TOML file, within the limits on its size and nesting."""
    return parse_toml(read_text(path, kind), path)


def parse_toml(text: str, name: object) -> dict[str, Any]:
    """Parsed TOML text, within the limit on nesting. `name` is for messages."""
    # The parser's time is quadratic in the parts of a dotted key, so those are counted first.
    part = r"""[ \t]*+(?:[\w-]++|"(?:[^"\\\n]|\\.)*+"|'[^'\n]*+')[ \t]*+\."""
    if re.search(rf"(?:^|[\[{{,])(?:{part}){{{min(NESTING.value, 10_000)}}}", text, re.MULTILINE):
        raise too_deep(name)
    try:
        values = tomllib.loads(re.sub(r"\r\n?", "\n", text))
    except RecursionError:
        raise too_deep(name) from None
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
                    raise too_deep(path)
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
