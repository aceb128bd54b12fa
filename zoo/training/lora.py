"""LoRA, through peft: the loaded weights stay as they are, and weights files hold the adapters merged in."""

import logging
import re
from collections import Counter
from collections.abc import Mapping, Sequence
from functools import cache, partial
from typing import Any

from torch import Tensor, nn

from zoo.base.extras import require
from zoo_trainer.contract.task import Task, heads_of
from zoo_trainer.errors import ZooError, listing
from zoo_trainer.globs import matches
from zoo_trainer.hardware.seeding import derive_seed, seed_globals
from zoo_trainer.loop.saving import ForFile
from zoo_trainer.weights.report import LoadReport

log = logging.getLogger("zoo")

Choice = dict[str, list[str]]  # the `layers` that get adapters, and the parameters `trained` in full


def choose(task: Task, reports: Sequence[LoadReport]) -> Choice:
    """Heads, discriminators and whatever no load has filled train in full."""
    whole = tuple(f"{name}." for name in (*heads_of(task), *task.training_only))
    trainable = [name for name, parameter in task.named_parameters() if parameter.requires_grad]
    if not reports:
        log.warning("Nothing was loaded, so LoRA adapts the weights that the model was built with.")
    loaded = {name for report in reports for name in report.loaded} if reports else set(trainable)
    kept = {name for name in trainable if name in loaded and not f"{name}.".startswith(whole)}
    uses = Counter(parameter for _, parameter in task.named_parameters(remove_duplicate=False))
    layers = [
        name
        for name, layer in task.named_modules()
        if f"{name}.weight" in kept and _suits(layer) and uses[layer.get_parameter("weight")] == 1
    ]
    for glob in task.options.lora_targets:
        if not any(matches(name, glob, task.network) for name in layers):
            raise ZooError(f"lora_targets: '{glob}' matches none of {listing(layers)}.")
    globs = task.options.lora_targets or ["*"]
    layers = [name for name in layers if any(matches(name, glob, task.network) for glob in globs)]
    if not layers:
        raise ZooError("LoRA finds no loaded linear layer or plain convolution. Set lora_rank=0.")
    return {"layers": layers, "trained": [name for name in trainable if name not in kept]}


def _suits(layer: nn.Module) -> bool:
    """A subclass may compute something else, which an adapter could not be merged into."""
    if type(layer) in (nn.Conv1d, nn.Conv2d, nn.Conv3d):
        conv: Any = layer
        return (conv.groups, set(conv.dilation), conv.padding_mode) == (1, {1}, "zeros")
    return type(layer) is nn.Linear


def inject(task: Task, choice: Choice) -> ForFile:
    """Returns the function that merges the adapters in a table of the task's tensors."""
    peft, options = require("peft", "lora", "LoRA"), task.options
    alpha = options.lora_alpha or 2 * options.lora_rank
    targets = "|".join(map(re.escape, choice["layers"]))
    seed_globals(derive_seed(options.seed, "lora"))
    peft.inject_adapter_in_model(
        peft.LoraConfig(r=options.lora_rank, lora_alpha=alpha, target_modules=targets), task
    )
    for name in choice["trained"]:
        task.get_parameter(name).requires_grad_(True)
    for name in choice["layers"]:
        layer: Any = task.get_submodule(name)
        layer.__class__ = _transparent(layer.__class__)
    sizes = [(parameter.numel(), parameter.requires_grad) for parameter in task.parameters()]
    log.info(
        f"LoRA adapts {len(choice['layers']):,} layers: {sum(size for size, trains in sizes if trains):,} of "
        f"{sum(size for size, _ in sizes):,} parameters train."
    )
    return partial(_merged, choice["layers"], alpha / options.lora_rank)


@cache
def _transparent(kind: Any) -> type:
    """For nets that read a layer's attributes in place of calling it, as many with attention do."""

    class Adapted(kind):
        @property
        def weight(self) -> Tensor:
            down, up = self.lora_A["default"].weight, self.lora_B["default"].weight
            return _with_change(self.base_layer.weight, down, up, self.scaling["default"])

        def __getattr__(self, name: str) -> Any:
            try:
                return super().__getattr__(name)
            except AttributeError:
                return getattr(super().__getattr__("base_layer"), name)

    return Adapted


def _with_change(weight: Tensor, down: Tensor, up: Tensor, scale: float) -> Tensor:
    return weight + scale * (up.flatten(1) @ down.flatten(1)).view(weight.shape)


def _merged(layers: Sequence[str], scale: float, tensors: Mapping[str, Tensor]) -> dict[str, Tensor]:
    merged = {name.replace(".base_layer.", "."): tensor for name, tensor in tensors.items()}
    for name in layers:
        down, up = (merged.pop(f"{name}.lora_{side}.default.weight") for side in "AB")
        merged[f"{name}.weight"] = _with_change(merged[f"{name}.weight"], down, up, scale)
    return merged
