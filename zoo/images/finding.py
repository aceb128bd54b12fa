"""Which files of a folder are images."""

SUFFIXES = (
    *(".jpg", ".jpeg", ".jpe", ".jfif", ".png", ".webp", ".avif", ".heic", ".heif", ".hif"),
    *(".bmp", ".gif", ".tif", ".tiff", ".jp2", ".pbm", ".pgm", ".ppm", ".pnm"),
)


def is_image_name(name: str) -> bool:
    """Whether a file counts as an image, judged by its name."""
    return name.lower().endswith(SUFFIXES)
