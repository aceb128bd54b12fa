"""The bundled segmenters, whose nets standardise their inputs themselves and store the statistics."""

import logging
from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import torch
from torch import Tensor

import zoo
from zoo_segmentation.base import Segmenter
from zoo_segmentation.nets.base import Net
from zoo_segmentation.nets.macunet import MACUNet
from zoo_segmentation.nets.msfcn import MSFCN
from zoo_segmentation.nets.unet import UNet

log = logging.getLogger("zoo")

_SAME_SCALE = 3  # bands whose means and deviations differ by less than this factor are of one kind


class BandSegmenter(Segmenter):
    heads = {"net.head": "classes"}
    tries_net = False
    net: Net

    def __init__(self, options: Any, facts: zoo.Facts) -> None:
        super().__init__(options, facts)
        if "mean" in facts:  # else there are no training samples, and loaded weights bring their own
            self.net.set_statistics(facts["mean"], facts["std"])
        self.first_conv = f"net.{self.net.first_conv}"

    def _mean_and_std(self) -> tuple[Tensor, Tensor]:
        return self.net.mean, self.net.std

    def forward(self, images: Tensor) -> Tensor:
        return self.net(images)

    def graph(self) -> zoo.Graph:
        return replace(super().graph(), module=self.net)

    def adapt_weights(self, tensors: dict[str, Tensor], part: str) -> dict[str, Tensor]:
        """Weights keep the statistics that they learned with, unless the bands are of another kind."""
        if not tensors.keys() >= {"mean", "std"}:
            return tensors
        if "mean" in self.facts and not self._on_our_scale(tensors["mean"], tensors["std"]):
            log.info("The bands differ in number or scale from the weights', so the new statistics are used.")
            tensors = tensors | {key: torch.tensor(self.facts[key]) for key in ("mean", "std")}
        return self.net.fit_input(tensors)

    def _on_our_scale(self, mean: Tensor, std: Tensor) -> bool:
        our_mean, our_std = torch.tensor(self.facts["mean"]), torch.tensor(self.facts["std"])
        if mean.shape != our_mean.shape:
            return False
        gaps = torch.stack([(mean - our_mean).abs() / std, our_std / std, std / our_std])
        return bool((gaps < _SAME_SCALE).all())


class UNetSegmenter(BandSegmenter):
    checkpoint_blocks = ("encoder.*", "decoder.*")

    def build(self, num_classes: int) -> Net:
        return UNet(self._bands, self._dates, self.options.width, num_classes, self.options.batch_norm)


class MSFCNSegmenter(BandSegmenter):
    @classmethod
    def settle(cls, options: Any, facts: zoo.Facts) -> Mapping[str, Any]:
        width = {"2d": 64, "3d": 32}[options.variant] if options.width == "auto" else options.width
        return {**super().settle(options, facts), "width": width}

    def build(self, num_classes: int) -> Net:
        return MSFCN(
            self._bands, self._dates, self.options.width, num_classes, over_time=self.options.variant == "3d"
        )


class MACUNetSegmenter(BandSegmenter):
    def build(self, num_classes: int) -> Net:
        return MACUNet(self._bands, self._dates, self.options.width, num_classes)
