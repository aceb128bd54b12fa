"""Made-up videos: a square that moves left or right, to a tone."""

from pathlib import Path

import numpy as np

_SIDE, _FRAMES, _FPS, _RATE = 40, 12, 12, 16_000
_PITCHES = {"low": (250, 500), "high": (1500, 3000)}  # Hz


def write_squares(folder: Path, per_class: int, seed: int = 0, tones_are_classes: bool = False) -> Path:
    """Class folders `left` and `right`, whose videos are each other reversed in time.

    A low tone goes with left and a high one with right. With `tones_are_classes` there are four classes,
    one for each direction with each tone, so that neither picture nor sound gets more than half right.
    """
    random = np.random.default_rng(seed)
    for number in range(per_class):
        frames = _moving_right(random)
        for direction, clip, usual in ("left", frames[::-1], "low"), ("right", frames, "high"):
            for pitch in _PITCHES if tones_are_classes else [usual]:
                name = f"{direction}-{pitch}" if tones_are_classes else direction
                (folder / name).mkdir(parents=True, exist_ok=True)
                write_video(folder / name / f"{number:03}.mkv", clip, _tone(random, pitch))
    return folder


def _moving_right(random: np.random.Generator) -> np.ndarray:
    side, speed = int(random.integers(7, 11)), random.uniform(1.2, 1.8)
    left = random.uniform(4, _SIDE - 4 - side - speed * (_FRAMES - 1) + 1)
    top, colour = random.integers(8, _SIDE - 8 - side), random.integers(150, 256, 3)
    frames = np.repeat(random.integers(0, 60, (1, _SIDE, _SIDE, 3), np.uint8), _FRAMES, 0)
    for at, frame in enumerate(frames):
        start = round(left + at * speed)
        frame[top : top + side, start : start + side] = colour
    return frames


def _tone(random: np.random.Generator, pitch: str) -> np.ndarray:
    times = np.arange(_FRAMES * _RATE // _FPS) / _RATE
    wave = random.uniform(0.2, 0.6) * np.sin(2 * np.pi * random.uniform(*_PITCHES[pitch]) * times)
    return wave + random.normal(0, 0.01, len(times))


def write_video(path: Path, frames: np.ndarray, sound: np.ndarray) -> None:
    """Lossless, and the same bytes each time. `sound` is mono in -1..1, at 16 kHz."""
    import av  # slow to import

    with av.open(str(path), "w", options={"fflags": "+bitexact"}) as file:
        pictures = file.add_stream("ffv1", rate=_FPS)
        pictures.height, pictures.width, pictures.pix_fmt = *frames.shape[1:3], "bgr0"
        track = file.add_stream("pcm_s16le", rate=_RATE, layout="mono")
        levels = av.AudioFrame.from_ndarray((sound * 32767).astype(np.int16)[None], "s16", "mono")
        levels.sample_rate, levels.pts = _RATE, 0
        file.mux(track.encode(levels))
        for frame in frames:
            file.mux(pictures.encode(av.VideoFrame.from_ndarray(np.ascontiguousarray(frame), "rgb24")))
        file.mux(pictures.encode())
