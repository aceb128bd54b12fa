"""The nets that turn a clip, or its sound, into a vector and into logits."""

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from zoo_action.clips.channels import statistics
from zoo_action.nets.blocks import Block, Factorised, Layers, Sizes, conv
from zoo_action.options import IMAGE_WIDTH, ActionOptions

NORMS = (nn.BatchNorm2d, nn.BatchNorm3d)


class ScaledLinear(nn.Linear):
    """The multi-label head, whose logits get a learned scale and offset for each class."""

    def __init__(self, features: int, classes: int) -> None:
        super().__init__(features, classes)
        self.scale = nn.Parameter(torch.ones(classes))
        self.offset = nn.Parameter(torch.zeros(classes))

    def forward(self, features: Tensor) -> Tensor:
        return super().forward(features) * self.scale + self.offset


def head(features: int, classes: int, multi_label: bool) -> nn.Linear:
    return (ScaledLinear if multi_label else nn.Linear)(features, classes)


class Tower(nn.Module):
    """A stem, four stages and the head `fc`."""

    def __init__(self, options: ActionOptions) -> None:
        super().__init__()
        self.frozen_statistics = False
        self.dropout = nn.Dropout(options.dropout)

    def add_stages(
        self, options: ActionOptions, layers: Layers, inputs: int, strides: list[Sizes], shifted: int = 0
    ) -> int:
        """Returns the last stage's width."""
        for number, (count, stride) in enumerate(zip(options.stage_blocks, strides, strict=True)):
            width, stage = options.width << number, nn.Sequential()
            inner = max(round(width * options.bottleneck_scale), 1) if options.depth >= 50 else 0
            for _ in range(count):
                block = Block(layers, inputs, 4 * width if inner else width, stride, inner, shifted)
                if options.zero_init_residual:
                    block.start_as_shortcut()
                stage.append(block)
                inputs, stride = 4 * width if inner else width, (1,) * len(stride)
            self.add_module(f"layer{number + 1}", stage)
        return inputs

    def through_blocks(self, features: Tensor) -> Tensor:
        for stage in self.children():
            if isinstance(stage, nn.Sequential):
                features = stage(features)
        return features

    def features(self, inputs: Tensor) -> Tensor:
        raise NotImplementedError

    def classify(self, features: Tensor) -> Tensor:
        return self.get_submodule("fc")(self.dropout(features))

    def forward(self, inputs: Tensor) -> Tensor:
        return self.classify(self.features(inputs))

    def train(self, mode: bool = True) -> "Tower":
        super().train(mode)
        for module in self.modules() if self.frozen_statistics else ():
            if isinstance(module, NORMS):
                module.eval()
        return self


class VisualTower(Tower):
    """Takes clips (N, frames, channels, height, width): colours in 0..255, and flow in pixels."""

    mean: Tensor
    std: Tensor

    def __init__(self, options: ActionOptions, classes: int, multi_label: bool = False) -> None:
        super().__init__(options)
        layers, width = Layers(options.net), options.width
        self.frozen_statistics = options.frozen_backbone_bn is True
        self.is_3d, self.pools = layers.dimensions == 3, options.stem_pool
        for name, values in zip(("mean", "std"), statistics(options), strict=True):
            self.register_buffer(name, torch.tensor(values).view(-1, 1, 1), persistent=False)

        channels, kernel, stride = len(self.mean), (options.stem_frames, 7, 7), (options.stem_stride, 2, 2)
        self.conv1: nn.Module
        if options.net == "r2plus1d":
            self.conv1 = Factorised(channels, 45 * width // IMAGE_WIDTH, width, kernel, stride)
        else:
            self.conv1 = conv(channels, width, kernel[-layers.dimensions :], stride[-layers.dimensions :])
        self.bn1 = layers.norm(width)

        length = 8 if options.ported else -(-options.frames // options.stem_stride)
        strides = [(1, 1, 1), (2, 2, 2), (2 if length >= 4 else 1, 2, 2), (2 if length >= 8 else 1, 2, 2)]
        shifted = options.frames if options.net == "tsm" and options.shift else 0
        last = self.add_stages(options, layers, width, [s[-layers.dimensions :] for s in strides], shifted)
        self.fc = head(last, classes, multi_label)

    def feature_map(self, clips: Tensor) -> Tensor:
        """(N, C, time, height, width); from a TSM, (N x frames, C, height, width)."""
        clips = (clips - self.mean) / self.std
        features = self.bn1(self.conv1(clips.transpose(1, 2) if self.is_3d else clips.flatten(0, 1))).relu_()
        if self.pools and self.is_3d:
            features = F.max_pool3d(features, (1, 3, 3), (1, 2, 2), (0, 1, 1))
        elif self.pools:
            features = F.max_pool2d(features, 3, 2, 1)
        return self.through_blocks(features)

    def features(self, inputs: Tensor) -> Tensor:
        features = self.feature_map(inputs)
        if self.is_3d:
            return features.mean((2, 3, 4))
        return self.dropout(features.mean((2, 3))).unflatten(0, (-1, inputs.shape[1])).mean(1)

    def classify(self, features: Tensor) -> Tensor:
        return super().classify(features) if self.is_3d else self.fc(features)  # TSM drops out of each frame


class AudioTower(Tower):
    """Takes log-mel spectrograms (N, 1, 100, 40)."""

    def __init__(self, options: ActionOptions, classes: int, multi_label: bool = False) -> None:
        super().__init__(options)
        layers, first, width = Layers("audio"), options.width // 4, options.width // 2
        self.stem = conv(1, first, (3, 3))
        self.layer0 = nn.Sequential(
            Block(layers, first, width, (2, 2)), *(Block(layers, width, width, (1, 1)) for _ in range(2))
        )
        self.fc = head(self.add_stages(options, layers, width, [(2, 2)] * 4), classes, multi_label)

    def feature_map(self, sounds: Tensor) -> Tensor:
        return self.through_blocks(self.stem(sounds))

    def features(self, inputs: Tensor) -> Tensor:
        return self.feature_map(inputs).amax((2, 3))
