"""PSNR and SSIM of a model, beside those of its baseline.

- FRVSR and TecoGAN are scored on BT.601 Y, in a centre crop to a multiple of 32, without a scene's first and
  last two frames. The mean is over frames, and the baseline is bicubic, anchored at the corner.
- Zooming SloMo is scored on BT.601 Y of all frames, and SloMo on that of the frames that it made. The mean is
  over scenes, and the baseline takes the mean of both neighbours.
- JSI is scored on 10-bit Y, U and V, unclipped. The mean is over frames, and the baseline is bicubic,
  followed by the standard conversion.

SSIM has an 11x11 Gaussian window and equals scikit-image's. A frame that the baseline gets exactly right has
no finite PSNR, so it is left out and counted in `--json`'s details.
"""

import math
from collections import Counter, defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, field
from statistics import fmean
from typing import Any, Self

import torch
from torch import Tensor

from zoo import Metric, ZooError
from zoo.metrics import mean_of_draws
from zoo_video_sr.appearance import PROTOCOL
from zoo_video_sr.resample import gaussian, mirror, smooth

EXACT_DB = 100.0  # stands for the infinite PSNR of equal frames
_WINDOW = gaussian(1.5, 5)


def psnr(output: Tensor, truth: Tensor) -> float:
    """In dB, for a peak of 1."""
    error = (output - truth).square().mean(dtype=torch.float32).item()
    return EXACT_DB if error < 10 ** (-EXACT_DB / 10) else -10 * math.log10(error)


def ssim(output: Tensor, truth: Tensor) -> float:
    """Wang et al. (2004), with an 11x11 Gaussian window and a range of 1, averaged over the channels."""
    # Centred values keep the variances accurate in float32.
    centre = truth.mean((-2, -1), keepdim=True)
    pair = torch.stack([output, truth]) - centre
    for dim in (-2, -1):
        pair = mirror(pair, dim, 0, max(len(_WINDOW) - pair.shape[dim], 0))
    x, y = pair
    mean_x, mean_y, squares, product = (smooth(z, _WINDOW) for z in (x, y, x * x + y * y, x * y))
    structure = (2 * (product - mean_x * mean_y) + 0.03**2) / (squares - mean_x**2 - mean_y**2 + 0.03**2)
    mean_x, mean_y = mean_x + centre, mean_y + centre
    brightness = (2 * mean_x * mean_y + 0.01**2) / (mean_x**2 + mean_y**2 + 0.01**2)
    return (brightness * structure).mean().item()


@dataclass(frozen=True)
class FrameScore:
    sequence: str
    values: tuple[float, float, float, float]  # PSNR and SSIM of the model, then of the baseline
    appearance: dict[str, list[float]] = field(
        default_factory=dict
    )  # by name: the model's and the baseline's

    @classmethod
    def of(cls, sequence: str, output: Tensor, baseline: Tensor, truth: Tensor) -> Self:
        scores = psnr(output, truth), ssim(output, truth), psnr(baseline, truth), ssim(baseline, truth)
        return cls(sequence, scores)


class Fidelity(Metric):
    """Means of `FrameScore`s: over all frames, or within each sequence and then over sequences."""

    def __init__(self, protocol: str, baseline: str, by_sequence: bool) -> None:
        self.protocol = (
            f"{protocol} Averaged over {'each scene, then over scenes' if by_sequence else 'frames'}, "
            "without the frames that the baseline gets exactly right, such as black ones."
        )
        self.keys = ("psnr", "ssim", f"psnr_{baseline}", f"ssim_{baseline}")
        self.baseline, self.by_sequence = baseline, by_sequence
        self.frames: list[FrameScore] = []

    def update(self, output: Sequence[Sequence[FrameScore]], batch: Any, names: Sequence[str]) -> None:
        self.frames += [frame for clip in output for frame in clip]

    def merge(self, other: Self) -> None:
        self.frames += other.frames

    def compute(self) -> dict[str, float]:
        if not self.frames:
            raise ZooError("No clip is long enough to be scored. Give data with longer scenes.")
        looks = defaultdict(list)
        for name, (own, baseline) in (item for frame in self._counted() for item in frame.appearance.items()):
            looks[name].append(own)
            looks[f"{name}_{self.baseline}"].append(baseline)
        if looks and PROTOCOL not in self.protocol:
            self.protocol += f" {PROTOCOL}"
        rows: list[Any] = [frame.values for frame in self._counted()]
        rows = [list(row.values()) for row in self._sequences().values()] if self.by_sequence else rows
        return self._means(rows) | {name: fmean(values) for name, values in looks.items()}

    def details(self) -> dict[str, Any]:
        scored = len(self._counted())
        return {"frames": scored, "exact_frames": len(self.frames) - scored, "scenes": self._sequences()}

    def resampled(self, name: str, draws: Any) -> Sequence[float]:
        """Whole scenes are drawn, since the frames of one are much alike."""
        scenes, sizes = self._sequences(), Counter(frame.sequence for frame in self._counted())
        if name not in self.keys:
            return ()
        counts = draws(list(scenes)) * [1 if self.by_sequence else sizes[scene] for scene in scenes]
        return mean_of_draws(counts, [scores[name] for scores in scenes.values()])

    def baseline_score(self, name: str) -> tuple[str, float] | None:
        key = next((key for key in self.keys if key.startswith(f"{name}_")), None)
        return (f"the {key.partition('_')[2]} baseline", self.compute()[key]) if key else None

    def _counted(self) -> list[FrameScore]:
        return [frame for frame in self.frames if frame.values[2] != EXACT_DB] or self.frames

    def _sequences(self) -> dict[str, dict[str, float]]:
        rows = defaultdict(list)
        for frame in self._counted():
            rows[frame.sequence].append(frame.values)
        return {name: self._means(rows[name]) for name in sorted(rows)}

    def _means(self, rows: Sequence[Sequence[float]]) -> dict[str, float]:
        return dict(zip(self.keys, map(fmean, zip(*rows, strict=True)), strict=True))
