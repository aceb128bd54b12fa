"""What the four models share: a net from its config, with the weights and preprocessing of its files."""

import inspect
import json
import logging
import os
from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any, ClassVar
from unittest import mock

import torch
from torch import Tensor, nn
from transformers.modeling_layers import GradientCheckpointingLayer

from zoo import Facts, Weights, ZooError
from zoo.nets import NetTask
from zoo_transformers import nets, sharing
from zoo_transformers.norms import replace_frozen_norms
from zoo_transformers.processors import Processor, colour_settings

log = logging.getLogger("zoo")


class TransformersTask(NetTask):
    task: ClassVar[str]  # the end of the model's name
    tries_net = False

    def build(self, num_classes: int, in_channels: int) -> nn.Module:
        config = nets.parsed(self.options.net_config) | self.net_settings()
        if in_channels != config.get("num_channels", 3):
            config["num_channels"] = in_channels
            if inner := config.get("backbone_config"):
                config["backbone_config"] = inner | {"num_channels": in_channels}
        net: Any = nets.new_net(self.task, config, num_classes)
        replace_frozen_norms(net)
        self.heads = nets.heads_of(net, self.task, config, num_classes)
        layers = dict(net.named_modules())
        self.checkpoint_blocks = [
            n for n, each in layers.items() if isinstance(each, GradientCheckpointingLayer)
        ]
        convolutions = (name for name, layer in layers.items() if isinstance(layer, nn.Conv2d | nn.Conv3d))
        self.first_conv = next(convolutions, "")
        self.takes_arguments = set(inspect.signature(net.forward).parameters)
        return net

    def net_settings(self) -> dict[str, Any]:
        """What the options change in the config."""
        return {}

    def call_net(self, inputs: Tensor, **more: Any) -> Any:
        if "interpolate_pos_encoding" in self.takes_arguments:
            more["interpolate_pos_encoding"] = True  # at the net's own size it changes nothing
        inputs = inputs.flip(-3) if self.options.bgr else inputs
        if torch.compiler.is_exporting():
            # RT-DETR takes the `len` of its batch, which would fix the size, and ONNX has no assertions.
            with (
                mock.patch(f"{type(self.net).__module__}.len", _length, create=True),
                mock.patch.dict(os.environ, TRANSFORMERS_DISABLE_TORCH_CHECK="1"),
            ):
                return self.net(inputs, **more)
        try:
            return self.net(inputs, **more)
        except torch.OutOfMemoryError:
            raise
        except (RuntimeError, ValueError) as error:
            raise ZooError(
                f"{type(self.net).__name__} fails on inputs of the shape {tuple(inputs.shape)}: "
                f"{str(error).splitlines()[0].rstrip('.')}. Try the image_size that it was published with."
            ) from error

    def write_hub_configs(self, folder: Path) -> Mapping[str, str]:
        return {**super().write_hub_configs(folder), **sharing.write_configs(self, folder)}

    def colours(self) -> dict[str, list[float]]:
        return {"mean": list(self.options.mean), "std": list(self.options.std)}

    def processor_settings(self) -> dict[str, Any]:
        """The reverse of `preprocessing`: a preprocessor_config.json for the options."""
        return colour_settings(**self.colours(), bgr=self.options.bgr)

    @classmethod
    def interpret(cls, weights: Weights) -> Weights:
        if weights.model:
            return weights
        if "model_type" not in weights.config:
            raise ZooError(
                f"{weights.name} has no config.json of transformers beside it, which would say what net it "
                "holds. Give a hub name, or the folder that `save_pretrained` wrote."
            )
        if weights.config.get("problem_type") == "regression":
            raise ZooError(f"{weights.name} gives real numbers, not the scores of classes. Use a classifier.")
        classes = _class_names(weights)
        config, tensors = nets.read(cls.task, weights, classes)
        if not weights.config.get("preprocessor"):
            log.info(f"{weights.name} has no preprocessor_config.json. Assuming the usual one of its kind.")
        processor = Processor.of(weights.config, weights.name)
        stored = json.dumps(nets.cleaned(json.loads(config.to_json_string(use_diff=False))))
        options = {"net_config": stored, **cls.preprocessing(processor, config)}
        facts = cls.implied_facts(classes or ["LABEL_0", "LABEL_1"], options, weights, processor)
        return replace(weights, tensors=tensors, options=options, facts=facts)

    @classmethod
    def preprocessing(cls, processor: Processor, config: Any) -> dict[str, Any]:
        return processor.colours() | processor.framing()

    @classmethod
    def implied_facts(
        cls, classes: list[str], options: dict[str, Any], weights: Weights, processor: Processor
    ) -> Facts:
        several = len(classes) == 1 or weights.config.get("problem_type") == "multi_label_classification"
        return {"classes": classes, "multi_label": several}


def _length(sized: Any) -> int:
    return sized.shape[0] if isinstance(sized, Tensor) else len(sized)


def _class_names(weights: Weights) -> list[str]:
    """The library leaves them out of a config if they are its default two."""
    names = weights.config.get("id2label") or {}
    try:
        return [str(names[key]) for key in sorted(names, key=int)]
    except (TypeError, ValueError) as error:
        raise ZooError(
            f"The id2label of {weights.name} does not go from numbers to names. Mend it."
        ) from error
