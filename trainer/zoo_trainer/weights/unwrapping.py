"""Finding the weights, and the settings beside them, in another tool's checkpoint."""

import argparse
import logging
import re
from collections.abc import Mapping
from typing import Any

from torch import Tensor, nn

from zoo_trainer.errors import ZooError, listing
from zoo_trainer.weights.names import below, without_wrappers

log = logging.getLogger("zoo")

_LIVE_ENTRIES = (
    "state_dict",
    "model_state_dict",
    "model_state",
    "model",
    "net",
    "network",
    "params",
    "weights",
)
_TRAINING_STATE = re.compile(r"optim|^opt(_|$)|sched|scaler|^amp$|^callbacks$|^loops$|rng", re.IGNORECASE)
_AVERAGE = re.compile(r"(^|[._])ema([._]|$)", re.IGNORECASE)
_MAX_DEPTH = 8


def is_average(name: str) -> bool:
    return bool(_AVERAGE.search(name))


def unwrap(checkpoint: Any, name: str, key: str = "") -> dict[str, Tensor]:
    """The tensors under `key`, or else the averaged weights, or else the live ones."""
    if isinstance(checkpoint, nn.Module):
        checkpoint = checkpoint.state_dict()
    if not isinstance(checkpoint, Mapping):
        raise ZooError(
            f"{name} holds a {type(checkpoint).__name__}, not named tensors. Save a `state_dict()`."
        )
    entries = {str(entry): tensors for entry, value in checkpoint.items() if (tensors := _flatten(value))}
    everything = _without_training_state(checkpoint)
    if not everything:
        raise ZooError(f"{name} holds no weights. Its entries are: {listing(checkpoint, 8) or 'none'}.")
    live_entry = next((entry for entry in _LIVE_ENTRIES if entry in entries), "")
    live = _clean(entries[live_entry] if live_entry else everything)
    if key:
        chosen = below(f"{key}.", everything) or below(f"{key}.", live)
        if not chosen:
            known = dict.fromkeys(tensor.partition(".")[0] for tensor in everything)
            raise ZooError(f"{name} has no entry '{key}'. Set load_key to one of: {listing(known, 12)}.")
        return _clean(chosen)
    for entry in filter(is_average, entries if live_entry else ()):
        averaged = _clean(entries[entry])
        if averaged.keys() < live.keys():  # some tools average the parameters alone
            averaged = live | averaged
        if 2 * _size(averaged) >= _size(live):
            log.info(
                "Using the averaged weights of %s; --set load_key=%s takes the live ones.", name, live_entry
            )
            return averaged
    return live


def holds_weights(checkpoint: Any) -> bool:
    """More than a stray loss or counter."""
    tensors = _without_training_state(checkpoint) if isinstance(checkpoint, Mapping) else {}
    return any(tensor.ndim > 1 for tensor in tensors.values())


def _without_training_state(checkpoint: Mapping[Any, Any]) -> dict[str, Tensor]:
    return _flatten({key: checkpoint[key] for key in checkpoint if not _is_training_state(key, checkpoint)})


def settings(checkpoint: Any, depth: int = 0) -> dict[str, Any]:
    """The plain values of a checkpoint, such as its script's arguments and its class names."""
    if isinstance(checkpoint, argparse.Namespace):
        checkpoint = vars(checkpoint)
    if not isinstance(checkpoint, Mapping) or depth > 2:
        return {}
    found: dict[str, Any] = {}
    for entry, value in checkpoint.items():
        if isinstance(value, str | int | float):
            found[str(entry)] = value
        elif isinstance(value, list | tuple) and all(isinstance(item, str | int | float) for item in value):
            found[str(entry)] = list(value)
        elif (depth or not _is_training_state(entry, checkpoint)) and (inner := settings(value, depth + 1)):
            found[str(entry)] = inner
    return found


def _is_training_state(entry: Any, checkpoint: Mapping[Any, Any]) -> bool:
    return not isinstance(checkpoint[entry], Tensor) and bool(_TRAINING_STATE.search(str(entry)))


def _flatten(value: Any, depth: int = 0) -> dict[str, Tensor]:
    if isinstance(value, nn.Module):
        value = value.state_dict()
    if not isinstance(value, Mapping) or depth > _MAX_DEPTH:
        return {}
    tensors = {}
    for entry, item in value.items():
        if isinstance(item, Tensor):
            tensors[str(entry)] = item.detach()
        else:
            tensors |= {f"{entry}.{name}": tensor for name, tensor in _flatten(item, depth + 1).items()}
    return tensors


def _clean(tensors: dict[str, Tensor]) -> dict[str, Tensor]:
    # `AveragedModel` keeps its counter beside the weights.
    return without_wrappers({name: tensor for name, tensor in tensors.items() if name != "n_averaged"})


def _size(tensors: dict[str, Tensor]) -> int:
    return sum(tensor.numel() for tensor in tensors.values())
