"""The Zooming SloMo network. Layers have the names of the authors' checkpoint."""

from itertools import chain, pairwise
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from zoo_video_sr.layers import ResidualBlock, conv3x3, initialise
from zoo_video_sr.options import SlomoOptions
from zoo_video_sr.slomo.alignment import Blender, leaky
from zoo_video_sr.slomo.start import start_at_baseline


class DeformableLstm(nn.Module):
    """A ConvLSTM whose states are aligned with the input before each step."""

    def __init__(self, width: int, groups: int) -> None:
        super().__init__()
        self.pcd_h = Blender(width, groups)
        self.pcd_c = Blender(width, groups)
        self.cell_list = nn.ModuleList([nn.ModuleDict({"conv": conv3x3(2 * width, 4 * width)})])

    @property
    def gates(self) -> Any:
        return self.get_submodule("cell_list.0.conv")

    def forward(self, sequence: list[Tensor]) -> list[Tensor]:
        hidden = cell = torch.zeros_like(sequence[0])
        outputs = []
        for features in sequence:
            hidden, cell = (
                blender.blend(blender.pyramid(features), blender.pyramid(state))
                for blender, state in ((self.pcd_h, hidden), (self.pcd_c, cell))
            )
            admit, keep, emit, candidate = self.gates(torch.cat([features, hidden], 1)).chunk(4, 1)
            cell = keep.sigmoid() * cell + admit.sigmoid() * candidate.tanh()
            hidden = emit.sigmoid() * cell.tanh()
            outputs.append(hidden)
        return outputs


class BidirectionalLstm(nn.Module):
    def __init__(self, width: int, groups: int) -> None:
        super().__init__()
        self.forward_net = DeformableLstm(width, groups)
        self.conv_1x1 = nn.Conv2d(2 * width, width, 1)

    def forward(self, sequence: list[Tensor]) -> list[Tensor]:
        # Both directions have the same weights, so they run as one batch.
        both = self.forward_net([torch.cat(pair) for pair in zip(sequence, sequence[::-1], strict=True)])
        onward, back = zip(*(step.unflatten(0, (2, -1)).unbind() for step in both), strict=True)
        return [self.conv_1x1(torch.cat(pair, 1)) for pair in zip(onward, back[::-1], strict=True)]


class Generator(Blender):
    """(N, T, 3, H, W) to (N, 2T - 1, 3, scale * H, scale * W), for sides that 4 divides."""

    def __init__(self, options: SlomoOptions, scale: int) -> None:
        width = options.width
        super().__init__(width, options.offset_groups)
        self.scale = scale
        self.conv_first = conv3x3(3, width)
        self.feature_extraction = _blocks(width, options.front_blocks)
        self.ConvBLSTM = BidirectionalLstm(width, options.offset_groups)
        self.recon_trunk = _blocks(width, options.blocks)
        if scale > 1:
            self.upconv1 = conv3x3(width, 4 * width)
            self.upconv2 = conv3x3(width, 4 * width)
        self.HRconv = conv3x3(width, width)
        self.conv_last = conv3x3(width, 3)
        if options.start == "baseline":
            start_at_baseline(self, width)

    def forward(self, frames: Tensor) -> Tensor:
        if self.training:
            return self._all_frames_at_once(frames)
        pyramids = [
            self.pyramid(self.feature_extraction(leaky(self.conv_first(f)))) for f in frames.unbind(1)
        ]
        sequence = [pyramids[0][0]]
        for before, after in pairwise(pyramids):
            sequence += [self.blend(before, after), after[0]]
        return torch.stack([self._reconstruct(features) for features in self.ConvBLSTM(sequence)], 1)

    def _all_frames_at_once(self, frames: Tensor) -> Tensor:
        """The same in fewer calls. Training keeps every frame's activations anyway, as inference need not."""
        count = len(frames)
        pyramid = self.pyramid(self.feature_extraction(leaky(self.conv_first(torch.cat(frames.unbind(1))))))
        made = self.blend([level[:-count] for level in pyramid], [level[count:] for level in pyramid])
        first, *given = pyramid[0].split(count)
        sequence = [first, *chain.from_iterable(zip(made.split(count), given, strict=True))]
        return (
            self._reconstruct(torch.cat(self.ConvBLSTM(sequence))).unflatten(0, (-1, count)).transpose(0, 1)
        )

    def upconvs(self) -> list[nn.Conv2d]:
        return [self.upconv1, self.upconv2] if self.scale > 1 else []

    def _reconstruct(self, features: Tensor) -> Tensor:
        features = self.recon_trunk(features)
        for conv in self.upconvs():
            features = leaky(F.pixel_shuffle(conv(features), 2))
        return self.conv_last(leaky(self.HRconv(features)))


def _blocks(width: int, count: int) -> nn.Sequential:
    blocks = nn.Sequential(*(ResidualBlock(width) for _ in range(count)))
    initialise(blocks, lambda weight: nn.init.kaiming_normal_(weight).data.mul_(0.1))
    return blocks
