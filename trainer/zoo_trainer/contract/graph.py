"""What a task exports."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

from torch import Tensor


@dataclass(frozen=True)
class Axis:
    """A dimension that an export leaves free. Axes of one name share a value, and the first one's limits."""

    name: str
    min: int = 1
    multiple: int = 1  # of which the value is one, as where a net halves its input five times
    scale: int = 1  # this dimension's size is the value times this, as for an enlarged frame


@dataclass(frozen=True)
class Graph:
    """A function from plain tensors to a tensor or a flat tuple of them, which draws no random numbers.

    Where `module` is one of the task's modules or methods, and the task predicts through it alone, an
    ONNX file can stand in for the weights.
    """

    module: Callable[..., Any]
    # Examples in the order of the arguments, with varied values. Their first dimension is the free batch.
    inputs: Mapping[str, Tensor]
    outputs: Sequence[str]
    # The other free dimensions, by input: {"images": {2: Axis("height"), 3: Axis("width")}}.
    axes: Mapping[str, Mapping[int, Axis]] = field(default_factory=dict)
    preprocessing: Mapping[str, Any] = field(default_factory=dict)  # JSON: from raw data to the inputs
    usage: str = ""  # a few sentences: what the outputs mean, and how to call a recurrent step
    # The outputs are the columns of rows picked by score, so rounding may reorder or change a few rows.
    ranked: bool = False
    # It takes one sample at a time, and ONNX records it with TorchScript, as torchvision's detectors need.
    unbatched: bool = False
