"""What all action models share, and the classifier with one tower."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

import torch
from torch import Tensor, nn

from zoo import Axis, Facts, Graph, Metric, Optim, Task, Weights, ZooError
from zoo.losses import BinaryCrossEntropy, CrossEntropy
from zoo_action import pictures, scores
from zoo_action.clips import log_mel
from zoo_action.clips.channels import channel_names
from zoo_action.clips.preparation import Preparation
from zoo_action.clips.reading import Memory
from zoo_action.nets.inflation import inflate, is_image_resnet
from zoo_action.nets.towers import AudioTower, VisualTower
from zoo_action.options import ActionOptions

Batch = tuple[dict[str, Tensor], Tensor]  # as `Preparation` gives them

_SHOWN = 6
_GENTLE_RATE = 0.1


class ActionTask(Task):
    """A subclass builds its nets, and says which of them sees and what `logits` takes and gives."""

    visual_part = ""
    takes: Sequence[str] = ("clips",)
    gives: Sequence[str] = ("logits",)

    def __init__(self, options: ActionOptions, facts: Facts) -> None:
        super().__init__(options, facts)
        if not facts.get("classes"):
            raise ZooError(
                "Neither data nor weights name the classes. Train this model first, with --data; image "
                "weights alone know no actions."
            )
        self.classes: list[str] = facts["classes"]
        self.multi_label = bool(facts.get("multi_label"))
        if len(self.classes) == 1 and not self.multi_label:
            raise ZooError(
                f"The data has only the class '{self.classes[0]}', so there is nothing to tell apart. If "
                "that folder holds the class folders, give it as --data."
            )
        self.main_metric = "map" if self.multi_label else "top1"
        self._memory = Memory(options.cache_mb)

    @classmethod
    def settle(cls, options: ActionOptions, facts: Facts) -> Mapping[str, Any]:
        pretrained = options.pretrained and options.fits_image_weights
        parts = {entry.partition("=")[0].removeprefix("net.") for entry in options.load}
        has_weights = pretrained or bool(parts - {"audio"})
        # Image weights know neither flow nor CSN's convolutions, so there the statistics must be learnt anew.
        # So they must in a tower that was trained alone, perhaps on other clips.
        frozen = has_weights and options.input == "rgb" and not options.is_separated and "visual" not in parts
        frozen = frozen if options.frozen_backbone_bn == "auto" else options.frozen_backbone_bn
        values = {"frozen_backbone_bn": frozen, "backbone_lr_scale": _GENTLE_RATE if frozen else 1.0}
        settled = {name: value for name, value in values.items() if getattr(options, name) == "auto"}
        return settled | {"pretrained": pretrained, "head_fit": options.head_fit and has_weights}

    def visual_tower(self, part: str) -> VisualTower:
        self.visual_part = part
        self.first_conv = f"{part}.conv1.spatial" if self.options.net == "r2plus1d" else f"{part}.conv1"
        return VisualTower(self.options, len(self.classes), self.multi_label)

    def transform(self, training: bool) -> Preparation:
        return Preparation(self.options, self.facts, self._memory, "sounds" in self.takes, training)

    def logits(self, *inputs: Tensor) -> Any:
        """The tensors in `gives` for those in `takes`; a single one bare."""
        raise NotImplementedError

    def view(self, batch: Batch, number: int = 0) -> list[Tensor]:
        """The arguments of `logits` for one view of each video. The clips stay channels-last in memory."""
        views = {name: batch[0][name][:, number].float() for name in self.takes}
        return [tensor.movedim(4, 2) if name == "clips" else tensor for name, tensor in views.items()]

    def criteria(self) -> Mapping[str, Any]:
        kind = BinaryCrossEntropy if self.multi_label else CrossEntropy
        return {"classification": kind(self.options.label_smoothing)}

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

    def evaluate(self, batch: Batch) -> scores.Logits:
        """A view at a time, so that thirty of them need no more memory than one."""
        views = [self.logits(*self.view(batch, n)) for n in range(batch[0][self.takes[0]].shape[1])]
        by_head = zip(*views, strict=True) if len(self.gives) > 1 else [views]
        return {name: torch.stack([*each], 1).float() for name, each in zip(self.gives, by_head, strict=True)}

    def predict(self, batch: Batch) -> Tensor:
        logits = scores.video_logits(self.evaluate(batch)["logits"], self.multi_label)
        return logits.sigmoid() if self.multi_label else logits.softmax(1)

    def metrics(self) -> Sequence[Metric]:
        return scores.metrics(self.classes, self.multi_label, self.options)

    def samples(self, batch: Batch) -> Mapping[str, Any]:
        inputs, targets = {name: tensor[:_SHOWN] for name, tensor in batch[0].items()}, batch[1][:_SHOWN]
        chances = self.predict((inputs, targets))
        captions = map(self._captions, (targets, chances > 0.5 if self.multi_label else chances.argmax(1)))
        if "clips" in inputs:
            clips = pictures.as_colours(inputs["clips"][:, inputs["clips"].shape[1] // 2])
            return {"predictions": pictures.film_strip(clips, *captions)}
        return {
            "predictions": pictures.film_strip(pictures.as_spectrograms(inputs["sounds"][:, 0]), *captions)[0]
        }

    def _captions(self, labels: Tensor) -> list[str]:
        rows = [row.nonzero().flatten() if self.multi_label else row[None] for row in labels]
        return [", ".join(self.classes[index] for index in row.tolist()) or "(none)" for row in rows]

    def graph(self) -> Graph:
        options, size = self.options, self.options.image_size
        examples, axes, squash = {}, {}, "sigmoid" if self.multi_label else "softmax"
        usage = f"The {squash} of `logits` gives each label's probability; average it over a video's clips."
        preprocessing = {"frames": options.frames, "sampling": options.sampling}
        if options.sampling == "dense":
            preprocessing["frame_stride"] = options.frame_stride
        if "clips" in self.takes:
            channels = channel_names(options)
            examples["clips"] = torch.rand(2, options.frames, len(channels), size, size) * 255
            if "flow" in options.input:
                examples["clips"].narrow(2, channels.index("u"), 2).normal_()
                preprocessing |= {"flow_method": options.flow_method, "flow_gap": options.flow_gap}
            axes["clips"] = {3: Axis("height", min=min(size, 64)), 4: Axis("width", min=min(size, 64))}
            preprocessing |= {"channels": channels, "resize": options.short_side, "image_size": size}
            preprocessing["range"] = [0, 255]
            usage += (
                " Clips are (batch, frames, channels, height, width): centre crops of frames whose short "
                "side is `resize`, with flow in pixels. The graph normalises them."
            )
        if "sounds" in self.takes:
            examples["sounds"] = torch.rand(2, 1, log_mel.STEPS, log_mel.BANDS) * 20
            preprocessing["log_mel"] = log_mel.SETTINGS
            usage += log_mel.USAGE
        return Graph(self.logits, examples, self.gives, axes, preprocessing, usage)

    def pretrained(self) -> Mapping[str, str]:
        source = f"timm/resnet{self.options.depth}.a1_in1k"
        return {self.visual_part.rpartition(".")[2]: source} if self.options.fits_image_weights else {}

    @classmethod
    def interpret(cls, weights: Weights) -> Weights:
        """An image ResNet needs its own width, whatever the recipe's."""
        stems = (
            t
            for name, t in weights.tensors.items()
            if t.shape[2:] == (7, 7) and name.endswith("conv1.weight")
        )
        stem = next(stems, None)
        return weights if stem is None else replace(weights, options={**weights.options, "width": len(stem)})

    def adapt_weights(self, tensors: dict[str, Tensor], part: str) -> dict[str, Tensor]:
        if self.visual_part and self.options.net != "tsm" and is_image_resnet(tensors):
            tensors = inflate(tensors, self.get_submodule(self.visual_part))
        return _with_plain_heads(tensors, self.multi_label)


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
    network = "net"
    heads = {"net.fc": "classes"}

    def __init__(self, options: ActionOptions, facts: Facts) -> None:
        super().__init__(options, facts)
        self.net: VisualTower | AudioTower
        if options.input == "audio":
            self.net, self.takes = AudioTower(options, len(self.classes), self.multi_label), ("sounds",)
        else:
            self.net = self.visual_tower("net")

    def logits(self, *inputs: Tensor) -> Tensor:
        return self.net(*inputs)

    def optimizers(self) -> Mapping[str, Optim]:
        return self.optimizers_of(self.net)

    def loss(self, batch: Batch) -> Mapping[str, Tensor]:
        return {"classification": self.criterion["classification"](self.logits(*self.view(batch)), batch[1])}

    def head_inputs(self, batch: Batch) -> tuple[Tensor, Tensor]:
        views = range(batch[0][self.takes[0]].shape[1])
        return torch.stack([self.net.features(*self.view(batch, n)) for n in views]).mean(0), batch[1]
