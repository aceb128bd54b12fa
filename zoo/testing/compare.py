"""Where two nests of tensors and plain values differ."""

import dataclasses
from collections import deque
from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np
import torch
from torch import Tensor


def differences(one: Any, other: Any, tolerance: float = 0.0, path: str = "") -> Iterator[str]:
    """Their dotted paths. `tolerance` is relative to a tensor's largest value. Unknown objects are equal."""
    one, other = _opened(one), _opened(other)
    if isinstance(one, Mapping) and isinstance(other, Mapping):
        for key in {**one, **other}:
            inner = f"{path}.{key}" if path else str(key)
            if key in one and key in other:
                yield from differences(one[key], other[key], tolerance, inner)
            else:
                yield inner
    elif isinstance(one, Tensor) and isinstance(other, Tensor):
        if not _close(one, other, tolerance):
            yield path
    elif type(one) is not type(other) or (isinstance(one, int | str | bytes) and one != other):
        yield path


def _opened(value: Any) -> Any:
    if isinstance(value, np.generic):
        value = value.item()
    if isinstance(value, float):
        return torch.tensor(value, dtype=torch.float64)
    if isinstance(value, np.ndarray):
        return torch.from_numpy(value.astype(float)) if value.dtype.kind in "biuf" else value.tobytes()
    if isinstance(value, list | tuple | deque):
        return dict(enumerate(value))
    if isinstance(value, type):
        return value
    if hasattr(value, "state_dict"):
        return _opened(value.state_dict())
    if dataclasses.is_dataclass(value):
        return {field.name: getattr(value, field.name) for field in dataclasses.fields(value)}
    return value


def _close(one: Tensor, other: Tensor, tolerance: float) -> bool:
    if one.shape != other.shape or one.dtype != other.dtype:
        return False
    if torch.equal(one, other):
        return True
    if not one.is_floating_point():
        return False
    scale = one.nan_to_num(0, 0, 0).abs().max().item()
    return torch.allclose(one, other, rtol=0, atol=tolerance * scale, equal_nan=True)
