"""Detectors that answer with a set of queries, each a box and its classes' logits."""

import functools
from collections.abc import Mapping
from contextlib import ExitStack
from typing import Any

import torch
from torch import Tensor, nn
from torchvision.ops import box_convert

from zoo import Facts, Head, Optim, Weights, ZooError
from zoo.backbones import FeatureCache
from zoo_detection.base import Detector, without_unlabelled
from zoo_transformers import nets
from zoo_transformers.kept_features import features_kept, keepable_backbone
from zoo_transformers.matching import nearest_rows, query_labels
from zoo_transformers.processors import Processor, square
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
_DOUBTFUL = 0.3  # a query that is surer of an object may have found one that its source does not label


class QueryDetector(TransformersTask, Detector):
    task = "detector"

    def __init__(self, options: Any, facts: Facts) -> None:
        super().__init__(options, facts)
        self._loaded_head: Tensor | None = None  # with the bias as its last column
        # RT-DETR and its heirs choose their queries by a second head, which new classes leave untrained.
        self.fits_head = False
        self._cache = FeatureCache(options.cache_mb)

    @classmethod
    def settle(cls, options: Any, facts: Facts) -> Mapping[str, Any]:
        values = dict(super().settle(options, facts))
        if options.freeze == "auto":  # YOLOS is all one transformer
            has_backbone = nets.parsed(options.net_config).get("backbone_config")
            values["freeze"] = ["*backbone*"] if has_backbone else []
        return values

    def adapt_weights(self, tensors: dict[str, Tensor], part: str) -> dict[str, Tensor]:
        """The head that is stripped still knows which queries see an object, as the head fit must."""
        (name, head), *others = self.heads.items()
        name = name.removeprefix("net.")
        weight, bias = (
            tensors.get(f"{name}.{k}", tensors.get(f"net.{name}.{k}")) for k in ("weight", "bias")
        )
        if (
            weight is not None
            and bias is not None
            and isinstance(head, Head)
            and head.trailing
            and not others
        ):
            self._loaded_head, self.fits_head = torch.cat([weight, bias[:, None]], 1).float(), True
        return tensors

    def head_inputs(self, batch: list[Any]) -> tuple[Tensor, Tensor, Tensor]:
        assert self._loaded_head is not None
        old, seen, none = self._loaded_head.to(self.device), list[Tensor](), len(self.classes)
        features, targets = [], []
        with self.get_submodule(*self.heads).register_forward_pre_hook(
            lambda _, given: seen.append(given[0])
        ):
            for view in batch:  # alone, as padding would change what the net finds
                seen.clear()
                boxes, queries = self.decode(self.outputs_of([view]))[0][0], seen[0][0].float()
                confidence = 1 - (queries @ old[:, :-1].T + old[:, -1]).float().softmax(1)[:, -1]
                labels = query_labels(boxes, confidence, view.boxes, view.labels, none)
                is_sure = (labels != none) | (confidence < _DOUBTFUL) | (not view.truth.unlabelled)
                features.append(queries[is_sure])
                targets.append(labels[is_sure])
        places = [torch.full_like(each, place) for place, each in enumerate(targets)]
        return torch.cat(features), torch.cat(targets), torch.cat(places)

    def head_prior(self, features: Tensor, targets: Tensor) -> tuple[Tensor, Tensor]:
        """A new class starts as what the loaded head took its objects for. A known one keeps its row."""
        assert self._loaded_head is not None
        old, found = self._loaded_head.to(features), targets < len(self.classes)
        head: Any = self.get_submodule(*self.heads)
        rows = torch.cat([head.weight, head.bias[:, None]], 1).float()
        is_known = (rows[:, None] == old).all(2).any(1)
        guessed = torch.cat(
            [nearest_rows(old[:-1], features[found], targets[found], len(rows) - 1), old[-1:]]
        )
        rows = rows.where(is_known[:, None], guessed)
        return rows[:, :-1], rows[:, -1]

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
        with ExitStack() as hooks:
            if "unlabelled" in more.get("targets", [{}])[0]:
                unlabelled = torch.stack([each["unlabelled"] for each in more["targets"]])[:, None]
                for head in {self.get_submodule(name) for name in self.heads}:
                    if isinstance(head, nn.Linear):  # the library takes the loss inside this call
                        spare = functools.partial(_spared, unlabelled)
                        hooks.enter_context(head.register_forward_hook(spare))
            if self._keeps_features and (backbone := keepable_backbone(self.net)):
                shapes = ((sizes + self._pad_to - 1) // self._pad_to * self._pad_to).tolist()
                hooks.enter_context(features_kept(backbone, self._cache, shapes))
            return super().call_net(inputs, **arguments), frames

    @property
    def _keeps_features(self) -> bool:
        """Only a run sees an image again, and a GPU is quicker with the whole batch."""
        is_eager = not (self.options.compile or torch.compiler.is_compiling())
        is_in_run = bool(self.progress.total_steps)
        return bool(self.options.cache_mb) and is_in_run and is_eager and self.device.type == "cpu"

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

    def processor_settings(self) -> dict[str, Any]:
        options, side = self.options, self.options.image_size
        sides = {"shortest_edge": side, "longest_edge": round(side * options.max_aspect)}
        size = square(side) if options.resize == "stretch" else sides
        padding = (
            {"do_pad": True, "pad_size": square(options.pad_to)}
            if options.pad_to >= max(size.values())
            else {}
        )
        return super().processor_settings() | {"do_resize": True, "size": size, **padding}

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


def _spared(unlabelled: Tensor, head: nn.Module, inputs: Any, logits: Tensor) -> Tensor:
    return without_unlabelled(logits, unlabelled, background=-1)
