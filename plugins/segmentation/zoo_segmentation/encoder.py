"""The segmenter on a pretrained encoder."""

import itertools
import random
from collections.abc import Iterator, Mapping
from dataclasses import replace
from typing import Any

import msgspec
import timm
import torch
import torch.nn.functional as F
from torch import Tensor

import zoo
from zoo.backbones import FeatureCache, build_backbone, choose_backbone, for_backbone, is_vit
from zoo_segmentation.base import Batch
from zoo_segmentation.nets.encoder_unet import EncoderUNet
from zoo_segmentation.resizing import stretched
from zoo_segmentation.sample import IGNORED
from zoo_segmentation.task import BandSegmenter

_ALL_STAGES = 5
_PHOTO_SIDE = 448  # a multiple of 14, 16 and 32
_PIXELS_A_TILE, _TILES_A_REGION = 1024, 16  # for the head fit
_RARE_CLASS_POWER = 1 / 3  # how far the head fit favours small classes; 1 would take all equally often


class EncoderSegmenter(BandSegmenter):
    heads = {"net.head": "classes", "net.correction": "classes"}
    fitted_head = "net.head"
    net: EncoderUNet

    def __init__(self, options: Any, facts: zoo.Facts) -> None:
        super().__init__(options, facts)
        if facts.get("photos") and facts["bands"] == 3:
            self.net.set_statistics(
                *([255 * each for each in values] for values in (options.mean, options.std))
            )
        self.checkpoint_blocks = ["backbone.blocks.*" if is_vit(options.backbone) else "decoder.*"]
        self._cache = FeatureCache(options.cache_mb)

    @classmethod
    def settle(cls, options: Any, facts: zoo.Facts) -> Mapping[str, Any]:
        values = choose_backbone(options, "resnet18")
        trained = values.pop("trained")
        resize = bool(facts.get("photos")) if options.resize == "auto" else options.resize
        values |= {
            "frozen_stages": _ALL_STAGES * (trained and is_vit(values["backbone"])),
            "frozen_backbone_bn": trained,
            "resize": resize,
            "vertical_flip": not resize,
        }
        if side := _fixed_side(values["backbone"]):
            values["image_size"] = side
        elif resize:
            values["image_size"] = min(-(-facts.get("side", _PHOTO_SIDE) // 224) * 224, _PHOTO_SIDE)
        values = {name: value for name, value in values.items() if getattr(options, name) in ("auto", {})}
        sizes = super().settle(msgspec.structs.replace(options, **values), facts)
        return {**values, **sizes, "head_fit": options.head_fit and trained}

    def build(self, num_classes: int, in_channels: int) -> EncoderUNet:
        options, is_fixed = self.options, _fixed_side(self.options.backbone)
        arguments = {**options.backbone_args, "in_chans": in_channels}
        arguments |= {"img_size": options.image_size} if is_fixed else {}
        backbone = build_backbone(
            options.backbone, arguments, options.frozen_stages, options.frozen_backbone_bn
        )
        if is_vit(options.backbone):
            levels = [(backbone.patch_embed.patch_size[0], backbone.embed_dim)]
        else:
            levels = list(
                zip(backbone.feature_info.reduction(), backbone.feature_info.channels(), strict=True)
            )
        net = EncoderUNet(self._bands, self._dates, options.width, num_classes, backbone, levels)
        net.grid = options.image_size if is_fixed else net.grid
        return net

    def pretrained(self) -> Mapping[str, str]:
        source = self.net.backbone.pretrained_cfg.get("hf_hub_id")
        return {"backbone": source} if source else {}

    def adapt_weights(self, tensors: dict[str, Tensor], part: str) -> dict[str, Tensor]:
        if part.endswith("backbone"):
            return for_backbone(tensors, self.net.backbone)
        name, own = "details.0.0.weight", self.net.state_dict()
        if name in tensors and name in own and tensors[name].shape[1] != own[name].shape[1]:
            channels = own[name].shape[1]  # it reads the image too, but only one layer can be `first_conv`
            tensors = tensors | {
                name: tensors[name].sum(1, keepdim=True).repeat(1, channels, 1, 1) / channels
            }
        return super().adapt_weights(tensors, part)

    def forward(self, images: Tensor) -> Tensor:
        return self.net.logits(images, self._encode) if self._is_cached else self.net(images)

    @property
    def _is_cached(self) -> bool:
        """Only where training shows the encoder the same pixels each time."""
        options = self.options
        is_varied = options.least_crop < 1 or options.colour_jitter or not options.resize
        return bool(self.progress.total_steps and is_vit(options.backbone) and not is_varied)

    def _encode(self, images: Tensor) -> list[Tensor]:
        if not self._is_cached:
            return self.net.encode(images)
        return [self._cache(lambda each: self.net.encode(each)[0], self.net.backbone, images)]

    def head_inputs(self, batch: Batch) -> tuple[Tensor, Tensor, Tensor]:
        """Random labelled pixels, each with the deep features at its place."""
        none = torch.empty(0, dtype=torch.long, device=self.device)
        rows = [(torch.empty(0, self.net.head.in_channels, device=self.device), none, none)]
        for place, (image, mask) in enumerate(zip(*batch, strict=True)):
            for tile, classes in self._tiles(image, mask):
                if (classes != IGNORED).any():
                    features, targets = self._pixel_rows(tile, classes.long())
                    rows.append((features, targets, torch.full_like(targets, place)))
        features, targets, places = map(torch.cat, zip(*rows, strict=True))
        return features, targets, places

    def _tiles(self, image: Tensor, mask: Tensor) -> Iterator[tuple[Tensor, Tensor]]:
        side = self.options.image_size
        if self.options.resize:
            small = F.interpolate(mask[None, None].float(), (side, side), mode="nearest-exact")
            yield stretched(image[None], side, side)[0], small[0, 0]
            return
        starts = ({min(at, max(size - side, 0)) for at in range(0, size, side)} for size in mask.shape)
        corners = sorted(itertools.product(*starts))
        for top, left in random.sample(corners, min(len(corners), _TILES_A_REGION)):
            yield image[:, top : top + side, left : left + side], mask[top : top + side, left : left + side]

    def _pixel_rows(self, tile: Tensor, classes: Tensor) -> tuple[Tensor, Tensor]:
        labelled = (classes != IGNORED).nonzero()
        targets = classes[labelled[:, 0], labelled[:, 1]]
        drawn = (targets.bincount()[targets] ** -_RARE_CLASS_POWER).multinomial(
            min(_PIXELS_A_TILE, len(targets))
        )
        below, right = (-side % self.net.grid for side in classes.shape)
        padded = F.pad(self.standardised(tile[None]), (0, right, 0, below))
        places = (2 * labelled[drawn] + 1) / labelled.new_tensor(padded.shape[2:]) - 1
        deep = self.net.deep_features(self._encode(padded)).float()
        features = F.grid_sample(deep, places.flip(1)[None, None], padding_mode="border", align_corners=False)
        return features[0, :, 0].T, targets[drawn]

    def graph(self) -> zoo.Graph:
        graph, name = super().graph(), self.options.backbone
        return replace(graph, axes={}) if is_vit(name) or _fixed_side(name) else graph


def _fixed_side(name: str) -> int:
    """That of an encoder which is built for one size, such as Swin; else 0."""
    config = timm.get_pretrained_cfg(name.removeprefix("timm/"))
    return config.input_size[-1] if config and config.fixed_input_size and not is_vit(name) else 0
