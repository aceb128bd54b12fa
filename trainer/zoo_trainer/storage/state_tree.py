"""Nested state as JSON and a flat table of tensors, so that saving it needs no pickle."""

import math
from collections import deque
from collections.abc import Mapping
from typing import Any

import numpy as np
import torch
from torch import Tensor

from zoo_trainer.errors import ZooError


def flatten(value: Any, tensors: dict[str, Tensor], path: str) -> Any:
    """JSON for `value`, whose tensors move to `tensors`. Each JSON object is one {kind: content} pair."""
    if isinstance(value, np.generic):
        value = value.item()
    if isinstance(value, float) and not math.isfinite(value):
        return {"float": str(value)}
    if value is None or isinstance(value, bool | int | float | str):
        return value
    if isinstance(value, Tensor | np.ndarray):
        while path in tensors:
            path += "'"
        tensors[path] = value.detach().cpu() if isinstance(value, Tensor) else torch.tensor(value)
        if isinstance(value, np.ndarray):
            return {"array": path}
        return {"tensor" if value.device.type == "cpu" else "device_tensor": path}
    if isinstance(value, Mapping):
        pairs = [[flatten(k, tensors, path), flatten(v, tensors, f"{path}/{k}")] for k, v in value.items()]
        return {"dict": pairs}
    if isinstance(value, list | tuple | deque):
        items = [flatten(item, tensors, f"{path}/{index}") for index, item in enumerate(value)]
        if isinstance(value, deque):
            return {"deque": [value.maxlen, items]}
        return items if isinstance(value, list) else {"tuple": items}
    raise ZooError(
        f"Cannot checkpoint {path}, a {type(value).__name__}. Declared state may hold numbers, strings, "
        "tensors, lists and dicts, or be an object with `state_dict` and `load_state_dict`."
    )


def restore(node: Any, tensors: Mapping[str, Tensor], device: torch.device) -> Any:
    def build(node: Any) -> Any:
        match node:
            case list():
                return [build(item) for item in node]
            case {"float": text}:
                return float(text)
            case {"tensor": path}:
                return tensors[path].clone()
            case {"device_tensor": path}:
                return tensors[path].to(device, copy=True)
            case {"array": path}:
                return tensors[path].numpy().copy()
            case {"dict": pairs}:
                return {build(key): build(item) for key, item in pairs}
            case {"tuple": items}:
                return tuple(build(items))
            case {"deque": [limit, items]}:
                return deque(build(items), limit)
        return node

    return build(node)
