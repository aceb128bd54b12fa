"""What the bundled action models share, and the classifier with one tower."""

import json
import logging
import shlex
from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import torch
from torch import Tensor, nn

from zoo import Facts, Optim, Weights
from zoo_action import checkpoints
from zoo_action.base import Batch, VideoClassifier
from zoo_action.nets.blocks import Block
from zoo_action.nets.inflation import inflate, is_image_resnet
from zoo_action.nets.towers import AudioTower, VisualTower
from zoo_action.options import ActionOptions

log = logging.getLogger("zoo")

_GENTLE_RATE = 0.1


class ActionTask(VideoClassifier):
    """Its nets are towers, which normalise their inputs themselves and can start from image weights."""

    tries_net = False
    visual_part = ""

    def __init__(self, options: ActionOptions, facts: Facts) -> None:
        super().__init__(options, facts)
        self.name_blocks()

    def name_blocks(self) -> None:
        self.checkpoint_blocks = [name for name, module in self.named_modules() if isinstance(module, Block)]

    @classmethod
    def settle(cls, options: ActionOptions, facts: Facts) -> Mapping[str, Any]:
        pretrained = options.pretrained and options.fits_image_weights
        parts = {entry.partition("=")[0].removeprefix("net.") for entry in options.load}
        has_weights = pretrained or bool(parts - {"audio"})
        # Image weights know neither flow nor CSN's convolutions, so there the statistics must be learnt anew.
        # So they must in a tower that was trained alone, perhaps on other clips.
        fitting = options.input == "rgb" and (options.ported or not options.is_separated)
        frozen = has_weights and fitting and "visual" not in parts
        frozen = frozen if options.frozen_backbone_bn == "auto" else options.frozen_backbone_bn
        values = {"frozen_backbone_bn": frozen, "backbone_lr_scale": _GENTLE_RATE if frozen else 1.0}
        settled = {name: value for name, value in values.items() if getattr(options, name) == "auto"}
        return settled | {"pretrained": pretrained, "head_fit": options.head_fit and has_weights}

    def visual_tower(self, part: str) -> VisualTower:
        self.visual_part = part
        self.first_conv = f"{part}.conv1.spatial" if self.options.net == "r2plus1d" else f"{part}.conv1"
        return VisualTower(self.options, len(self.classes), self.multi_label)

    def optimizers_of(self, model: nn.Module, name: str = "main", **settings: Any) -> dict[str, Optim]:
        """One, or a second for the visual nets' backbones where they learn at a rate of their own."""
        towers = [module for module in model.modules() if isinstance(module, VisualTower)]
        backbone = [p for tower in towers for n, p in tower.named_parameters() if not n.startswith("fc.")]
        if not backbone or self.options.backbone_lr_scale == 1:
            return {name: Optim(model, **settings)}
        taken = set(backbone)
        return {
            name: Optim(
                [parameter for parameter in model.parameters() if parameter not in taken], **settings
            ),
            f"{name}_backbone": Optim(backbone, self.options.backbone_lr_scale, **settings),
        }

    def pretrained(self) -> Mapping[str, str]:
        source = f"timm/resnet{self.options.depth}.a1_in1k"
        return {self.visual_part.rpartition(".")[2]: source} if self.options.fits_image_weights else {}

    @classmethod
    def interpret(cls, weights: Weights) -> Weights:
        """A video classifier brings its clips and classes; an image ResNet its width, over the recipe's."""
        if checkpoint := checkpoints.recognise(weights.tensors):
            return checkpoints.described(weights, checkpoint)
        stems = (
            t
            for name, t in weights.tensors.items()
            if t.shape[2:] == (7, 7) and name.endswith("conv1.weight")
        )
        stem = next(stems, None)
        return weights if stem is None else replace(weights, options={**weights.options, "width": len(stem)})

    def adapt_weights(self, tensors: dict[str, Tensor], part: str) -> dict[str, Tensor]:
        if checkpoint := checkpoints.recognise(tensors):
            # Another kind of net keeps its names and is refused. Renamed, a TSM would pass for image weights.
            if self.visual_part and checkpoint.layout.net == self.options.net:
                tensors = checkpoint.converted()
                if part:
                    self._name_unmet(checkpoint.options)
        elif self.visual_part and self.options.net != "tsm" and is_image_resnet(tensors):
            tensors = inflate(tensors, self.get_submodule(self.visual_part))
        return _with_plain_heads(tensors, self.multi_label)

    def _name_unmet(self, usual: Mapping[str, Any]) -> None:
        """Weights for a part bring no options."""
        unmet = [
            key for key in ("stem_pool", "mean", "std", "ported") if getattr(self.options, key) != usual[key]
        ]
        if unmet:
            settings = (f"{key}={json.dumps(usual[key], separators=(',', ':'))}" for key in unmet)
            flags = " ".join(f"--set {shlex.quote(setting)}" for setting in settings)
            log.warning(f"The options of a part's weights do not follow. These usually need {flags}")


def _with_plain_heads(tensors: dict[str, Tensor], multi_label: bool) -> dict[str, Tensor]:
    """A multi-label head's scale and offset go into its rows, which any head and the head fit can take."""
    tensors = dict(tensors)
    for head in [name.removesuffix("bias") for name in tensors if f".{name}".endswith(".fc.bias")]:
        if (scale := tensors.pop(f"{head}scale", None)) is not None:
            tensors[f"{head}weight"] = tensors[f"{head}weight"] * scale[:, None]
            tensors[f"{head}bias"] = tensors[f"{head}bias"] * scale + tensors.pop(f"{head}offset")
        if multi_label:
            tensors[f"{head}scale"] = torch.ones_like(tensors[f"{head}bias"])
            tensors[f"{head}offset"] = torch.zeros_like(tensors[f"{head}bias"])
    return tensors


class ClipClassifier(ActionTask):
    heads = {"net.fc": "classes"}

    def build(self, num_classes: int) -> nn.Module:
        if self.options.input == "audio":
            return AudioTower(self.options, num_classes, self.multi_label)
        return self.visual_tower("net")

    def logits(self, *inputs: Tensor) -> Tensor:
        return self.net(*inputs)

    def optimizers(self) -> Mapping[str, Optim]:
        return self.optimizers_of(self.net)

    def head_inputs(self, batch: Batch) -> tuple[Tensor, Tensor]:
        views = range(batch[0][self.takes[0]].shape[1])
        return torch.stack([self.net.features(*self.view(batch, n)) for n in views]).mean(0), batch[1]
