"""The preprocessing and the class names that come with another tool's weights.

A bare state dict gets timm's usual preprocessing, and ImageNet's names if it has 1,000 classes. Pillow and
torch resize with different rounding, which moves a ViT's scores by up to 0.01, so the option `rounding`
follows the weights' library.
"""

import dataclasses
import logging
import re
from typing import Any

import timm
from timm.data import ImageNetInfo, infer_imagenet_subset
from torch import Tensor

from zoo import Facts, Weights, ZooError
from zoo.backbones import for_timm
from zoo_classification import transformers_configs
from zoo_classification.network import head_names, published_config
from zoo_classification.recognition import architecture_of, identify, stated_architecture

log = logging.getLogger("zoo")

_USUAL_HEADS = ["fc", "head.fc", "classif", "last_linear"]
_IN_A_HEAD = re.compile(r"(^|\.)(heads?|classifier)\..*weight$")
_ANY_COUNT = 1000  # for weights with no head; the loader will say what they lack
_OUR_OWN_ARGUMENTS = ("num_classes", "in_chans", "img_size")


def interpret(weights: Weights) -> Weights:
    if weights.model:
        return weights
    if changed := [key for key in transformers_configs.STRIDE_SWITCHES if weights.config.get(key)]:
        raise ZooError(
            f"{weights.name} sets {changed[0]}, which moves a ResNet's strides. No net here does that, so "
            "its outputs would be wrong. Leave the model's name out, and zoo-plugin-transformers runs it."
        )
    vit, tensors = transformers_configs.vit_of(weights.config), for_timm(weights.tensors)
    if "pos_embed" not in tensors:  # a ViT is renamed later, once the size of its input is known
        weights = dataclasses.replace(weights, tensors=tensors)
    architecture = architecture_of(weights)
    usual = published_config(architecture) if architecture else {}
    head = _head(tensors, head_names(usual))
    assumed: list[str] = []
    try:
        stated = preprocessing(_stated_preprocessing(weights.config)) | weights.options
        arguments = _stated_arguments(weights.config)
        facts = _classes(weights, head, assumed)
    except (TypeError, ValueError, KeyError, IndexError, AttributeError) as error:
        raise ZooError(
            f"The settings that come with {weights.name} are not as timm or transformers write them "
            f"({type(error).__name__}: {error}). Mend its config.json, or load the weights without it."
        ) from error
    # The unpadded pool exists only in our own runs, whatever a recipe says.
    options = stated | {"timm_args": arguments | vit[1], "padded_pool": True}
    if vit[0]:
        options |= transformers_configs.vit_options(weights.config)
    stem = _layer(tensors, [str(usual.get("first_conv"))])
    if stem is not None and stem.ndim == 4 and stem.shape[1] == 1:
        options["channels"] = 1
    if "mean" not in stated and head is not None:
        assumed.append(f"timm's usual {'normalisation' if stated else 'preprocessing'} for this net")
    if vit[0] or stated_architecture(weights.config):
        facts["made_for"] = architecture
    if assumed:
        log.info("%s does not say how to use it. Assuming %s.", weights.name, " and ".join(assumed))
    return dataclasses.replace(weights, options=options, facts=facts, resembles=identify(weights))


def _stated_preprocessing(config: dict[str, Any]) -> dict[str, Any]:
    """In timm's words, from a hub config, a transformers preprocessor or a training script's arguments."""
    if "architecture" in config and (stated := config.get("pretrained_cfg", config)).get("input_size"):
        return dict(stated)
    if transformers_configs.is_other_net(config):
        return {}
    if config.get("preprocessor") or transformers_configs.vit_of(config)[0]:
        stated = transformers_configs.preprocessing(config)
    elif isinstance(arguments := config.get("args"), dict):
        keys = ("input_size", "img_size", "mean", "std", "crop_pct", "interpolation")
        name = stated_architecture(config)
        # timm's script takes from the tag whatever its arguments leave out.
        stated = published_config(name) if name in timm.list_pretrained() and "." in name else {}
        stated |= {key: arguments[key] for key in keys if arguments.get(key)}
        if "val_crop_size" in arguments and "val_resize_size" in arguments:  # torchvision's references
            side = arguments["val_crop_size"]
            stated |= {"img_size": side, "crop_pct": side / arguments["val_resize_size"]}
    else:
        stated = {}
    return {key: value for key, value in stated.items() if value}


def _stated_arguments(config: dict[str, Any]) -> dict[str, Any]:
    """What the net was built with. These can change its outputs without changing a tensor's shape."""
    script = config["args"] if isinstance(config.get("args"), dict) else {}
    given = {
        "global_pool": script.get("gp"),
        **script.get("model_kwargs", {}),
        **(config.get("model_args") or {}),
    }
    return {key: value for key, value in given.items() if value is not None and key not in _OUR_OWN_ARGUMENTS}


def preprocessing(config: dict[str, Any]) -> dict[str, Any]:
    """Our options for settings in timm's words."""
    side = config.get("img_size") or config.get("input_size")
    options = {
        "image_size": side[-1] if isinstance(side, list | tuple) else side,
        "crop_fraction": config.get("crop_pct"),
        "crop_mode": config.get("crop_mode"),
        **{key: _per_colour(config[key]) for key in ("mean", "std") if config.get(key)},
    }
    if config.get("interpolation") != "random":  # timm's word for a filter drawn anew in training
        options["interpolation"] = config.get("interpolation")
    return {key: value for key, value in options.items() if value}


def _per_colour(values: Any) -> list[float]:
    numbers = [float(value) for value in (values if isinstance(values, list | tuple) else [values])]
    return numbers * 3 if len(numbers) == 1 else numbers


def _classes(weights: Weights, head: Tensor | None, assumed: list[str]) -> Facts:
    names = weights.facts.get("classes") or _stated_classes(weights.config)
    if head is not None and len(head) == 1 and len(names) == 2:  # the logit of the second class
        return {"classes": names, "multi_label": False}
    count = len(names) if head is None else len(head)
    if names and len(names) != count:
        log.warning(
            "%s names %d classes but has %d, so the names are ignored.", weights.name, len(names), count
        )
        names = []
    subset = infer_imagenet_subset({"num_classes": count})
    if subset:
        imagenet = ImageNetInfo(subset)
        ids, words = imagenet.label_names(), imagenet.label_descriptions()
        if not names and "architecture" not in weights.config:
            assumed.append(f"the {count:,} classes of ImageNet")
        if not names or names in (ids, words):
            return {"classes": words, "class_ids": ids, "multi_label": False}
    multi_label = weights.config.get("problem_type") == "multi_label_classification"
    if names:
        return {"classes": names, "multi_label": multi_label}
    return {"unnamed_classes": count or _ANY_COUNT}


def _stated_classes(config: dict[str, Any]) -> list[str]:
    config = config.get("hyper_parameters", {}) | config  # Lightning's
    if by_index := config.get("id2label") or config.get("idx_to_class"):
        return [str(by_index[str(index)]) for index in range(len(by_index))]
    if isinstance(by_name := config.get("class_to_idx"), dict):
        return sorted(by_name, key=by_name.__getitem__)
    lists = (config.get(key) for key in ("label_names", "classes", "class_names"))
    return next(([str(name) for name in names] for names in lists if isinstance(names, list)), [])


def _head(tensors: dict[str, Tensor], names: list[str]) -> Tensor | None:
    """Only its size is taken from here: the loader still matches every tensor by name."""
    if names:
        # People replace a head by a Sequential, whose last layer then says how many classes there are.
        places = [names, *([f"{name}.{index}" for name in names] for index in reversed(range(10)))]
        return next((layer for place in places if (layer := _layer(tensors, place)) is not None), None)
    inner = [name for name, tensor in tensors.items() if _IN_A_HEAD.search(name) and tensor.ndim > 1]
    if inner and not any(name.endswith("head.fc.weight") for name in inner):
        return tensors[max(inner)]  # the last of the head's layers
    return _layer(tensors, _USUAL_HEADS)


def _layer(tensors: dict[str, Tensor], modules: list[str]) -> Tensor | None:
    """The weight of the outermost layer that has one of these names, under any prefix."""
    endings = tuple(f".{module}.weight" for module in modules)
    found = [name for name, tensor in tensors.items() if f".{name}".endswith(endings) and tensor.ndim > 1]
    return tensors[min(found, key=lambda name: name.count("."))] if found else None


def published_source(architecture: str) -> str:
    """timm's own choice of weights for a net. A name with a tag is a source already."""
    config = published_config(architecture) if timm.is_model(architecture) and "." not in architecture else {}
    source, licence = config.get("hf_hub_id") or config.get("url", ""), config.get("license") or "not stated"
    if config and not source:
        raise ZooError(
            f"timm has no weights for {architecture}. Train it with `zoo train timm/{architecture}`."
        )
    if source and not re.match("apache|mit|bsd", licence):
        raise ZooError(
            f"timm/{architecture} has no default weights: timm's are under the licence {licence}. If that "
            f"suits you, name them: {source}"
        )
    return source
