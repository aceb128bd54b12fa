"""Initial weights with which the unchanged network is already a plain interpolator.

The net has no skip from its input to its output, so from random weights it spends its first thousands of
steps learning to copy. Here the picture travels in the first three channels of every layer instead.
"""

from typing import Any

import torch
from torch import nn

from zoo_video_sr.layers import ResidualBlock, relay, see_edges, silence
from zoo_video_sr.resample import subpixel_kernels

_SMOOTH, _SLOPE = torch.tensor([0.25, 0.5, 0.25]), torch.tensor([-0.5, 0, 0.5])
_BLUR = torch.outer(_SMOOTH, _SMOOTH)
_OPEN = 6.0  # a logit whose sigmoid is 1 to within 0.25%, and barely moves
_MOTION_CHANNELS = 8


@torch.no_grad()
def start_at_baseline(net: Any, width: int) -> None:
    for conv in (net.conv_first, net.HRconv, net.conv_last):
        relay(conv)
    for block in net.modules():
        if isinstance(block, ResidualBlock):
            see_edges(block.conv1, 4)
            silence(block.conv2, slice(3))
    _average_neighbours(net, width)
    _pass_through_lstm(net.ConvBLSTM, width)
    if width >= _MOTION_CHANNELS:
        _sense_motion(net, width)
    for conv in net.upconvs():
        silence(conv, slice(12))
        for colour in range(3):
            conv.weight[4 * colour : 4 * colour + 4, colour] = subpixel_kernels(2)


def _average_neighbours(net: Any, width: int) -> None:
    for half in (1, 2):
        sampler = net.pcd_align.get_submodule(f"L1_dcnpack_{half}")
        relay(sampler, 1.0025)
        # The centre tap's mask, in the picture's groups. Half open, it would make the brightness flicker.
        biases = sampler.conv_offset_mask.bias
        groups = len(biases) // 27
        for colour in range(3):
            biases[18 * groups + 9 * (colour * groups // width) + 4] = _OPEN
        relay(net.pcd_align.get_submodule(f"L1_fea_conv_{half}"))
    relay(net.fusion, 0.5, sources=(0, width))


def _pass_through_lstm(lstm: Any, width: int) -> None:
    """With its gates open and no memory, the cell is linear for a small signal around zero."""
    gates, small = lstm.forward_net.gates, 0.25
    for gate, bias in enumerate((_OPEN, -8, _OPEN)):
        silence(gates, slice(gate * width, gate * width + 3), bias)
    relay(gates, small, target=3 * width)
    gates.bias[3 * width : 3 * width + 3] = -0.5 * small
    relay(lstm.conv_1x1, 0.506 / small, sources=(0, width))  # a half, and what the gates and tanh lose
    lstm.conv_1x1.bias[:3] = 0.5


def _sense_motion(net: Any, width: int) -> None:
    """Give the offset layers features that measure motion. The offsets themselves still start at zero.

    With t the change between the frames and s the slope along an axis, |t + s| - |t - s| has the sign of
    the motion along it, and is zero in a still picture. Rectifiers take eight channels to compute both.
    """
    for halve, follow in ((net.fea_L2_conv1, net.fea_L2_conv2), (net.fea_L3_conv1, net.fea_L3_conv2)):
        relay(follow)
        silence(halve, slice(3))
        halve.weight[:3, :3] = torch.eye(3)[..., None, None] * _BLUR

    slopes = torch.outer(_SLOPE, _SMOOTH), torch.outer(_SMOOTH, _SLOPE)
    units = [(a * _BLUR, b * slope) for slope in slopes for a in (1, -1) for b in (1, -1)]
    motion = torch.block_diag(*[torch.tensor([[1.0, -1, -1, 1]])] * 2)
    both_signs = torch.cat([motion, -motion])[..., None, None] / 6
    used = _MOTION_CHANNELS
    for name, conv in net.pcd_align.named_children():
        if "offset_conv" in name:
            assert isinstance(conv, nn.Conv2d)
            silence(conv, slice(used))
        if "offset_conv1" in name:
            for row, (change, slope) in enumerate(units):
                conv.weight[row, :3], conv.weight[row, width : width + 3] = (
                    3 * (slope + change),
                    3 * (slope - change),
                )
        elif "offset_conv2" in name:
            # Four channels for this level's motion, and four for the mean of the coarser ones'.
            conv.weight[:4, :used] = both_signs
            if name.startswith("L3"):
                conv.weight[4:used, :used] = both_signs
            else:
                conv.weight[4:used, width : width + used, 1, 1] = torch.eye(4).repeat(1, 2) / 4
        elif "offset_conv3" in name:
            conv.weight[:used, :used, 1, 1] = torch.eye(used)
