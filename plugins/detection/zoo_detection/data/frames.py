"""Finding the image of a numbered frame, or cutting it from the video."""

import hashlib
import os
from collections.abc import Sequence
from pathlib import Path

from PIL import Image

from zoo import ZooError, cache_folder, listing, video
from zoo.annotations import Files
from zoo.files import natural_key, writing


def frame_files(frames: Sequence[int], files: Files, origin: str, split: str, source: str) -> dict[int, str]:
    """The image of each of the frames that the annotation file `origin` numbers, as far as there is one."""
    beside, videos = f"{os.path.dirname(origin)}/", files.ending(*video.SUFFIXES)
    named = {
        frame: image for frame in frames if (image := files.find_image(f"frame_{frame:06}", origin, split))
    }
    own_video = any(file.startswith(beside) for file in videos)
    if named and (not own_video or all(image.startswith(beside) for image in named.values())):
        return named
    for candidates in (
        [file for file in videos if Path(file).name == Path(source).name],
        [file for file in videos if Path(file).stem == Path(origin).stem],
        [file for file in videos if file.startswith(beside)],
        videos,
    ):
        if len(candidates) == 1:
            return _cut(candidates[0], frames)
    if videos:
        raise ZooError(
            f"{origin} could describe any of {listing(map(files.relative, videos))}. Name it after its video."
        )
    # A task that was made from photos numbers them in the order of their names.
    images = [image for image in files.images if image.startswith(beside)]
    if len(images) != len(frames):
        return {}
    if images != sorted(images, key=natural_key):
        raise ZooError(
            f"{origin} numbers its frames, but the images sort one way as text and another as numbers. "
            "Export as 'CVAT for images', which names each one."
        )
    return dict(zip(frames, images, strict=True))


def _cut(file: str, frames: Sequence[int]) -> dict[int, str]:
    status = os.stat(file)
    # These paths name the samples, so a stored run resumes only while the key stays as it is.
    key = hashlib.sha256(f"{file} {status.st_size} {status.st_mtime_ns}".encode()).hexdigest()[:24]
    folder, clip = cache_folder(f"frames/{key}"), video.Video(file)
    paths = {frame: folder / f"frame_{frame:06}.jpg" for frame in frames if frame < len(clip)}
    if absent := {frame for frame, path in paths.items() if not path.exists()}:
        for frame in clip.frames(min(absent), max(absent) + 1):
            if frame.index in absent:
                with writing(paths[frame.index], "Set ZOO_CACHE to a folder with room.") as partial:
                    Image.fromarray(frame.pixels).save(partial, quality=95)
    return {frame: path.as_posix() for frame, path in paths.items()}
