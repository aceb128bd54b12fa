"""Which net a backbone is: the one that the options name, or the one whose weights are loaded into it."""

import logging
import os
from contextlib import suppress
from typing import Any

import timm
from timm.data import IMAGENET_DEFAULT_MEAN, IMAGENET_DEFAULT_STD

from zoo.backbones.building import is_vit
from zoo.inspection.describe import info
from zoo_trainer.errors import ZooError

log = logging.getLogger("zoo")


def choose_backbone(options: Any, default: str) -> dict[str, Any]:
    """Values for the options `backbone`, `backbone_args`, `mean` and `std`, and whether it is `trained`."""
    sources = [entry.removeprefix("backbone=") for entry in options.load if entry.startswith("backbone=")]
    stored = _stored_options(sources[-1]) if sources and "auto" in (options.backbone, options.mean) else {}
    name, arguments = options.backbone, options.backbone_args
    if name == "auto":
        name = stored.get("architecture") or stored.get("backbone") or default
        if sources and not stored:
            log.warning(
                f"{sources[-1]} is taken to be a {default}. For another net, add --set backbone=NAME."
            )
        if not arguments and is_vit(name):
            arguments = stored.get("timm_args") or stored.get("backbone_args") or {}
    try:
        config = timm.get_pretrained_cfg(name.removeprefix("timm/"))
    except RuntimeError as error:
        raise ZooError(f"timm has no weights called '{name}'. Try '{name.partition('.')[0]}'.") from error
    trained = bool(options.load or (options.pretrained and config and config.hf_hub_id))
    values = {"backbone": name, "backbone_args": arguments, "trained": trained}
    for key, usual in (("mean", IMAGENET_DEFAULT_MEAN), ("std", IMAGENET_DEFAULT_STD)):
        is_stored = isinstance(stored.get(key), list | tuple) and len(stored[key]) == 3
        values[key] = tuple(stored[key] if is_stored else getattr(config, key, usual))
    return values


def _stored_options(source: str) -> dict[str, Any]:
    """What the SRC of `--load backbone=SRC` says of its net."""
    name = source.removeprefix("timm/")
    if timm.is_model(name) and not os.path.exists(source):
        return {"architecture": name}
    with suppress(ZooError):  # loading it says what is wrong
        return (
            info(os.path.abspath(source) if os.path.exists(source) else source, depth=0).get("options") or {}
        )
    return {}
