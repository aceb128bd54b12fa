"""The video classifier that learns from a few clips: frozen frame features under a small temporal head."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import torch
from torch import Tensor

from zoo import Facts, Graph, ZooError
from zoo.backbones import FeatureCache, build_backbone, choose_backbone, for_backbone, is_vit
from zoo_action.base import Batch, VideoClassifier
from zoo_action.clips.preparation import Preparation
from zoo_action.nets.frames import FrameNet
from zoo_action.options import FrameOptions

_ALL_STAGES = 5


class FrameClassifier(VideoClassifier):
    heads = {"net.fc": "classes"}
    tries_net = False

    def __init__(self, options: FrameOptions, facts: Facts) -> None:
        super().__init__(options, facts)
        self._cache = FeatureCache(options.cache_mb)

    @classmethod
    def settle(cls, options: Any, facts: Facts) -> Mapping[str, Any]:
        values = choose_backbone(options, "vit_small_patch14_dinov2")
        return {name: value for name, value in values.items() if getattr(options, name, None) in ("auto", {})}

    def build(self, num_classes: int) -> FrameNet:
        options = self.options
        backbone = build_backbone(options.backbone, options.backbone_args, _ALL_STAGES, frozen_bn=True)
        if not is_vit(options.backbone):
            width = backbone.feature_info.channels()[-1]
        elif options.image_size % (patch := backbone.patch_embed.patch_size[0]):
            raise ZooError(
                f"{options.backbone} sees patches of {patch} px. Make image_size a multiple of that."
            )
        else:
            width = backbone.embed_dim
        return FrameNet(backbone, width, options.temporal_width, num_classes)

    def pretrained(self) -> Mapping[str, str]:
        source = self.net.backbone.pretrained_cfg.get("hf_hub_id")
        return {"backbone": "dinov2-small" if "small_patch14_dinov2" in source else source} if source else {}

    def adapt_weights(self, tensors: dict[str, Tensor], part: str) -> dict[str, Tensor]:
        return for_backbone(tensors, self.net.backbone) if part.endswith("backbone") else tensors

    def transform(self, training: bool) -> Preparation:
        """The same clips each time, so that their features are computed once."""
        return super().transform(training and self.options.augment)

    def call_net(self, inputs: Tensor, **more: Any) -> Tensor:
        net = self.net
        if self.progress.total_steps and not self.options.augment:
            return net.fc(net.features(self._cache(net.describe, net.backbone, inputs)))
        return net(inputs)

    def head_inputs(self, batch: Batch) -> tuple[Tensor, Tensor]:
        seen: list[Tensor] = []
        with self.net.fc.register_forward_pre_hook(lambda _, inputs: seen.append(inputs[0])):
            self.evaluate(batch)
        return torch.stack(seen).mean(0), batch[1]

    def graph(self) -> Graph:
        return replace(super().graph(), axes={})
