"""The one video reader and writer, on PyAV, whose wheels carry their own FFmpeg.

    video = Video("in.mp4")
    with VideoWriter("out.mp4", like=video) as writer:
        for frame in video.frames(stride=2):
            writer.write(255 - frame.pixels, frame.time, frame.duration)

Importing this package needs neither PyAV nor torch.
"""

from zoo.video.colour import BT709, HDR10, Colour, Format
from zoo.video.files import SUFFIXES, is_video_name
from zoo.video.image_sequence import ImageSequence
from zoo.video.reader import Frame, Video
from zoo.video.writer import VideoWriter

__all__ = [
    "BT709",
    "HDR10",
    "SUFFIXES",
    "Colour",
    "Format",
    "Frame",
    "ImageSequence",
    "Video",
    "VideoWriter",
    "is_video_name",
]
