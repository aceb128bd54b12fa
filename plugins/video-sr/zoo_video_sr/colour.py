"""Colour conversions for tensors (..., 3, H, W).

YUV is limited-range Y'CbCr divided by the largest code: BT.709 over 255 for SDR, and BT.2020 with PQ
over 1023 for HDR.
"""

from dataclasses import dataclass

import torch
from torch import Tensor

SDR_WHITE_NITS = 203.0  # ITU-R BT.2408
_GAMMA = 2.4  # ITU-R BT.1886
_BT709_TO_BT2020 = torch.tensor(  # ITU-R BT.2087
    [[0.6274, 0.3293, 0.0433], [0.0691, 0.9195, 0.0114], [0.0164, 0.0880, 0.8956]]
)
_M1, _M2, _C1, _C2, _C3 = 2610 / 16384, 2523 / 32, 3424 / 4096, 2413 / 128, 2392 / 128  # SMPTE ST 2084


@dataclass(frozen=True)
class Coding:
    """Turns R'G'B' in 0..1 into YUV and back."""

    matrix: Tensor
    offset: Tensor
    peak: int

    @classmethod
    def of(cls, red: float, blue: float, bits: int) -> "Coding":
        luma, (r, _, b) = torch.tensor([red, 1 - red - blue, blue]), torch.eye(3)
        peak = 2**bits - 1
        unit = 2 ** (bits - 8) / peak
        rows = [219 * luma, 112 * (b - luma) / (1 - blue), 112 * (r - luma) / (1 - red)]
        return cls(torch.stack(rows) * unit, torch.tensor([16.0, 128, 128]).view(3, 1, 1) * unit, peak)

    def encode(self, rgb: Tensor) -> Tensor:
        return _mix(self.matrix, rgb) + self.offset.to(rgb)

    def decode(self, yuv: Tensor) -> Tensor:
        return _mix(self.matrix.inverse(), yuv - self.offset.to(yuv)).clamp(0, 1)


SDR = Coding.of(0.2126, 0.0722, 8)
HDR = Coding.of(0.2627, 0.0593, 10)


def to_codes(images: Tensor, peak: int = 255) -> Tensor:
    """Clip 0..1 and round it to whole code values."""
    return (images.float() * peak).round_().clamp_(0, peak).to(torch.uint8 if peak == 255 else torch.int16)


def luma(rgb: Tensor) -> Tensor:
    """The BT.601 Y of super-resolution papers, over 255 and not rounded."""
    return _mix(torch.tensor([[65.481, 128.553, 24.966]]) / 255, rgb) + 16 / 255


def sdr_to_hdr(rgb: Tensor, peak_nits: float = SDR_WHITE_NITS) -> Tensor:
    """HDR YUV for SDR R'G'B'. The default is the standard conversion, which puts white at 203 nits.

    A higher peak leaves shadows alone and stretches highlights, by the inverse of a Reinhard curve.
    """
    light = rgb.clamp(0, 1) ** _GAMMA
    light = light / (1 - (1 - SDR_WHITE_NITS / peak_nits) * light.amax(-3, keepdim=True))
    power = (_mix(_BT709_TO_BT2020, light) * (SDR_WHITE_NITS / 10_000)) ** _M1
    return HDR.encode(((_C1 + _C2 * power) / (1 + _C3 * power)) ** _M2)


def hdr_to_sdr(yuv: Tensor, peak_nits: float) -> Tensor:
    """The inverse of `sdr_to_hdr`. It clips brighter light, and colours outside BT.709."""
    root = HDR.decode(yuv) ** (1 / _M2)
    light = ((root - _C1).clamp_min(0) / (_C2 - _C3 * root)) ** (1 / _M1) * (10_000 / SDR_WHITE_NITS)
    light = _mix(_BT709_TO_BT2020.inverse(), light).clamp_min(0)
    light = light / (1 + (1 - SDR_WHITE_NITS / peak_nits) * light.amax(-3, keepdim=True))
    return light.clamp_max(1) ** (1 / _GAMMA)


def _mix(matrix: Tensor, images: Tensor) -> Tensor:
    # Not a matrix product, which autocast would round to fewer bits than the video has.
    columns, planes = matrix.to(images).T[..., None, None], images.split(1, -3)
    return (planes[0] * columns[0]).addcmul_(planes[1], columns[1]).addcmul_(planes[2], columns[2])
