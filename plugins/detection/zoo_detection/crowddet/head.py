"""The box head, which fills several slots per proposal."""

from typing import NamedTuple

import torch
from torch import Tensor, nn

from zoo import Head
from zoo_detection.options import CrowdDetOptions
from zoo_detection.pooling import POOLED

DELTA_SCALE = (0.1, 0.1, 0.2, 0.2)
_REPEATS = 4  # of a slot's first guess, in the input of the refinement


class Slots(NamedTuple):
    """Class 0 is the background."""

    logits: Tensor  # (proposals, slots, classes)
    deltas: Tensor  # (proposals, slots, classes, 4), in units of DELTA_SCALE

    def deltas_of(self, labels: Tensor) -> Tensor:
        """The deltas (proposals, slots, 4) of one class a slot."""
        return self.deltas.take_along_dim(labels[..., None, None], 2)[:, :, 0]

    def likeliest(self) -> tuple[Tensor, Tensor]:
        """Each slot's deltas and probability for its likeliest class of object."""
        probability, label = self.logits.softmax(2)[..., 1:].max(2)
        return self.deltas_of(label + 1), probability


class BoxHead(nn.Module):
    def __init__(self, options: CrowdDetOptions, classes: int) -> None:
        super().__init__()
        width, refines = options.head_width, options.variant == "emd_refine"
        self.fc1 = _hidden(options.pyramid_width * POOLED**2, width)
        self.fc2 = _hidden(width, width)
        self.fc3 = _hidden(width + 5 * _REPEATS, width) if refines else None

        # For each stage and slot, the name of its layers, with a gap for "cls" or "delta".
        self.stages = [["pred_{}"] if options.variant == "baseline" else ["emd_pred_{}_0", "emd_pred_{}_1"]]
        if refines:
            self.stages.append(["ref_pred_{}_0", "ref_pred_{}_1"])
        self.slots = len(self.stages[0])
        self.heads = {}
        for pattern in (pattern for stage in self.stages for pattern in stage):
            for kind, rows, std in (("cls", 1, 0.001 if refines else 0.01), ("delta", 4, 0.001)):
                layer = nn.Linear(width, (classes + 1) * rows)
                nn.init.normal_(layer.weight, std=std)
                nn.init.zeros_(layer.bias)
                self.add_module(pattern.format(kind), layer)
                self.heads[pattern.format(kind)] = Head("classes", width=rows, reserved=1)

    def forward(self, pooled: Tensor) -> list[Slots]:
        """The first guess and, with refinement, the second."""
        features = self.fc2(self.fc1(pooled).relu()).relu()[:, None].expand(-1, self.slots, -1)
        first = self._fill(self.stages[0], features)
        if self.fc3 is None:
            return [first]
        deltas, probability = first.likeliest()
        guess = torch.cat([deltas, probability[..., None]], 2).repeat(1, 1, _REPEATS)
        return [first, self._fill(self.stages[1], self.fc3(torch.cat([features.float(), guess], 2)).relu())]

    def _fill(self, patterns: list[str], features: Tensor) -> Slots:
        def outputs(kind: str) -> Tensor:
            layers = [self.get_submodule(pattern.format(kind)) for pattern in patterns]
            return torch.stack([layer(features[:, slot]) for slot, layer in enumerate(layers)], 1).float()

        return Slots(outputs("cls"), outputs("delta").unflatten(2, (-1, 4)))


def _hidden(inputs: int, outputs: int) -> nn.Linear:
    layer = nn.Linear(inputs, outputs)
    nn.init.kaiming_uniform_(layer.weight, a=1)
    nn.init.zeros_(layer.bias)
    return layer
