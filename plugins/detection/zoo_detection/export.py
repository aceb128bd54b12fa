"""What a detector exports: its steps for a whole batch at once, since a graph cannot loop over images.

Boxes of all images are rows of one table, whose column `image` says where each belongs.
"""

import math
from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor
from torch.nn import functional as F
from torchvision.ops import box_area, nms, roi_align

from zoo import Axis, Graph
from zoo.images import Bands

Rows = tuple[Tensor, ...]  # image, boxes, labels, scores

_LARGEST_EXAMPLE = 192
_CANDIDATES_PER_DETECTION = 50


def detector_graph(
    find: Callable[..., Rows],
    options: Any,
    bands: Bands,
    pad_to: int,
    more: Sequence[str] = (),
    usage: str = "",
) -> Graph:
    side = max(min(int(options.image_size), _LARGEST_EXAMPLE) // pad_to, 2) * pad_to
    stretches = getattr(options, "resize", "") == "stretch"
    side = pad_to * math.ceil(options.image_size / pad_to) if stretches else side
    shapes = F.interpolate(torch.randn(2, bands.channels(), side // 16, side // 16), size=(side, side))
    free = {2: Axis("height", pad_to, pad_to), 3: Axis("width", pad_to, pad_to)}
    scaling = (
        "Stretch an image to a square of `image_size`."
        if stretches
        else "Scale an image's shorter side to `image_size`, or less if the longer would pass `max_aspect` "
        "times that."
    )
    return Graph(
        find,
        {
            "images": shapes + torch.randn(2, bands.channels(), side, side) / 4,
            "sizes": torch.tensor([[side, side - 9], [side - 14, side]]),
            "min_score": torch.tensor(0.0),  # so that the check has rows to compare
        },
        ["image", "boxes", "labels", "scores", *more],
        axes={} if stretches else {"images": free},
        preprocessing={
            "colour": "bands" if bands.channels(0) else "RGB",
            **bands.description(),
            "image_size": options.image_size,
            "max_aspect": options.max_aspect,
            "interpolation": "bilinear",
            "mean": [options.mean[at % 3] for at in range(bands.channels())],
            "std": [options.std[at % 3] for at in range(bands.channels())],
            "pad_to": pad_to,
        },
        usage=(
            f"{scaling} Normalise it, and pad it with zeros below and to the right; `sizes` has the height "
            "and width before padding. Each output row is a box above `min_score`, as x1, y1, x2, y2 in the "
            f"scaled image, with that image's place in the batch and an index into the labels. {usage}"
        ).strip(),
        ranked=True,
    )


def anchor_grids(cells: Sequence[Tensor], images: Tensor, maps: Sequence[Tensor]) -> Tensor:
    """torchvision's anchors on all levels, from those of each level's first cell."""
    grids = []
    for cell, level in zip(cells, maps, strict=True):
        ys, xs = (torch.arange(level.shape[d]) * (images.shape[d] // level.shape[d]) for d in (2, 3))
        corners = torch.stack(torch.meshgrid(xs, ys, indexing="xy"), -1).repeat(1, 1, 2)
        grids.append((corners[:, :, None] + cell).flatten(0, 2))
    return torch.cat(grids)


def per_anchor(level: Tensor, values: int) -> Tensor:
    """(images, anchors x values, height, width) as (images, all anchors, values)."""
    return level.permute(0, 2, 3, 1).unflatten(3, (-1, values)).flatten(1, 3)


def best(levels: Sequence[Tensor], count: int) -> Rows:
    """Image, level and place of the highest scores on each level. Places count through all the levels."""
    picks, start = [], 0
    for scores in levels:
        # With padding, the count does not depend on the image's size, on which a tracer would then insist.
        places = F.pad(scores, (0, count), value=-torch.inf).topk(count).indices
        picks.append(torch.where(places < scores.shape[1], places + start, -1))
        start += scores.shape[1]
    joined = torch.cat(picks, 1)
    image, rank = (joined >= 0).nonzero().unbind(1)
    return image, rank // count, joined[image, rank]


def where(mask: Tensor, *columns: Tensor) -> Rows:
    kept = mask.nonzero()[:, 0]
    return tuple(column[kept] for column in columns)


def decoded(coder: Any, deltas: Tensor, references: Tensor) -> Tensor:
    """What torchvision's `BoxCoder` gives for (boxes, 4), also where there are none."""
    weights = torch.tensor(coder.weights, dtype=deltas.dtype).to(deltas.device, non_blocking=True)
    deltas, size = deltas / weights, references[:, 2:] - references[:, :2]
    centre = deltas[:, :2] * size + (references[:, :2] + size / 2)
    half = deltas[:, 2:].clamp(max=coder.bbox_xform_clip).exp() * size / 2
    return torch.cat([centre - half, centre + half], 1)


def clipped(boxes: Tensor, sizes: Tensor) -> Tensor:
    """`sizes` is each box's image's height and width."""
    return torch.minimum(boxes.clamp(min=0), sizes.flip(-1).repeat(1, 2).to(boxes.dtype))


def sides_from(boxes: Tensor, least: float) -> Tensor:
    return (boxes[:, 2] - boxes[:, 0] >= least) & (boxes[:, 3] - boxes[:, 1] >= least)


def leading(rows: Rows, count: int, images: int) -> Rows:
    """Each image's first rows; 0 keeps all."""
    if not count:
        return rows
    own = rows[0][:, None] == torch.arange(images, device=rows[0].device)
    return where(((own.long().cumsum(0) <= count) & own).any(1), *rows)


def suppressed(rows: Rows, max_iou: float) -> Rows:
    """The survivors by falling score. Moving images and labels apart lets one call serve them all."""
    image, boxes, labels, scores = rows
    span = 2 * torch.cat([boxes.abs().flatten(), boxes.new_ones(1)]).max() + 1
    kept = nms(boxes + torch.stack([labels, image, labels, image], 1) * span, scores, max_iou)
    return tuple(column[kept] for column in rows)


def likeliest(rows: Rows, detections: int, images: int) -> Rows:
    """The candidates for that many. onnxruntime's suppression is quadratic, and others hardly ever count."""
    order = rows[3].argsort(descending=True)
    return leading(tuple(column[order] for column in rows), _CANDIDATES_PER_DETECTION * detections, images)


def pooled(
    levels: Sequence[Tensor], first: int, image: Tensor, boxes: Tensor, side: int, **how: Any
) -> Tensor:
    """Each box's features from the level that suits its size. `levels` run from stride 2**first to 32."""
    wanted = (4 + (box_area(boxes).sqrt() / 224).log2() + 1e-6).floor().clamp(first, 5)
    regions = torch.cat([image[:, None].to(boxes.dtype), boxes], 1)
    features = boxes.new_zeros(boxes.shape[0], levels[0].shape[1], side, side)
    for number, level in enumerate(levels, first):
        here = (wanted == number).nonzero()[:, 0]
        features = features.index_put((here,), roi_align(level, regions[here], side, 2.0**-number, **how))
    return features
