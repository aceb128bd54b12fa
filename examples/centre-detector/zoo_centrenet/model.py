"""Each cell gives a heat for each class, and the offset and size of a box."""

import timm
import torch
from torch import Tensor, nn
from torch.nn import functional as F

from zoo_detection.base import Detector

STRIDE = 8
Maps = tuple[Tensor, Tensor]  # heat logits (N, classes, H, W), and boxes (N, 4, H, W) in cells


class Net(nn.Module):
    def __init__(self, num_classes: int, width: int) -> None:
        super().__init__()
        self.backbone = timm.create_model("resnet18", features_only=True, out_indices=(2, 3, 4))
        self.sides = nn.ModuleList(nn.Conv2d(channels, width, 1) for channels in (128, 256, 512))
        self.merge = nn.Sequential(nn.Conv2d(width, width, 3, padding=1), nn.BatchNorm2d(width), nn.ReLU())
        self.heat, self.box = nn.Conv2d(width, num_classes, 1), nn.Conv2d(width, 4, 1)

    def forward(self, images: Tensor) -> Maps:
        fine, *coarser = (side(x) for side, x in zip(self.sides, self.backbone(images), strict=True))
        merged = self.merge(sum((F.interpolate(x, scale_factor=2 << n) for n, x in enumerate(coarser)), fine))
        return self.heat(merged).float() - 3, self.box(merged).float()  # most cells hold nothing


class CentreNet(Detector):
    def build(self, num_classes: int) -> nn.Module:
        return Net(num_classes, self.options.width)

    def pretrained(self) -> dict[str, str]:
        return {"backbone": "timm/resnet18.a1_in1k"}

    def decode(self, outputs: Maps) -> tuple[Tensor, Tensor]:
        heat, box = outputs[0].sigmoid(), outputs[1].flatten(2).transpose(1, 2)
        peaks = heat * (heat == F.max_pool2d(heat, 3, 1, 1))
        centres, halves = cells_of(heat) + box[..., :2], box[..., 2:].clamp(max=8).exp() / 2
        return STRIDE * torch.cat([centres - halves, centres + halves], 2), peaks.flatten(2).transpose(1, 2)

    def losses(self, outputs: Maps, targets: list[dict[str, Tensor]]) -> dict[str, Tensor]:
        heats, boxes = (each.flatten(2) for each in outputs)
        cells, wanted, errors = cells_of(outputs[0]), torch.zeros_like(heats), []
        for heat, box, target in zip(wanted, boxes, targets, strict=True):
            low, high = (target["boxes"] / STRIDE).split(2, 1)
            centres, sizes = (low + high) / 2, high - low
            nearest = torch.cdist(centres, cells).argmin(1)
            bells = (-18 * ((cells - cells[nearest, None]) / sizes[:, None]).square().sum(2)).exp()
            heat.scatter_reduce_(0, target["labels"][:, None].expand_as(bells), bells, "amax")
            errors.append(box[:, nearest].T - torch.cat([centres - cells[nearest], sizes.log()], 1))
        hit = -F.logsigmoid(heats) * (1 - heats.sigmoid()) ** 2
        miss = -F.logsigmoid(-heats) * heats.sigmoid() ** 2 * (1 - wanted) ** 4
        count = max(sum(map(len, errors)), 1)
        return {
            "heat": hit.where(wanted == 1, miss).sum() / count,
            "box": torch.cat(errors).abs().sum() / count,
        }


def cells_of(maps: Tensor) -> Tensor:
    """The centre of each cell, as (x, y) in cells."""
    ys, xs = (torch.arange(side, device=maps.device) + 0.5 for side in maps.shape[2:])
    return torch.stack(torch.meshgrid(xs, ys, indexing="xy"), -1).flatten(0, 1)
