"""Building the library's nets, and reading its files into them, with no code or request from a repository."""

import json
import logging
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import Any

import torch
from torch import Tensor, nn
from transformers.utils import logging as their_logging

from zoo import Head, Weights, ZooError, listing
from zoo_transformers.families import class_for, stated_class

log = logging.getLogger("zoo")

# Each can name code or weights to fetch, or describes only the file.
_LEFT_OUT = {
    *("auto_map", "custom_pipelines", "attn_implementation", "experts_implementation", "fusion_config"),
    *("use_pretrained_backbone", "transformers_weights", "id2label", "label2id", "num_labels"),
    *("dtype", "torch_dtype", "transformers_version", "preprocessor", "problem_type", "return_dict"),
}
# RT-DETR would keep anchors for one input size, and a second head would get no loss.
_OVERRIDES = {"anchor_image_size": None, "eval_size": None, "use_auxiliary_head": False}


def cleaned(config: Mapping[str, Any]) -> dict[str, Any]:
    return {
        key: cleaned(value) if isinstance(value, Mapping) else value
        for key, value in config.items()
        if key not in _LEFT_OUT and not key.startswith("_")
    }


def parsed(net_config: str) -> dict[str, Any]:
    try:
        config = json.loads(net_config)
    except ValueError as error:
        raise ZooError(f"net_config is not JSON ({error}). Give the text of a config.json.") from error
    if not isinstance(config, dict):
        raise ZooError("net_config must be a JSON object. Give the text of a config.json.")
    return config


@contextmanager
def quietly(doing: str) -> Iterator[None]:
    """zoo reports a load itself, and a config that the library refuses gets one message."""
    level, has_bars = their_logging.get_verbosity(), their_logging.is_progress_bar_enabled()
    their_logging.set_verbosity_error()
    their_logging.disable_progress_bar()
    try:
        yield
    except ZooError:
        raise
    except Exception as error:  # its checks raise many kinds
        cause = " ".join(str(error).split())[:300].rstrip(".")
        raise ZooError(f"transformers cannot {doing} ({type(error).__name__}: {cause}).") from error
    finally:
        their_logging.set_verbosity(level)
        if has_bars:
            their_logging.enable_progress_bar()


def _configured(task: str, stated: Mapping[str, Any], classes: int) -> tuple[Any, Any]:
    kind = class_for(task, stated)
    config = kind.config_class.from_dict(cleaned(stated))
    config.update({key: value for key, value in _OVERRIDES.items() if hasattr(config, key)})
    config.num_labels, config.architectures = classes, [kind.__name__]
    return kind, config


def new_net(task: str, stated: Mapping[str, Any], classes: int) -> nn.Module:
    with quietly(f"build this {stated.get('model_type')} net"):
        kind, config = _configured(task, stated, classes)
        return kind._from_config(config, dtype=torch.float32)


def heads_of(net: nn.Module, task: str, stated: Mapping[str, Any], classes: int) -> dict[str, Head]:
    """What grows in a net for one class more. A row beyond the classes is "no object"."""
    with torch.device("meta"):
        grown = new_net(task, stated, classes + 1).state_dict()
    layers = {name for name, layer in net.named_modules(remove_duplicate=False) if hasattr(layer, "weight")}
    return {
        f"net.{layer if (layer := name.rpartition('.')[0]) in layers else name}": Head(
            "classes", trailing=len(tensor) - classes
        )
        for name, tensor in net.state_dict().items()
        if tensor.shape != grown[name].shape
    }


def read(task: str, weights: Weights, classes: Sequence[str]) -> tuple[Any, dict[str, Tensor]]:
    """The full config, and the tensors under the names of the net's modules, which a file's are not."""
    if "quantization_config" in weights.config:
        raise ZooError(f"{weights.name} is quantised. Use the weights that it was made from.")
    count = len(classes) or 2
    with quietly(f"read {weights.name}"), torch.random.fork_rng([]):
        torch.default_generator.manual_seed(0)  # for what the file lacks
        kind, config = _configured(task, weights.config, count)
        net, found = kind.from_pretrained(
            None,
            config=config,
            state_dict=weights.tensors,
            dtype=torch.float32,
            ignore_mismatched_sizes=True,
            output_loading_info=True,
            use_kernels=False,
        )
    unfilled = {*found["missing_keys"], *(name for name, *_ in found["mismatched_keys"])}
    if stated_class(weights.config) != kind.__name__:  # a backbone, whose new parts are yet to be trained
        heads = tuple(f"{name}." for name in heads_of(net, task, weights.config, count))
        fresh = {name for name in found["missing_keys"] if not f"net.{name}.".startswith(heads)}
        if fresh and 2 * len(fresh) < len(weights.tensors):
            log.info(f"{weights.name} lacks {listing(sorted(fresh), 3)}, which start from random values.")
            unfilled = (unfilled - fresh) | {n for n in net.state_dict() if f"net.{n}.".startswith(heads)}
    tensors = {name: tensor for name, tensor in net.state_dict().items() if name not in unfilled}
    unused = {f"left_over.{name}": torch.empty(0) for name in found["unexpected_keys"]}  # for the report
    return net.config, tensors | unused
