"""Decoding a file into upright 8-bit pixels."""

import functools
import importlib
import io
import os
import warnings
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import BinaryIO

from PIL import ExifTags, Image, UnidentifiedImageError

from zoo import limits
from zoo.base.extras import require
from zoo.images import deep, reduced_cache
from zoo.images.colour import to_mode
from zoo_trainer.errors import SampleError, ZooError


@dataclass(frozen=True)
class Encoded:
    """The bytes of an image file, and what messages call it: a member of an archive, say."""

    data: bytes = field(repr=False)
    name: str


Source = str | Path | bytes | Encoded | Image.Image

_LARGE = 1_000_000  # pixels; a smaller image decodes too quickly to be worth the disk
# Pillow reads more, but some of the rest run outside programs, as EPS does.
_FORMATS = {  # with the start of the name of Pillow's module for each
    "JPEG": "Jpeg",
    "PNG": "Png",
    "WEBP": "WebP",
    "BMP": "Bmp",
    "GIF": "Gif",
    "TIFF": "Tiff",
    "JPEG2000": "Jpeg2K",
    "PPM": "Ppm",
    "AVIF": "Avif",
}
_HEIF_BRANDS = (b"heic", b"heix", b"heim", b"heis", b"hevc", b"hevx", b"mif1", b"msf1")
_TURNS = {
    2: Image.Transpose.FLIP_LEFT_RIGHT,
    3: Image.Transpose.ROTATE_180,
    4: Image.Transpose.FLIP_TOP_BOTTOM,
    5: Image.Transpose.TRANSPOSE,
    6: Image.Transpose.ROTATE_270,
    7: Image.Transpose.TRANSVERSE,
    8: Image.Transpose.ROTATE_90,
}


def read_image(source: Source, *, mode: str = "RGB", min_side: int = 0, cache: bool = False) -> Image.Image:
    """The image as a viewer shows it: upright, 8 bits a channel, and over white unless `mode` has alpha.

    `min_side` allows a smaller image whose shorter side is still that long, which is much quicker for photos.
    `cache` keeps such reductions of large files on disk; it never changes a pixel.
    A file that cannot be read raises a `SampleError` that names it.
    """
    if isinstance(source, Image.Image):
        with _blaming(getattr(source, "filename", "") or "the image"):
            return _upright_pixels(source, mode, reduce_to=0, owned=False)
    with _file(source) as (file, name):
        image, entry = _open(file, name), None
        large = image.width * image.height >= _LARGE and 0 < 2 * min_side <= min(image.size)
        if cache and large and isinstance(source, str | Path):
            entry = reduced_cache.entry_for(os.path.abspath(source), os.fstat(file.fileno()), mode, min_side)
            if stored := reduced_cache.load(entry, mode):
                return stored
        if min_side:
            image.draft(None, (min_side, min_side))
        image = _upright_pixels(image, mode, reduce_to=min_side if large else 0, owned=True)
    if entry:
        reduced_cache.store(entry, image)
    return image


def upright_size(source: Source) -> tuple[int, int]:
    """The width and height that `read_image` gives at full size, from the header alone."""
    if isinstance(source, Image.Image):
        return _upright_size(source)
    with _file(source) as (file, name):
        return deep.tiff_size(file, name) if deep.is_tiff(_start(file)) else _upright_size(_open(file, name))


def read_values(source: Source) -> deep.Values | None:
    """Upright and as stored, for a file that has more than `read_image` shows."""
    if isinstance(source, Image.Image):
        return deep.values_of(source)
    with _file(source) as (file, name):
        if deep.is_tiff(start := _start(file)):
            return deep.tiff_values(file, name)
        if not deep.may_be_deep(start):
            return None
        image = _open(file, name)
        turn = _TURNS.get(_orientation(image))
        return deep.values_of(image if turn is None else image.transpose(turn), is_16_bits=True)


def has_more_pages(source: Source) -> bool:
    if isinstance(source, Image.Image):
        return False
    with _file(source) as (file, _):
        return deep.is_tiff(_start(file)) and deep.has_more_pages(file)


def read_preview(source: Source, min_side: int) -> Image.Image:
    """In RGB, to look at or to compare: an image of over 8 bits keeps its contrast."""
    values = read_values(source)
    return values.preview().convert("RGB") if values else read_image(source, min_side=min_side)


def name_of(source: Source) -> str:
    return (
        source.name
        if isinstance(source, Encoded)
        else str(source)
        if isinstance(source, str | Path)
        else "The image"
    )


def _upright_size(image: Image.Image) -> tuple[int, int]:
    width, height = image.size
    if _orientation(image) < 5:
        return width, height
    if tags := getattr(image, "tag_v2", None):  # whether a TIFF's size is turned already varies with Pillow
        width, height = tags[ExifTags.Base.ImageWidth], tags[ExifTags.Base.ImageLength]
    return height, width


def _upright_pixels(image: Image.Image, mode: str, reduce_to: int, owned: bool) -> Image.Image:
    turn = None if image.format == "TIFF" else _TURNS.get(_orientation(image))  # Pillow turns a TIFF itself
    image.load()
    pixels = to_mode(image, mode)
    if reduce_to and (factor := min(pixels.size) // reduce_to) > 1:
        pixels = pixels.reduce(factor)
    if turn is not None:
        pixels = pixels.transpose(turn)
    if pixels is image and not owned:
        pixels = image.copy()
    pixels.info = {}  # or a second reader would turn it again
    return pixels


def _orientation(image: Image.Image) -> int:
    try:
        # Not the PNG reader's own `getexif`, which decodes the whole image.
        value = Image.Image.getexif(image).get(ExifTags.Base.Orientation)
    except Exception:  # damaged metadata does not damage the picture
        return 1
    return int(value) if value in _TURNS else 1


@contextmanager
def _file(source: str | Path | bytes | Encoded) -> Iterator[tuple[BinaryIO, str]]:
    if isinstance(source, bytes):
        source = Encoded(source, f"an image of {len(source):,} bytes")
    if isinstance(source, Encoded):
        with _blaming(source.name):
            yield io.BytesIO(source.data), source.name
    elif isinstance(source, str | Path):
        with _blaming(str(source)), open(source, "rb") as file:
            yield file, str(source)
    else:
        raise ZooError(
            f"Cannot read a {type(source).__name__} as an image. Pass a path, bytes or a PIL image."
        )


@contextmanager
def _blaming(name: str) -> Iterator[None]:
    try:
        yield
    except (ZooError, MemoryError):
        raise
    except Image.DecompressionBombError as error:
        raise SampleError(limits.PIXELS.refusal(f"{name} is too large")) from error
    except Exception as error:  # decoders raise nearly any type for a damaged file
        if isinstance(error, UnidentifiedImageError):
            cause = "it is damaged, or not an image in a known format"
        else:
            cause = getattr(error, "strerror", None) or str(error).strip().rstrip(".") or type(error).__name__
        raise SampleError(f"Cannot read {name}: {cause}. Replace or remove it.") from error


def _start(file: BinaryIO) -> bytes:
    start = file.read(32)
    file.seek(0)
    return start


def _open(file: BinaryIO, name: str) -> Image.Image:
    """The image with its header read. The content tells the format, since suffixes often lie."""
    start = _start(file)
    if not start:
        raise SampleError(f"Cannot read {name}: the file is empty. Replace or remove it.")
    if start.startswith(b"version https://git-lfs"):
        raise SampleError(f"Cannot read {name}: it is a Git LFS pointer. Run `git lfs pull` in its folder.")
    formats = _prepare_pillow()
    if start[4:8] == b"ftyp" and start[8:12] in _HEIF_BRANDS and b"avif" not in start:
        require("pillow_heif", "heic", f"Reading {name}").register_heif_opener()
        formats = ("HEIF",)
    if Image.MAX_IMAGE_PIXELS is not None:  # Pillow's lower limit would refuse what ours allows
        Image.MAX_IMAGE_PIXELS = max(Image.MAX_IMAGE_PIXELS, limits.PIXELS.value)
    try:
        image = Image.open(file, formats=formats)
    except UnidentifiedImageError:
        if not deep.is_tiff(start):
            raise
        file.seek(0)
        if (values := deep.tiff_values(file, name)) is None:
            raise
        return values.preview()  # Pillow has no mode for its bands
    limits.check_pixels(image.width, image.height, name)
    return image


@functools.cache
def _prepare_pillow() -> tuple[str, ...]:
    """Silence the warnings about what is handled here, and return the formats that this Pillow has."""
    warnings.filterwarnings("ignore", category=Image.DecompressionBombWarning)
    warnings.filterwarnings("ignore", category=UserWarning, module=r"PIL\.(Tiff|Jpeg)ImagePlugin")
    for module in _FORMATS.values():  # `Image.init` would import five times as many
        with suppress(ImportError):
            importlib.import_module(f"PIL.{module}ImagePlugin")
    return tuple(name for name in _FORMATS if name in Image.OPEN)
