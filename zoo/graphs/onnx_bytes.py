"""Two uses of an ONNX file's protobuf encoding, which spare importing onnx and parsing all the weights."""

import io
import mmap
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import BinaryIO

# The numbers of fields in onnx.proto.
_MODEL_GRAPH, _MODEL_METADATA, _GRAPH_OUTPUT, _NAME, _KEY, _VALUE = 7, 14, 12, 1, 1, 2
_NUMBER, _BYTES = 0, 2  # the kinds of field that a model has


def metadata_of(path: Path) -> dict[str, str]:
    """Its `metadata_props`. A damaged file raises a `ValueError`."""
    with path.open("rb") as file:
        entries = [file.read(size) for number, size in _fields(file) if number == _MODEL_METADATA]
    return dict(map(_key_and_value, entries))


def with_outputs(path: Path, names: Sequence[str]) -> bytes:
    """The model, with these values of its graph as further outputs. Protobuf merges what is appended."""
    outputs = b"".join(_field(_GRAPH_OUTPUT, _field(_NAME, name.encode())) for name in names)
    with path.open("rb") as file, mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ) as content:
        return b"".join([content, _field(_MODEL_GRAPH, outputs)])  # mapped, so that it is copied only once


def _key_and_value(entry: bytes) -> tuple[str, str]:
    stream = io.BytesIO(entry)
    texts = {number: stream.read(size).decode() for number, size in _fields(stream)}
    return texts.get(_KEY, ""), texts.get(_VALUE, "")


def _fields(stream: BinaryIO) -> Iterator[tuple[int, int]]:
    """The number and size of each field of bytes, with the stream at its start."""
    end, place = stream.seek(0, io.SEEK_END), 0
    while stream.seek(place) < end:
        (number, kind), value = divmod(_read_number(stream), 8), _read_number(stream)
        place = stream.tell() + (value if kind == _BYTES else 0)
        if kind not in (_NUMBER, _BYTES) or place > end:
            raise ValueError("its fields do not fit its length")
        if kind == _BYTES:
            yield number, value


def _read_number(stream: BinaryIO) -> int:
    """Seven bits a byte, the lowest first. The eighth says that more follow."""
    value = 0
    for shift in range(0, 70, 7):
        byte = stream.read(1) or b"\x80"
        value |= (byte[0] & 0x7F) << shift
        if byte[0] < 0x80:
            return value
    raise ValueError("a number in it does not end")


def _field(number: int, content: bytes) -> bytes:
    return _number(8 * number + _BYTES) + _number(len(content)) + content


def _number(value: int) -> bytes:
    return bytes([value]) if value < 0x80 else bytes([value & 0x7F | 0x80]) + _number(value >> 7)
