"""Building timm's nets."""

import functools
import math
import re
import sys
from typing import Any

import timm
import torch
from timm.models import VisionTransformer
from torch import Tensor, nn
from torch.overrides import TorchFunctionMode

from zoo import ZooError, suggest
from zoo_classification.options import ClassifierOptions

_LOADER_ARGUMENT = re.compile("pretrained|checkpoint_path|cache_dir")
_EARLY_STRIDE = 4
_FILLS = {"uniform_", "normal_", "kaiming_uniform_", "erfinv_", "mul_", "div_", "add_", "clamp_"}


def published_config(architecture: str) -> dict[str, Any]:
    """What timm knows of a net's usual weights: input size, preprocessing, the head's name."""
    if not timm.is_model(architecture):
        raise ZooError(f"timm has no model '{architecture}'.{suggest(architecture, timm.list_models())}")
    try:
        config = timm.get_pretrained_cfg(architecture)
    except RuntimeError as error:
        bare = architecture.partition(".")[0]
        raise ZooError(
            f"timm has no weights called '{architecture}'. The net itself is timm/{bare}."
        ) from error
    return config.to_dict() if config else {}


def head_names(config: dict[str, Any]) -> list[str]:
    """Nets that were trained by distillation have two."""
    heads = config.get("classifier") or []
    return [heads] if isinstance(heads, str) else list(heads)


def _arguments(options: ClassifierOptions) -> dict[str, Any]:
    if loading := sorted(filter(_LOADER_ARGUMENT.match, options.timm_args)):
        raise ZooError(f"timm_args cannot hold {', '.join(loading)}. Give weights with --load.")
    return options.timm_args


def arguments_for(options: ClassifierOptions, classes: int, channels: int) -> dict[str, Any]:
    arguments: dict[str, Any] = _arguments(options) | {"num_classes": classes, "in_chans": channels}
    if options.dropout or options.architecture.startswith("legacy_se"):  # these drop a fifth unless told
        arguments["drop_rate"] = options.dropout
    if options.drop_path:
        arguments["drop_path_rate"] = options.drop_path
    if published_config(options.architecture).get("fixed_input_size"):
        arguments["img_size"] = options.image_size
    return arguments


def build(options: ClassifierOptions, classes: int, channels: int) -> nn.Module:
    arguments = arguments_for(options, classes, channels)
    try:
        net = timm.create_model(options.architecture, **arguments)
    except (TypeError, AssertionError, ValueError, KeyError) as error:
        raise ZooError(
            f"timm cannot build {options.architecture} with {arguments}: {error}. "
            "Try it without image_size, dropout, drop_path and timm_args. If loaded weights set them, leave "
            "the model's name out."
        ) from error
    adjust(net, options)
    if options.init == "he":
        net.apply(_he_init)
    return net


def adjust(net: nn.Module, options: ClassifierOptions) -> None:
    """Make the changes that timm has no arguments for."""
    if not options.padded_pool:
        if not isinstance(getattr(net, "maxpool", None), nn.MaxPool2d):
            raise ZooError(f"{options.architecture} has no stem pool to change. Leave padded_pool on.")
        net.maxpool = nn.MaxPool2d(3, stride=2, ceil_mode=True)
    if options.joint_pool:
        _pool_jointly(net, options.architecture)
    for norm in net.modules() if options.norm_eps else ():
        if isinstance(norm, nn.LayerNorm):
            norm.eps = options.norm_eps


def _pool_jointly(net: Any, architecture: str) -> None:
    """As the classifiers of DINOv2's authors do, and no pooling of timm."""
    if not isinstance(net, VisionTransformer) or net.global_pool != "token":
        raise ZooError(f"{architecture} has no class token to pool. Leave joint_pool off.")
    vars(net)["pool"] = functools.partial(_token_and_mean, net.num_prefix_tokens)
    net.head = nn.Linear(2 * net.embed_dim, net.num_classes)


def _token_and_mean(prefix: int, tokens: Tensor, pool_type: str | None = None) -> Tensor:
    return torch.cat([tokens[:, 0], tokens[:, prefix:].mean(1)], 1)


class _WithoutFilling(TorchFunctionMode):
    """Meta tensors have no values to fill in, but torch would import its compiler to pretend so."""

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        tensor = args[0] if args else (kwargs or {}).get("tensor")
        if getattr(func, "__name__", "") in _FILLS and isinstance(tensor, Tensor) and tensor.is_meta:
            return tensor
        return func(*args, **(kwargs or {}))


def early_layers(options: ClassifierOptions) -> list[str]:
    """The modules that work at a quarter of the image's size or more, if timm knows the net's stages.

    Their edges and textures suit any photo, and training them takes a third of a step.
    """
    try:
        with torch.device("meta"), _WithoutFilling():
            net = timm.create_model(options.architecture, **_arguments(options))
        stages = [(stage["module"], stage["reduction"]) for stage in getattr(net, "feature_info", ())]
    except Exception:  # `build` says what is wrong with a net, and some need real tensors
        return []
    names = [name for name, _ in net.named_modules()]
    early = [name for name, reduction in stages if reduction <= _EARLY_STRIDE]
    if len(early) in (0, len(stages)) or early[-1] not in names:
        return []
    last = early[-1]
    before = [name for name in names[1 : names.index(last)] if not last.startswith(f"{name}.")]
    outermost = [name for name in (*before, last) if name.rpartition(".")[0] not in before]
    return [name for name in outermost if list(net.get_submodule(name).parameters())]


def blocks_of(net: nn.Module) -> list[str]:
    """The lists of blocks go by a few names in timm."""
    lists = (name for name, _ in net.named_children() if re.fullmatch(r"layer\d|layers|blocks|stages", name))
    return [f"{name}.*" for name in lists if any(True for _ in net.get_submodule(name).children())]


def resized_for(net: nn.Module, tensors: dict[str, Tensor]) -> dict[str, Tensor]:
    """A transformer's position tables at this net's input size, as timm's own loader makes them."""
    convert = getattr(sys.modules[type(net).__module__], "checkpoint_filter_fn", None)
    own = net.state_dict()
    stale = [n for n, t in tensors.items() if "pos" in n and n in own and t.shape != own[n].shape]
    if not stale or convert is None or tensors.keys() - own.keys():
        return tensors
    try:
        converted = convert(dict(tensors), net)
    except (RuntimeError, AssertionError, KeyError):  # another net's tables, which the loader will report
        return tensors
    return tensors | {name: converted[name] for name in stale if name in converted}


def _he_init(module: nn.Module) -> None:
    if isinstance(module, nn.Conv2d):
        nn.init.kaiming_normal_(module.weight, mode="fan_in", nonlinearity="relu")
    elif isinstance(module, nn.BatchNorm2d) and module.affine:
        nn.init.ones_(module.weight)
    elif isinstance(module, nn.Linear):
        bound = 1 / math.sqrt(module.in_features)
        for parameter in module.parameters():
            nn.init.uniform_(parameter, -bound, bound)
