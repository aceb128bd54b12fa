"""Detectors that answer with a set of queries, each a box and its classes' logits."""

from collections.abc import Mapping
from typing import Any

import torch
from torch import Tensor
from torchvision.ops import box_convert

from zoo import Facts, Optim, Weights, ZooError
from zoo_detection.base import Detector
from zoo_transformers.processors import Processor
from zoo_transformers.task import TransformersTask

_COUNT_BOXES_OF_ALL_RANKS = ("lw_detr", "rf_detr")
# RT-DETR and its heirs name six of COCO's classes as Pascal VOC does.
_COCO_SPELLING = {
    "aeroplane": "airplane",
    "diningtable": "dining table",
    "motorbike": "motorcycle",
    "pottedplant": "potted plant",
    "sofa": "couch",
    "tvmonitor": "tv",
}
_COCO_CLASSES = 80


class QueryDetector(TransformersTask, Detector):
    task = "detector"

    def call_net(self, inputs: Tensor, **more: Any) -> tuple[Any, Tensor]:
        """The net's answer, and each image's (width, height, width, height), of which boxes are shares."""
        rows, columns = (torch.arange(side, device=inputs.device) for side in inputs.shape[2:])
        sizes, arguments = more["sizes"], {}
        if self._heeds_mask:
            mask = (rows[:, None] < sizes[:, 0, None, None]) & (columns < sizes[:, 1, None, None])
            arguments["pixel_mask"] = mask.long()
        else:
            sizes = (torch.stack([rows[-1], columns[-1]]) + 1).expand_as(sizes)
        frames = sizes.flip(1).repeat(1, 2).float()
        if "targets" in more:
            arguments["labels"] = [
                {
                    "class_labels": each["labels"],
                    "boxes": box_convert(each["boxes"] / frame, "xyxy", "cxcywh"),
                }
                for each, frame in zip(more["targets"], frames, strict=True)
            ]
        return super().call_net(inputs, **arguments), frames

    @property
    def _heeds_mask(self) -> bool:
        """RT-DETR and its heirs, which have `feat_strides`, take one and ignore it."""
        return "pixel_mask" in self.takes_arguments and not hasattr(self.net.config, "feat_strides")

    def decode(self, outputs: tuple[Any, Tensor]) -> tuple[Tensor, Tensor]:
        answer, frames = outputs
        if "pred_boxes" not in answer:
            raise ZooError(f"{type(self.net).__name__} does not answer with boxes and classes, as DETR does.")
        logits = answer.logits.float()
        boxes = box_convert(answer.pred_boxes.float(), "cxcywh", "xyxy") * frames[:, None]
        if logits.shape[2] == len(self.classes):
            return boxes, logits.sigmoid()
        scores = logits.softmax(2)[..., :-1]  # the last is "no object", and a query has one class
        return boxes, scores * (scores == scores.amax(2, keepdim=True))

    def losses(self, outputs: tuple[Any, Tensor], targets: list[dict[str, Tensor]]) -> Mapping[str, Tensor]:
        """The library's own, which divides its sums by the boxes of this rank, and should by those of all."""
        answer, boxes = outputs[0], sum(len(target["labels"]) for target in targets)
        if self.net.config.model_type in _COUNT_BOXES_OF_ALL_RANKS:
            return {"detection": answer.loss}
        is_softmax = answer.logits.shape[2] > len(self.classes)
        means = sum(
            term for name, term in answer.loss_dict.items() if is_softmax and name.startswith("loss_ce")
        )
        share = max(boxes, 1) / max(self.mean_over_ranks(boxes), 1)
        return {"detection": means + (answer.loss - means) * share}

    def optimizers(self) -> Mapping[str, Optim]:
        backbone = {each for name, each in self.named_parameters() if "backbone." in name}
        if not backbone or self.options.backbone_lr_scale == 1:
            return super().optimizers()
        inside, rest = (
            [each for each in self.parameters() if (each in backbone) == is_in] for is_in in (True, False)
        )
        return {"main": Optim(rest), "backbone": Optim(inside, self.options.backbone_lr_scale)}

    @classmethod
    def preprocessing(cls, processor: Processor, config: Any) -> dict[str, Any]:
        size, padded = processor.settings.size, getattr(processor.settings, "pad_size", None)
        options = processor.colours() | {"pad_to": max(padded.height, padded.width) if padded else 1}
        if size.height:
            return options | {"image_size": max(size.height, size.width), "resize": "stretch"}
        longest = size.longest_edge or max(size.max_height or 0, size.max_width or 0)
        shortest = size.shortest_edge or longest
        aspect = max(longest / shortest, 1) if longest else 100
        return options | {
            "image_size": min(shortest, longest or shortest),
            "max_aspect": aspect,
            "resize": "truncate",
        }

    @classmethod
    def implied_facts(
        cls, classes: list[str], options: dict[str, Any], weights: Weights, processor: Processor
    ) -> Facts:
        if len(classes) == _COCO_CLASSES and _COCO_SPELLING.keys() <= set(classes):
            classes = [_COCO_SPELLING.get(name, name) for name in classes]
        return {"classes": classes}
