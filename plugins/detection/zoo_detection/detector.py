"""What the three detectors share: input, backbone, scoring and samples."""

import logging
import math
from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any

import torch
from torch import Tensor, nn
from torchvision.models.detection.image_list import ImageList
from torchvision.transforms.functional import to_pil_image

from zoo import Facts, Graph, Metric, Task, Update, Weights, ZooError
from zoo_detection.backbone import build_backbone, fit_classifier, settle_backbone
from zoo_detection.checkpoints import convert
from zoo_detection.drawing import draw_comparison
from zoo_detection.export import Rows, detector_graph, leading, where
from zoo_detection.metrics.coco import CocoMetric
from zoo_detection.metrics.crowdhuman import CrowdHumanMetric
from zoo_detection.scenes import Detections, Scene, View
from zoo_detection.sizing import settle_sizes
from zoo_detection.transforms import Prepare

log = logging.getLogger("zoo")

_NAMED_COLLAPSES = 5
_SAMPLES = 4


class Detector(Task):
    """Subclasses write `loss`, `find_each` and `find_at_once`."""

    pad_to = 32
    last_level = 6  # of the pyramid
    colour_statistics: Tensor

    def __init__(self, options: Any, facts: Facts) -> None:
        super().__init__(options, facts)
        self.classes: list[str] = facts.get("classes", [])
        if not self.classes:
            raise ZooError(
                "A detector needs classes. Give it labelled --data, or trained weights with --load."
            )
        self.main_metric = options.main_metric
        self.higher_is_better = options.main_metric != "mr2"
        self.backbone = build_backbone(options)
        self.feature_widths: list[int] = self.backbone.feature_info.channels()[options.first_level - 6 :]
        statistics = torch.tensor([options.mean, options.std])[..., None, None] * 255
        self.register_buffer("colour_statistics", statistics, persistent=False)
        self._collapsed_in: set[str] = set()

    @classmethod
    def settle(cls, options: Any, facts: Facts) -> Mapping[str, Any]:
        values = settle_sizes(options, facts, cls.last_level) | settle_backbone(options)
        return {name: value for name, value in values.items() if getattr(options, name, None) == "auto"}

    def transform(self, training: bool) -> Callable[[Scene], View]:
        return Prepare(self.options, training, clip=getattr(self.options, "clip_boxes", True))

    @staticmethod
    def collate(samples: list[View]) -> list[View]:
        return samples

    def stack(self, views: Sequence[View]) -> ImageList:
        """The images normalised, and padded at the bottom and right with the mean colour."""
        height, width = map(max, zip(*map(self._padded_shape, views), strict=True))
        options, device = self.options, views[0].image.device
        mean, std = self.colour_statistics
        layout = torch.channels_last if options.channels_last else torch.contiguous_format
        images = torch.empty(len(views), 3, height, width, device=device, memory_format=layout).zero_()
        for image, view in zip(images, views, strict=True):
            image[:, : view.size[1], : view.size[0]] = (view.image - mean) / std
        return ImageList(images, [view.size[::-1] for view in views])

    def features(self, images: Tensor) -> list[Tensor]:
        """The backbone's maps from `first_level` to stride 32."""
        return self.backbone(images)[-len(self.feature_widths) :]

    def step(self, batch: list[View]) -> Iterator[Update]:
        for view in batch:
            name = view.truth.name
            if (
                view.collapsed
                and name not in self._collapsed_in
                and len(self._collapsed_in) < _NAMED_COLLAPSES
            ):
                self._collapsed_in.add(name)
                log.warning(
                    f"{name}: dropped {view.collapsed} of its boxes, thinner than half a pixel once resized. "
                    "`dropped_boxes` in metrics.jsonl counts all such; a larger image_size keeps them."
                )
        yield Update((), self.loss(batch), log={"dropped_boxes": sum(view.collapsed for view in batch)})

    def detect(self, images: ImageList) -> list[Detections]:
        """Boxes above `score_floor` after suppression, in the pixels of `images`."""
        sizes = torch.tensor(images.image_sizes, device=images.tensors.device)
        floor = torch.tensor(float(self.options.score_floor), device=sizes.device)
        image, *columns = self.find(images.tensors, sizes, floor)
        return [self.finish(*where(image == index, *columns)) for index in range(len(sizes))]

    def find(self, images: Tensor, sizes: Tensor, min_score: Tensor) -> Rows:
        """The exported graph: the image's index, box, label and score of all that is found."""
        if torch.compiler.is_exporting():
            rows = self.find_at_once(images, sizes, min_score)
        else:
            shapes = [(height, width) for height, width in sizes.tolist()]
            found = self.find_each(ImageList(images, shapes), min_score.item())
            indexed = [(torch.full_like(each[1], index), *each) for index, each in enumerate(found)]
            rows = tuple(map(torch.cat, zip(*indexed, strict=True)))
        return self.limit(rows, images.shape[0])

    def find_each(self, images: ImageList, min_score: float) -> list[tuple[Tensor, ...]]:
        """For each image its boxes, labels and scores, by falling score."""
        raise NotImplementedError

    def find_at_once(self, images: Tensor, sizes: Tensor, min_score: Tensor) -> Rows:
        """The same with no loop over the images, which is slower but can be exported."""
        raise NotImplementedError

    def limit(self, rows: Rows, images: int) -> Rows:
        solid = (rows[1][:, 2:] > rows[1][:, :2]).all(1)
        return leading(where(solid, *rows), self.options.max_detections, images)

    def finish(self, *columns: Tensor) -> Detections:
        """One image's detections from its rows."""
        return Detections(*columns)

    def graph(self) -> Graph:
        return detector_graph(self.find, self.options, self.pad_to)

    def evaluate(self, batch: list[View]) -> list[Detections]:
        # Padding changes a net's output, so only images that need the same share a pass.
        by_shape = defaultdict(list)
        for index, view in enumerate(batch):
            by_shape[self._padded_shape(view)].append(index)
        found: dict[int, Detections] = {}
        for indexes in by_shape.values():
            found.update(zip(indexes, self.detect(self.stack([batch[i] for i in indexes])), strict=True))
        return [self._in_original(found[index], view) for index, view in enumerate(batch)]

    def predict(self, batch: list[View]) -> list[Detections]:
        return [found[found.scores >= self.options.min_score] for found in self.evaluate(batch)]

    def metrics(self) -> Sequence[Metric]:
        if self.options.crowd_metrics or self.main_metric in ("crowd_ap", "mr2", "ji"):
            return [CocoMetric(self.classes), CrowdHumanMetric(self.classes)]
        return [CocoMetric(self.classes)]

    def samples(self, batch: list[View]) -> Mapping[str, Any]:
        views = batch[:_SAMPLES]
        return {
            f"boxes-{index}": draw_comparison(to_pil_image(view.image.cpu()), view.truth, found, self.classes)
            for index, (view, found) in enumerate(zip(views, self.predict(views), strict=True))
        }

    def pretrained(self) -> Mapping[str, str]:
        source = self.backbone.pretrained_cfg.get("hf_hub_id")
        return {"backbone": source} if source else {}

    @classmethod
    def interpret(cls, weights: Weights) -> Weights:
        return convert(weights)

    def adapt_weights(self, tensors: dict[str, Tensor], part: str) -> dict[str, Tensor]:
        return fit_classifier(tensors, self.backbone) if part == "backbone" else tensors

    def _padded_shape(self, view: View) -> tuple[int, ...]:
        return tuple(self.pad_to * math.ceil(side / self.pad_to) for side in view.image.shape[1:])

    def _in_original(self, found: Detections, view: View) -> Detections:
        found = found[(found.boxes[:, 2:] > found.boxes[:, :2]).all(1)][: self.options.max_detections or None]
        # Dividing first puts a box on the input's edge exactly on the original's.
        boxes = (
            found.boxes / found.boxes.new_tensor(view.size * 2) * found.boxes.new_tensor(view.truth.size * 2)
        )
        return Detections(boxes, found.labels, found.scores)


def keep_float32(*layers: nn.Module) -> None:
    """Widen these layers' outputs under autocast: bf16 cannot tell pixel 600 from pixel 602."""
    for layer in layers:
        layer.register_forward_hook(_widen)


def _widen(layer: nn.Module, inputs: Any, output: Tensor) -> Tensor:
    return output.float()
