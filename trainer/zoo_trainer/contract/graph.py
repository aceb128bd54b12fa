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

    For packed inputs, name the first dimension in `axes`. The export's check repeats the examples to fill
    larger sizes, so indexes and lengths among them must stay valid then. In `preprocessing`, call the trained
    side `image_size`, the side before cropping `resize`, and the span of the values `range`.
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


@dataclass(frozen=True)
class PictureGraph:
    """From one picture of any size, as uint8 (height, width, 3), to the final answer.

    torch traces `net`. What depends on the picture's size is written in ONNX's operators, `around` it.
    """

    net: Graph
    # Given an operator that stands for `net`: an onnxscript function of the picture, which calls it in one
    # place, and returns the `outputs` and then the `details`.
    around: Callable[[Any], Any]
    outputs: Mapping[str, tuple[str, Sequence[int | str]]]  # {"boxes": ("float32", ["found", 4])}
    # How far the outputs and details, as arrays by name, are from what `predict` gives for a PIL image.
    difference: Callable[[Any, Mapping[str, Any]], float]
    measure: str  # what that number is: "the share of pixels that differ"
    tolerance: float
    details: Sequence[
        str
    ] = ()  # values that the data source gets too, though they are no outputs of the file
    free_options: Sequence[str] = ()  # the model's options that the data source applies, outside the file
    usage: str = ""
    differences: Sequence[str] = ()  # sentences, on where the file does less than `predict`
