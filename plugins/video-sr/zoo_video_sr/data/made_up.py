"""Tiny data sets in each layout, of coloured discs that move over a ramp."""

from pathlib import Path

import h5py
import numpy as np
import torch
from PIL import Image

from zoo.video import VideoWriter
from zoo_video_sr.colour import HDR, SDR, sdr_to_hdr, to_codes
from zoo_video_sr.resample import reduce_bicubic


def scene(seed: int, frames: int = 7, height: int = 48, width: int = 64) -> np.ndarray:
    """uint8 RGB (frames, height, width, 3)."""
    random = np.random.default_rng(seed)
    time, y, x = (axis[..., None] for axis in np.ogrid[:frames, :height, :width])
    left, right = random.uniform(0, 255, (2, 3))
    picture = left + (right - left) * x / width
    for _ in range(12):
        (row, column), (down, across) = random.uniform(0, (height, width)), random.uniform(-0.7, 0.7, 2)
        distance = np.hypot(y - row - down * time, x - column - across * time)
        inside = (random.uniform(3, 10) - distance).clip(0, 1)
        picture = picture + inside * (random.uniform(0, 255, 3) - picture)
    return picture.round().astype(np.uint8)


def write_video(path: Path, frames: np.ndarray) -> Path:
    """Lossless; uint16 frames are HDR10."""
    with VideoWriter(path, format="rgb" if frames.dtype == np.uint8 else "yuv10", crf=0) as writer:
        for pixels in frames:
            writer.write(pixels)
    return path


def graded(frames: np.ndarray) -> np.ndarray:
    """uint16 HDR YUV for uint8 RGB."""
    return _packed(to_codes(sdr_to_hdr(_planar(frames), peak_nits=1000), HDR.peak)).astype(np.uint16)


def write_videos(folder: Path) -> Path:
    for seed in range(6):
        write_video(folder / f"discs-{seed}.mp4", scene(seed))
    return folder


def write_video_pairs(folder: Path) -> Path:
    for seed in range(3):
        frames = scene(seed, frames=5)
        write_video(folder / "sdr" / f"discs-{seed}.mp4", frames)
        write_video(folder / "hdr" / f"discs-{seed}.mp4", graded(frames))
    return folder


def write_vimeo(folder: Path) -> Path:
    names = [f"{seed + 1:05}/0001" for seed in range(7)]
    for seed, name in enumerate(names):
        (folder / "sequences" / name).mkdir(parents=True)
        for number, pixels in enumerate(scene(seed), 1):
            Image.fromarray(pixels).save(folder / "sequences" / name / f"im{number}.png")
    (folder / "sep_trainlist.txt").write_text("\n".join(names[:-1]) + "\n")
    (folder / "sep_testlist.txt").write_text(names[-1] + "\n")
    return folder


def write_mat(folder: Path) -> Path:
    frames = np.concatenate([scene(seed, frames=1) for seed in range(16)])
    small = _packed(to_codes(reduce_bicubic(SDR.encode(_planar(frames)), 2)))
    for name, codes in (("SDR", small), ("HDR", graded(frames))):
        with h5py.File(folder / f"{name}_discs.mat", "w") as file:
            file[f"{name}_data"] = codes.transpose(0, 3, 2, 1)
    return folder


def _planar(frames: np.ndarray) -> torch.Tensor:
    return torch.from_numpy(frames).permute(0, 3, 1, 2) / 255


def _packed(codes: torch.Tensor) -> np.ndarray:
    return codes.permute(0, 2, 3, 1).numpy()
