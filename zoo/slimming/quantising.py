"""From a float ONNX file to one with int8 weights and activations."""

import logging
import math
import tempfile
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from zoo.base.extras import require
from zoo.compression.dry_run import first_line
from zoo.compression.errors import CannotQuantise
from zoo_trainer.errors import ZooError

Feed = Mapping[str, Any]  # arrays, by the name of the graph's input

_WEIGHTED = {"Conv", "ConvTranspose", "Gemm", "MatMul"}
# In int8 too where they lie between such layers, or values would be converted to and fro around each.
_BETWEEN = {"Add", "AveragePool", "Clip", "Concat", "GlobalAveragePool", "MaxPool", "Relu"}
_NEGLIGIBLE = 0.02  # of the weights


def quantise(source: Path, target: Path, feeds: Iterator[Feed]) -> None:
    """`feeds` are real inputs, which show the range of each activation."""
    onnx = require("onnx", "export", "Quantising")
    tools = require("onnxruntime.quantization", "export", "Quantising")

    class Reader(tools.CalibrationDataReader):  # type: ignore[name-defined]
        def get_next(self) -> Feed | None:
            return next(feeds, None)

    try:
        with tempfile.TemporaryDirectory() as scratch, _root_logger_silenced():
            folded = Path(scratch, "folded.onnx")
            tools.quant_pre_process(source, folded, skip_symbolic_shape=True)
            model = onnx.load(folded)
            for number, node in enumerate(model.graph.node):
                node.name = f"{node.op_type}_{number}"
            chosen = _nodes_to_quantise(model.graph)
            tools.quantize_static(
                model,
                target,
                Reader(),
                quant_format=tools.QuantFormat.QDQ,
                op_types_to_quantize=sorted(_WEIGHTED | _BETWEEN),
                nodes_to_quantize=chosen,
                per_channel=True,
                activation_type=tools.QuantType.QUInt8,
                # Without VNNI, x86 adds products with signed weights in 16 bits, where they overflow.
                # Signed weights of 7 bits run faster there, but are three times as far from the float model.
                weight_type=tools.QuantType.QUInt8,
                extra_options={"CalibMovingAverage": True},  # so that one outlier does not set a range
            )
    except (ZooError, OSError):
        raise
    except Exception as error:  # onnxruntime's errors have no common base
        raise CannotQuantise(f"onnxruntime fails on its graph ({first_line(error)})") from error
    model = onnx.load(target)
    said = onnx.load(source, load_external_data=False).metadata_props
    onnx.helper.set_model_props(model, {entry.key: entry.value for entry in said})
    onnx.save(model, target)


def _nodes_to_quantise(graph: Any) -> list[str]:
    """Small last layers and all after them stay in float: 256 levels are too few for a box or a sound."""
    constants = {tensor.name: math.prod(tensor.dims) for tensor in graph.initializer}
    weights = {
        node.name: constants[node.input[1]]
        for node in graph.node
        if node.op_type in _WEIGHTED and node.input[1] in constants
    }
    if not weights:
        raise CannotQuantise("its graph has no convolution or linear layer")
    inner: set[str] = set()  # the nodes that lead to another layer with weights
    needed: set[str] = set()
    for node in reversed(graph.node):
        if needed.intersection(node.output):
            inner.add(node.name)
        if node.name in weights or node.name in inner:
            needed.update(node.input)
    small = _NEGLIGIBLE * sum(weights.values())
    chosen: list[str] = []
    integers: set[str] = set()
    for node in graph.node:
        read = node.input[:1] if node.op_type == "Clip" else node.input
        links = node.op_type in _BETWEEN and node.name in inner and integers.issuperset(read)
        if links or (node.name in weights and (node.name in inner or weights[node.name] > small)):
            chosen.append(node.name)
            integers.update(node.output)
    return chosen


@contextmanager
def _root_logger_silenced() -> Iterator[None]:
    """onnxruntime gives advice through `logging.warning`, which also sets up the caller's logging."""
    root, guard = logging.getLogger(), logging.NullHandler()

    def drop(_: logging.LogRecord) -> bool:
        return False

    root.addHandler(guard)
    root.addFilter(drop)
    try:
        yield
    finally:
        root.removeFilter(drop)
        root.removeHandler(guard)
