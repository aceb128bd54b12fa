"""Training, scoring and exporting a net that gives each pixel a class."""

import logging
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np
import torch
from torch import Tensor

import zoo
from zoo_segmentation import statistics
from zoo_segmentation.blending import blended_rows
from zoo_segmentation.colours import class_colours, side_by_side
from zoo_segmentation.losses import pixel_losses
from zoo_segmentation.nets.base import Net
from zoo_segmentation.nets.macunet import MACUNet
from zoo_segmentation.nets.msfcn import MSFCN
from zoo_segmentation.nets.unet import UNet
from zoo_segmentation.sample import IGNORED
from zoo_segmentation.scores import PixelScores
from zoo_segmentation.transforms import RandomTile, whole

log = logging.getLogger("zoo")

# Images (batch, channels, height, width) and their classes; lists where the sizes differ.
Batch = tuple[Any, Any]

_USUAL_TILE = 256
_SAME_SCALE = 3  # bands whose means and deviations differ by less than this factor are of one kind


class Segmenter(zoo.Task):
    network = "net"
    heads = {"net.head": "classes"}
    main_metric = "miou"

    def __init__(self, options: Any, facts: zoo.Facts) -> None:
        super().__init__(options, facts)
        if len(facts["classes"]) < 2:
            raise zoo.ZooError(
                f"The masks hold only one class ({zoo.listing(facts['classes'])}), and a model needs two. "
                "Check them, and the option `ignore`."
            )
        self.net = self.build(facts["bands"], facts["dates"], len(facts["classes"]))
        if "mean" in facts:  # else there are no training samples, and loaded weights bring their own
            self.net.set_statistics(facts["mean"], facts["std"])
        self.first_conv = f"net.{self.net.first_conv}"

    def build(self, bands: int, dates: int, classes: int) -> Net:
        raise NotImplementedError

    @classmethod
    def measure(cls, options: Any, facts: zoo.Facts, train: zoo.Split) -> zoo.Facts:
        found = statistics.measure(train.samples, facts["bands"])
        if options.image_size != "auto" and options.image_size > 1.25 * found["side"]:
            log.warning(
                f"Tiles of {options.image_size} pixels will be largely padding, as the training regions have "
                f"about {found['side']} a side. `--set image_size=auto` fits them."
            )
        return found

    @classmethod
    def settle(cls, options: Any, facts: zoo.Facts) -> Mapping[str, Any]:
        tile = options.image_size
        if tile == "auto":
            tile = max(min(facts.get("side", _USUAL_TILE), _USUAL_TILE) // 16 * 16, 32)
        # An epoch has as many pixels as the training data, however that is cut into files.
        return {"image_size": tile, "epoch_size": options.epoch_size or facts.get("pixels", 0) // tile**2}

    def transform(self, training: bool) -> Callable[[Any], Any]:
        if not training:
            return whole
        mean, std = (
            np.tile(np.array(self.facts[key], np.float32), self.net.dates)[:, None, None]
            for key in ("mean", "std")
        )
        options = self.options
        variation = options.flip, options.vertical_flip, options.colour_jitter
        return RandomTile(options.image_size, options.focus, *variation, mean, std)

    @staticmethod
    def collate(samples: list[Any]) -> Batch:
        images, masks = map(list, zip(*samples, strict=True))
        if len({image.shape for image in images}) > 1:
            return images, masks
        return torch.stack(images), None if masks[0] is None else torch.stack(masks)

    def criteria(self) -> Mapping[str, Any]:
        return {"classification": zoo.losses.CrossEntropy()}

    def loss(self, batch: Batch) -> Mapping[str, Tensor]:
        images, masks = batch
        logits = self.net(images)
        classification, dice = pixel_losses(logits, masks)
        # A loss that the user swaps in knows no ignored pixels, so it gets the others as its samples.
        if "classification" in self.options.losses and (labelled := masks != IGNORED).any():
            rows = logits.movedim(1, -1)[labelled]
            classification = self.criterion["classification"](rows, masks[labelled].long())
        return {"classification": classification, "dice": dice}

    def predict(self, batch: Batch) -> list[Tensor]:
        """Each image's probabilities, (classes, height, width)."""
        stacks = [batch[0]] if torch.is_tensor(batch[0]) else [image[None] for image in batch[0]]
        return [probabilities for images in stacks for probabilities in self._blended(images)]

    def _blended(self, images: Tensor) -> Tensor:
        strips = blended_rows(
            lambda rows: images[:, :, rows],
            lambda tiles: self.net(tiles).float().softmax(1),
            (images.shape[2], images.shape[3]),
            self.options.image_size,
            self.options.overlap,
            self.options.inference_batch_size,
        )
        return torch.cat(list(strips), 2)

    def evaluate(self, batch: Batch) -> list[Tensor]:
        # `argmax` over a leading axis is many times slower than `max` on a CPU.
        return [probabilities.max(0).indices for probabilities in self.predict(batch)]

    def metrics(self) -> Sequence[zoo.Metric]:
        return [PixelScores(self.facts["classes"])]

    def samples(self, batch: Batch) -> Mapping[str, Any]:
        colours, pictures = class_colours(self.facts), {}
        for number, (image, *masks) in enumerate(zip(*batch, self.evaluate(batch), strict=True), 1):
            first_date = self.net.standardise(image)[: self.net.bands].cpu().numpy()
            pictures[f"image-truth-prediction-{number}"] = side_by_side(
                first_date, [mask.cpu().numpy() for mask in masks], colours
            )
        return pictures

    def graph(self) -> zoo.Graph:
        net, side = self.net, self.options.image_size
        noise = torch.randn(2, net.dates, net.bands, side, side, device=self.device)
        images = (net.mean[:, None, None] + net.std[:, None, None] * noise).flatten(1, 2)
        return zoo.Graph(
            net,
            {"images": images},
            ["logits"],
            axes={"images": {2: zoo.Axis("height", min=32), 3: zoo.Axis("width", min=32)}},
            preprocessing={
                "image_size": side,
                "dates": net.dates,
                "bands": self.facts.get("chosen_bands") or list(range(1, net.bands + 1)),
            },
            usage="The channels are the `bands`, counted from 1, of each date in turn. Values are as in the "
            "files, with NaN for no data. logits is (batch, labels, height, width). "
            "The facts' `class_values` give each label's value in the masks.",
        )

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


class UNetSegmenter(Segmenter):
    def build(self, bands: int, dates: int, classes: int) -> Net:
        return UNet(bands, dates, self.options.width, classes, self.options.batch_norm)


class MSFCNSegmenter(Segmenter):
    @classmethod
    def settle(cls, options: Any, facts: zoo.Facts) -> Mapping[str, Any]:
        width = {"2d": 64, "3d": 32}[options.variant] if options.width == "auto" else options.width
        return {**super().settle(options, facts), "width": width}

    def build(self, bands: int, dates: int, classes: int) -> Net:
        return MSFCN(bands, dates, self.options.width, classes, over_time=self.options.variant == "3d")


class MACUNetSegmenter(Segmenter):
    def build(self, bands: int, dates: int, classes: int) -> Net:
        return MACUNet(bands, dates, self.options.width, classes)
