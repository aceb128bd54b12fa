"""What a video's code values mean, and the way from them to arrays."""

import functools
import struct
from dataclasses import dataclass
from typing import Any, Literal

import numpy as np

from zoo.video.files import pyav

# "rgb" is uint8 for an ordinary screen. The others are the file's own code values with chroma at full
# size, as uint8 and as uint16 in 0..1023.
Format = Literal["rgb", "yuv8", "yuv10"]
LAYOUTS = {"rgb": "rgb24", "yuv8": "yuv444p", "yuv10": "yuv444p10le"}

# The numbers are those of ITU-T H.273, which FFmpeg and the codecs share.
MATRICES = {"bt709": 1, "fcc": 4, "bt601": 6, "smpte240m": 7, "bt2020": 9}
PRIMARIES = {"bt709": 1, "bt470bg": 5, "smpte170m": 6, "bt2020": 9, "p3": 12}
TRANSFERS = {"bt709": 1, "srgb": 13, "pq": 16, "hlg": 18}
_MATRIX_NAMES = {5: "bt601", 10: "bt2020"} | {code: name for name, code in MATRICES.items()}
_LIMITED, _FULL = 1, 2

_TO_BT709 = {
    "bt2020": [[1.6605, -0.5876, -0.0728], [-0.1246, 1.1329, -0.0083], [-0.0182, -0.1006, 1.1187]],
    "p3": [[1.2249, -0.2249, 0.0], [-0.0421, 1.0421, 0.0], [-0.0196, -0.0786, 1.0983]],
}
_WHITE_NITS = 203  # diffuse white in HDR, from ITU-R BT.2408
_KNEE = 0.6  # light above this share of white is compressed


@dataclass(frozen=True)
class Colour:
    matrix: str = "bt709"
    full_range: bool = False
    primaries: str = "bt709"
    transfer: str = "bt709"
    mastering_display: str = ""  # HDR10's static metadata, as x265 spells it
    light_level: str = ""

    @property
    def hdr(self) -> bool:
        return self.transfer in ("pq", "hlg")

    @property
    def range_code(self) -> int:
        return _FULL if self.full_range else _LIMITED


BT709 = Colour()
HDR10 = Colour("bt2020", False, "bt2020", "pq")


def side_data(frame: Any, kind: str) -> bytes:
    entry = frame.side_data.get(kind)
    return b"" if entry is None else bytes(entry)


def colour_of(frame: Any) -> Colour:
    """From a decoded frame's tags. An untagged one is taken as players take it: BT.709 if HD, else BT.601."""
    jpeg = frame.format.name.startswith("yuvj")
    high_definition = max(frame.width, frame.height) >= 1280 or min(frame.width, frame.height) > 576
    guess = "bt709" if high_definition and not jpeg else "bt601"
    full_range = jpeg or frame.color_range == _FULL
    return Colour(
        "bt709" if _is_rgb(frame) else _MATRIX_NAMES.get(frame.colorspace, guess),
        full_range and not _is_rgb(frame),
        next((name for name, code in PRIMARIES.items() if code == frame.color_primaries), "bt709"),
        next((name for name, code in TRANSFERS.items() if code == frame.color_trc), "bt709"),
        _mastering_display(side_data(frame, "MASTERING_DISPLAY_METADATA")),
        ",".join(map(str, np.frombuffer(side_data(frame, "CONTENT_LIGHT_LEVEL")[:8], np.uint32))),
    )


def _is_rgb(frame: Any) -> bool:
    return frame.format.is_rgb or frame.format.has_palette


def _mastering_display(data: bytes) -> str:
    if len(data) < 88 or not all(fields := struct.unpack("22i", data[:88])[1:20:2]):
        return ""
    numerators = struct.unpack("20i", data[:80])[::2]
    *points, darkest, brightest = (n / d for n, d in zip(numerators, fields, strict=True))
    red, green, blue, white = (
        f"({round(x * 50000)},{round(y * 50000)})" for x, y in zip(points[::2], points[1::2], strict=True)
    )
    return f"G{green}B{blue}R{red}WP{white}L({round(brightest * 10000)},{round(darkest * 10000)})"


class Converter:
    """Changes the layout and size of frames whose YUV side is in `colour`."""

    def __init__(self, colour: Colour) -> None:
        self.colour = colour
        self._scaler = pyav().video.reformatter.VideoReformatter()
        flags = pyav().video.reformatter.Interpolation
        # FFmpeg's default repeats chroma samples and rounds down, which darkens by a level or two.
        self._flags = flags.BICUBIC | flags.ACCURATE_RND | flags.FULL_CHR_H_INT | flags.FULL_CHR_H_INP

    def convert(self, frame: Any, layout: str, size: tuple[int, int] | None = None) -> Any:
        matrix = {"bt709": "itu709", "bt601": "itu601"}.get(self.colour.matrix, self.colour.matrix)
        return self._scaler.reformat(
            frame,
            *(size or (None, None)),
            format=layout,
            src_colorspace=matrix,
            dst_colorspace=matrix,
            src_color_range=_FULL if _is_rgb(frame) else self.colour.range_code,
            dst_color_range=_FULL if layout.startswith("rgb") else self.colour.range_code,
            interpolation=self._flags,
            threads=1,
        )

    def to_array(self, frame: Any, format: Format, size: tuple[int, int]) -> np.ndarray:
        """(height, width, 3). It may share the decoder's memory."""
        if format == "rgb" and self.colour.hdr:
            return _tone_map(self.convert(frame, "rgb48le", size).to_ndarray(), self.colour)
        converted = self.convert(frame, LAYOUTS[format], size)
        if format == "rgb":
            return converted.to_ndarray()
        return np.stack(_planes(converted, np.dtype("u1" if format == "yuv8" else "<u2")), axis=-1)


def to_frame(pixels: np.ndarray, format: Format) -> Any:
    frame = pyav().VideoFrame
    if format == "rgb":
        return frame.from_ndarray(np.ascontiguousarray(pixels), "rgb24")
    frame = frame(pixels.shape[1], pixels.shape[0], LAYOUTS[format])
    for channel, plane in enumerate(_planes(frame, pixels.dtype)):
        plane[:] = pixels[..., channel]
    return frame


def _planes(frame: Any, dtype: np.dtype) -> list[np.ndarray]:
    return [np.frombuffer(plane, dtype).reshape(frame.height, -1)[:, : frame.width] for plane in frame.planes]


@functools.cache
def _light_table(transfer: str) -> np.ndarray:
    """Displayed light for each 16-bit signal value, with diffuse white at 1 (ITU-R BT.2100)."""
    signal = np.linspace(0, 1, 65536)
    if transfer == "pq":
        root = signal ** (32 / 2523)
        nits = 10000 * (np.maximum(root - 107 / 128, 0) / (2413 / 128 - 2392 / 128 * root)) ** (8192 / 1305)
    else:
        bright = (np.exp((signal - 0.55991073) / 0.17883277) + 0.28466892) / 12
        nits = 1000 * np.where(signal <= 0.5, signal**2 / 3, bright) ** 1.2
    return (nits / _WHITE_NITS).astype(np.float32)


def _tone_map(signal: np.ndarray, colour: Colour) -> np.ndarray:
    """HDR as an ordinary screen should show it. Taken as it is, it looks grey to people and to nets."""
    light = _light_table(colour.transfer)[signal]
    if colour.primaries in _TO_BT709:
        light = np.maximum(light @ np.array(_TO_BT709[colour.primaries], np.float32).T, 0)
    # All three channels shrink by one factor, which keeps the hue.
    peak = np.maximum(np.maximum(light[..., :1], light[..., 1:2]), np.maximum(light[..., 2:], _KNEE))
    excess = peak - _KNEE
    light *= (_KNEE + excess / (1 + excess / (1 - _KNEE))) / peak
    return (light ** (1 / 2.4) * 255 + 0.5).astype(np.uint8)
