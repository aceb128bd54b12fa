"""Small nets of awkward shapes, for pruning and teaching."""

from typing import Annotated

import torch
import toys
from torch import nn

import zoo


class NetOptions(zoo.Options, frozen=True):
    net: Annotated[str, zoo.about("A key of NETS.")] = "plain"
    scale: Annotated[float, zoo.about("Multiplies each picture.")] = 1.0


def conv(inputs, outputs, **more):
    return nn.Sequential(nn.Conv2d(inputs, outputs, 3, padding=1, **more), nn.BatchNorm2d(outputs), nn.ReLU())


def pooled(*layers):
    return nn.Sequential(*layers, nn.AdaptiveAvgPool2d(1), nn.Flatten())


class Joined(nn.Module):
    def __init__(self, join, *branches):
        super().__init__()
        self.join, self.branches = join, nn.ModuleList(branches)

    def forward(self, x):
        return self.join([branch(x) for branch in self.branches])


class Shuffle(nn.Module):
    """Runs at any even width, but sends a channel elsewhere once others are gone."""

    def forward(self, x):
        return x.unflatten(1, (2, -1)).transpose(1, 2).flatten(1, 2)


def concatenated(parts):
    return torch.cat(parts, 1)


# Each ends in 16 features.
NETS = {
    "plain": lambda: pooled(conv(3, 16), conv(16, 16)),
    "residual": lambda: pooled(conv(3, 16), Joined(sum, nn.Identity(), conv(16, 16))),
    "concatenated": lambda: pooled(Joined(concatenated, conv(3, 8), conv(3, 12)), conv(20, 16)),
    "depthwise": lambda: pooled(conv(3, 16), conv(16, 16, groups=16), conv(16, 16)),
    "grouped": lambda: pooled(conv(3, 16), conv(16, 16, groups=4), conv(16, 16)),
    "transposed": lambda: pooled(conv(3, 16), nn.ConvTranspose2d(16, 12, 2, 2), nn.PReLU(12), conv(12, 16)),
    "group-norm": lambda: pooled(nn.Conv2d(3, 16, 1), nn.GroupNorm(4, 16), nn.ReLU(), conv(16, 16)),
    "instance-norm": lambda: pooled(nn.Conv2d(3, 16, 1), nn.InstanceNorm2d(16), nn.ReLU(True), conv(16, 16)),
    "recurrent": lambda: pooled(conv(3, 16), *[conv(16, 16)] * 6),
    "flattened": lambda: nn.Sequential(conv(3, 8), nn.Flatten(), nn.Linear(128, 16), nn.LayerNorm(16)),
    "shuffled": lambda: pooled(conv(3, 16), Shuffle(), conv(16, 16)),
    "shortcut": lambda: pooled(conv(3, 24), nn.Conv2d(24, 16, 1, stride=2)),
    "fixed": lambda: nn.Sequential(nn.Flatten(), nn.Linear(48, 16), nn.Unflatten(1, (4, 4)), nn.Flatten()),
}


class Net(zoo.Task):
    heads = {"fc": "classes"}
    main_metric = "top1"

    def __init__(self, options, facts):
        super().__init__(options, facts)
        self.body = NETS[options.net]()
        self.fc = nn.Linear(16, len(facts["classes"]))

    def transform(self, training):
        return toys.jitter if training else self._scaled

    def _scaled(self, sample):
        return sample[0] * self.options.scale, sample[1]

    def predict(self, batch):
        return self.fc(self.body(batch[0]))

    def loss(self, batch):
        return {"classification": nn.functional.cross_entropy(self.predict(batch), batch[1])}

    def metrics(self):
        return [zoo.metrics.Classification(self.facts["classes"])]


QUICK = {"batch_size": 8, "lr": 0.02, "log_every": 1, "device": "cpu", "workers": 0, "steps": 20}
NET = zoo.Model("net", "", Net, api=1, data="", options=NetOptions, defaults=QUICK)
