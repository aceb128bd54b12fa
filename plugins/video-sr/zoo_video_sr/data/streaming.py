"""`predict`: footage through a model and into a video file, a few frames at a time.

Three or more numbered images of one size become a video, and any other image a PNG (for JSI a video of one
frame). HDR input is tone-mapped to SDR first.

At a cut the recurrence starts again, and interpolation holds the last frame instead of blending. It does so
at the end too, so n frames become 2n. `slomo` keeps the real frames as they are.
"""

import itertools
import logging
import time
from collections import deque
from collections.abc import Iterable, Iterator
from itertools import chain, groupby
from pathlib import Path
from typing import Any

import numpy as np
import torch
from PIL import Image
from torch import Tensor

from zoo import Job, SampleError, ZooError, listing
from zoo.video import HDR10, Frame, VideoWriter
from zoo_video_sr.base import Restorer
from zoo_video_sr.colour import HDR, SDR, to_codes
from zoo_video_sr.data.cuts import number_scenes
from zoo_video_sr.data.footage import Footage, is_image

_REPORT_SECONDS = 20
_log = logging.getLogger("zoo")


def convert(footage: Footage, job: Job) -> dict[str, Any]:
    """Write the model's output for `footage`, with its sound and its times. Return the JSON fields."""
    task, options, source = job.task, job.data_options, footage.video
    assert isinstance(task, Restorer)
    total, height, width, _ = footage.shape
    count = min(total, options.max_frames or total)
    if count < total:
        _log.warning("max_frames: only %d of the %d frames of %s are converted.", count, total, footage.path)
    if source and source.colour.hdr:
        _log.warning("%s is HDR. The model takes SDR, so it gets a tone-mapped copy.", footage.path)

    damaged: list[int] = []
    frames = _reporting(footage.frames(count, options.fps, damaged.append), count, footage.path)
    outputs = (
        output
        for _, scene in groupby(number_scenes(frames, options.scene_cuts), key=lambda pair: pair[0])
        for output in _restored(task, job, (frame for _, frame in scene), footage.format == "rgb")
    )
    if (first := next(outputs, None)) is None:
        raise SampleError(f"No frame of {footage.path} can be read. Replace it, or leave it out.")
    hdr = task.peak == HDR.peak
    if is_image(footage.path) and not hdr:
        path, written = job.output_path(footage.path, ".png"), 1
        Image.fromarray(first.pixels).save(path)
    else:
        path = job.output_path(footage.path, ".mp4")
        with VideoWriter(
            path,
            like=source,
            fps=task.rate * (source.fps if source else options.fps),
            format="yuv10" if hdr else "rgb",
            colour=HDR10 if hdr else None,
            crf=options.crf,
        ) as writer:
            for frame in chain([first], outputs):
                writer.write(frame.pixels, frame.time, frame.duration)
        written = writer.count
    fields = {
        "output": str(path),
        "frames": written,
        "width": width * task.scale,
        "height": height * task.scale,
    }
    if damaged:
        _log.warning("%s: left out damaged frames %s.", footage.path, listing(damaged))
        fields["damaged_frames"] = len(damaged)
    return fields


def _restored(task: Restorer, job: Job, scene: Iterable[Frame], rgb: bool) -> Iterator[Frame]:
    """`task.rate` frames in the time of each input. Nothing lies beyond a scene's last, so it is held."""
    slots: deque[tuple[float, float]] = deque()

    def inputs() -> Iterator[Tensor]:
        for frame in scene:
            duration = frame.duration / task.rate
            slots.extend((frame.time + part * duration, duration) for part in range(task.rate))
            codes = torch.from_numpy(np.array(frame.pixels.transpose(2, 0, 1), order="C"))
            image = codes[None].to(task.device) / 255
            yield to_codes(SDR.encode(image)) / 255 if rgb and task.peak == HDR.peak else image

    outputs, pixels = task.restore(inputs()), None
    for index in itertools.count():
        with job.autocast():
            output = next(outputs, None)
        if not slots:
            return
        if output is not None:
            pixels = _pixels(output, task.peak)
        assert pixels is not None
        yield Frame(index, *slots.popleft(), pixels)


def _pixels(output: Tensor, peak: int) -> np.ndarray:
    if not output.sum(dtype=torch.float32).isfinite():
        raise ZooError("The model's output is not finite. Its training may have diverged; lower --lr.")
    codes = to_codes(output[0], peak).permute(1, 2, 0).cpu().numpy()
    return codes if peak == 255 else codes.view(np.uint16)


def _reporting(frames: Iterable[Frame], count: int, path: Path) -> Iterator[Frame]:
    started = reported = time.monotonic()
    for frame in frames:
        if (now := time.monotonic()) - reported > _REPORT_SECONDS and frame.index:
            reported, left = now, (now - started) * (count / frame.index - 1)
            _log.info(
                "%s: frame %d of %d, about %.1f minutes to go.", path.name, frame.index, count, left / 60
            )
        yield frame
