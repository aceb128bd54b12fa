"""A font for the captions on pictures."""

from contextlib import suppress
from functools import lru_cache

from PIL import ImageFont

Font = ImageFont.FreeTypeFont | ImageFont.ImageFont

# Pillow's own font has few letters beyond ASCII. These come with Linux, macOS or Windows.
_WIDE_FONTS = ("NotoSansCJK-Regular.ttc", "Arial Unicode.ttf", "msyh.ttc", "DejaVuSans.ttf", "arial.ttf")


def font_for(text: str, size: int) -> Font:
    """Pillow's own font for ASCII, and else the system's font with the most letters."""
    return _load(size, text.isascii())


@lru_cache(maxsize=32)
def _load(size: int, ascii_only: bool) -> Font:
    for name in () if ascii_only else _WIDE_FONTS:
        with suppress(OSError):
            return ImageFont.truetype(name, size)
    return ImageFont.load_default(size)
