"""JSI-Net: small SDR YUV to large HDR YUV, as (reconstruction + detail) x contrast."""

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from zoo_video_sr.colour import SDR, sdr_to_hdr
from zoo_video_sr.jsi.filters import CONTRAST_SIDE, DETAIL_TAPS, decompose, filter_locally, filter_separably
from zoo_video_sr.layers import conv3x3, initialise, relay, see_edges, silence
from zoo_video_sr.options import JsiOptions
from zoo_video_sr.resample import subpixel_kernels

_KNOTS = (0.25, 0.08, 0.5, 0.16)  # of the broken line that stands in for the PQ curve, best first


class Block(nn.Module):
    """A pre-activation residual block, which may look at another branch's features too."""

    def __init__(self, width: int, inputs: int) -> None:
        super().__init__()
        self.conv1 = conv3x3(inputs, width)
        self.conv2 = conv3x3(width, width)

    def forward(self, features: Tensor, guide: Tensor | None = None) -> Tensor:
        inputs = features if guide is None else torch.cat([features, guide], 1)
        return features + self.conv2(self.conv1(inputs.relu()).relu_())


class Branch(nn.Module):
    def __init__(self, width: int, guided: bool = False) -> None:
        super().__init__()
        self.first = conv3x3(3, width)
        self.blocks = nn.ModuleList(Block(width, 2 * width if guided and i == 1 else width) for i in range(4))

    def features(self, images: Tensor, guide: Tensor | None = None) -> tuple[Tensor, Tensor]:
        """After the first block, and after the last with its ReLU."""
        first, second, third, fourth = self.blocks
        early = first(self.first(images))
        return early, fourth(third(second(early, guide))).relu()


class DetailRestoration(Branch):
    def __init__(self, width: int, scale: int) -> None:
        super().__init__(width)
        self.scale = scale
        self.vertical = conv3x3(width, DETAIL_TAPS * scale**2)
        self.horizontal = conv3x3(width, DETAIL_TAPS * scale**2)

    def forward(self, detail: Tensor) -> tuple[Tensor, Tensor]:
        early, features = self.features(detail)
        return filter_separably(detail, self.vertical(features), self.horizontal(features), self.scale), early


class LocalContrast(Branch):
    def __init__(self, width: int, scale: int) -> None:
        super().__init__(width)
        self.scale = scale
        self.head = conv3x3(width, CONTRAST_SIDE**2 * scale**2)

    def forward(self, base: Tensor) -> Tensor:
        return 2 * filter_locally(base, self.head(self.features(base)[1]), self.scale).sigmoid()


class Reconstruction(Branch):
    def __init__(self, width: int, scale: int) -> None:
        super().__init__(width, guided=True)
        self.scale = scale
        self.up = conv3x3(width, width * scale**2)
        self.last = conv3x3(width, 3)

    def forward(self, images: Tensor, guide: Tensor) -> Tensor:
        return self.last(F.pixel_shuffle(self.up(self.features(images, guide)[1]).relu_(), self.scale))


class Generator(nn.Module):
    reach = 2 + 2 + 10 + DETAIL_TAPS // 2  # two box means, the detail branch, and its filter

    def __init__(self, options: JsiOptions) -> None:
        super().__init__()
        self.detail = DetailRestoration(options.width, options.scale)
        self.contrast = LocalContrast(options.width, options.scale)
        self.reconstruction = Reconstruction(options.width, options.scale)
        initialise(self, nn.init.xavier_normal_)
        if options.start == "baseline":
            self._start_filters(options.scale)
            self._start_reconstruction(options.width, options.scale)

    def forward(self, images: Tensor) -> Tensor:
        base, detail = decompose(images)
        restored, guide = self.detail(detail)
        return (self.reconstruction(images, guide) + restored) * self.contrast(base)

    @torch.no_grad()
    def _start_filters(self, scale: int) -> None:
        """No detail is added yet, and the contrast follows the base at the pixel itself."""
        for head in (self.detail.vertical, self.detail.horizontal, self.contrast.head):
            silence(head)
        # Small, since the other pass multiplies it by a sum of 41 taps that Adam moves all at once.
        silence(self.detail.vertical, slice(DETAIL_TAPS // 2, None, DETAIL_TAPS), bias=0.01)
        centre = CONTRAST_SIDE**2 // 2 * scale**2
        silence(self.contrast.head, slice(centre, centre + scale**2), bias=10)

    @torch.no_grad()
    def _start_reconstruction(self, width: int, scale: int) -> None:
        """Enlarge smoothly, and approach the standard conversion by a least-squares fit of the last layer."""
        branch = self.reconstruction
        relay(branch.first)
        for block in branch.modules():
            if isinstance(block, Block):
                see_edges(block.conv1, 4)
                _see_colours(block.conv1, width // 2)
                silence(block.conv2, slice(3))

        # The hidden units are Y, U and V themselves, and R, G and B above each knot.
        to_rgb = SDR.matrix.inverse()
        black = -to_rgb @ SDR.offset.flatten()
        slopes = torch.cat([torch.eye(3), *[to_rgb] * len(_KNOTS)])[:width]
        shifts = torch.cat([torch.zeros(3), *(black - knot for knot in _KNOTS)])[:width]
        for unit, (slope, shift) in enumerate(zip(slopes, shifts.tolist(), strict=True)):
            positions = slice(unit * scale**2, (unit + 1) * scale**2)
            silence(branch.up, positions, shift)
            branch.up.weight[positions, :3] = slope[:, None, None] * subpixel_kernels(scale)[:, None]

        # Footage is mostly near grey, so the fit is too.
        levels = torch.linspace(0, 1, 12)
        rgb = torch.cartesian_prod(levels, levels, levels).T[..., None]
        rgb = torch.cat([rgb[:1].lerp(rgb, saturation) for saturation in (0.03, 0.1, 0.3)], 1)
        yuv = SDR.encode(rgb)
        wanted = (sdr_to_hdr(rgb) / (2 * yuv.sigmoid()))[..., 0].T.double()
        hidden = F.pad(F.linear(yuv[..., 0].T, slopes, shifts).relu(), (0, 1), value=1).double()
        ridge = 1e-2 * torch.eye(hidden.shape[1])
        fit = torch.linalg.solve(hidden.T @ hidden + ridge, hidden.T @ wanted).T
        silence(branch.last)
        assert branch.last.bias is not None
        branch.last.weight[:, : len(slopes), 1, 1] = fit[:, :-1]
        branch.last.bias[:] = fit[:, -1]


def _see_colours(conv: nn.Conv2d, count: int) -> None:
    """Make the first units read one pixel's YUV, each with its bend at a random colour near grey."""
    slopes = torch.randn(count, 3) * torch.tensor([2.0, 4, 4])
    bends = SDR.encode(torch.rand(count, 1, 1, 1) + 0.05 * torch.randn(count, 3, 1, 1)).flatten(1)
    assert conv.bias is not None
    conv.weight[:count] = 0
    conv.weight[:count, :3, 1, 1] = slopes
    conv.bias[:count] = -(slopes * bends).sum(1)
