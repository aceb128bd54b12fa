"""The pre-net and the CBHG. Sequences are (batch, time, channels)."""

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from zoo_speech.options import TacotronOptions


def recurrent(cell: str, inputs: int, units: int) -> nn.Module:
    return (nn.GRU if cell == "gru" else nn.LSTM)(inputs, units, batch_first=True)


def within(lengths: Tensor, size: int) -> Tensor:
    """(batch, size): true at the places before each length."""
    return torch.arange(size, device=lengths.device) < lengths[:, None]


class Prenet(nn.Module):
    def __init__(self, inputs: int, width: int, dropout: float, always_drop: bool = False) -> None:
        super().__init__()
        self.layers = nn.ModuleList([nn.Linear(inputs, 2 * width), nn.Linear(2 * width, width)])
        self.dropout, self.always_drop = dropout, always_drop

    def forward(self, x: Tensor) -> Tensor:
        for layer in self.layers:
            x = F.dropout(layer(x).relu(), self.dropout, self.training or self.always_drop)
        return x


class ConvUnit(nn.Module):
    """On (batch, channels, time). An even kernel has its extra zero on the right."""

    def __init__(self, inputs: int, outputs: int, kernel: int, relu: bool = True) -> None:
        super().__init__()
        self.conv = nn.Conv1d(inputs, outputs, kernel, bias=False)
        self.norm = nn.BatchNorm1d(outputs)
        self.padding, self.relu = ((kernel - 1) // 2, kernel // 2), relu

    def forward(self, x: Tensor) -> Tensor:
        x = self.conv(F.pad(x, self.padding))
        return self.norm(x.relu() if self.relu else x)


class Highway(nn.Module):
    def __init__(self, width: int) -> None:
        super().__init__()
        self.change, self.gate = nn.Linear(width, width), nn.Linear(width, width)
        nn.init.constant_(self.gate.bias, -1)

    def forward(self, x: Tensor) -> Tensor:
        return x + self.gate(x).sigmoid() * (self.change(x).relu() - x)


class Cbhg(nn.Module):
    """A convolution bank, highways and a two-way RNN. It gives 2 x `options.width` channels."""

    def __init__(self, inputs: int, kernels: int, projection: int, options: TacotronOptions) -> None:
        super().__init__()
        width = options.width
        self.bank = nn.ModuleList(ConvUnit(inputs, options.bank_width, k + 1) for k in range(kernels))
        self.project = ConvUnit(kernels * options.bank_width, projection, 3)
        self.restore = ConvUnit(projection, inputs, 3, relu=False)
        self.widen = nn.Identity() if inputs == width else nn.Linear(inputs, width)
        self.highways = nn.Sequential(*(Highway(width) for _ in range(options.highways)))
        self.onward, self.reverse = (recurrent(options.cell, width, width) for _ in range(2))

    def forward(self, x: Tensor, lengths: Tensor) -> Tensor:
        """Nothing beyond a sequence's length reaches its output, but through BatchNorm in training."""
        real = within(lengths, x.shape[1])
        mask = real[:, None]
        y = x.mT * mask
        y = torch.cat([unit(y) for unit in self.bank], 1) * mask
        # max_pool1d would fix the length of an export.
        y = F.max_pool2d(F.pad(y, (0, 1))[:, :, None], (1, 2), stride=1)[:, :, 0]
        x = self.highways(self.widen(x + self.restore(self.project(y) * mask).mT))
        # Each sequence is turned within its length: packing them would rule out the CPU's fused kernels.
        places = torch.arange(x.shape[1], device=x.device)
        turned = torch.where(real, lengths[:, None] - 1 - places, places)[..., None].expand_as(x)
        return torch.cat([self.onward(x)[0], self.reverse(x.gather(1, turned))[0].gather(1, turned)], -1)
