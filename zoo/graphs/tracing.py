"""What both graph formats need of `torch.export`: free dimensions, silence, and errors in few words."""

import gc
import io
import logging
import re
import warnings
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager, redirect_stderr, redirect_stdout, suppress
from unittest import mock

import torch
from torch import Tensor, nn

from zoo.graphs.sizes import free_axes
from zoo_trainer.contract.graph import Graph

_OPERATOR_ERRORS = (
    r"No ONNX function found for <?\w*\(?(?:op=)?'?([\w.:]+)",
    r"Could not find an implementation for (\w+)",
    r"No Op registered for (\w+)",
    r"(?:no fake impl registered for|There was no fake impl registered for) <?\w*\(?([\w.:]+)",
    r"(?:UnsupportedOperatorException|DynamicOutputShapeException): ([\w.:]+)",
    r"Type Error: .* of operator \((\w+)\)",
)


@contextmanager
def tracing() -> Iterator[None]:
    """Settings under which batches of 1 and an RNN's length stay free, and tracing takes half the time."""
    from torch.fx.experimental import _config as shapes

    with ExitStack() as stack:
        stack.enter_context(shapes.patch(backed_size_oblivious=True))  # type: ignore[attr-defined]
        if hasattr(torch.fx.config, "do_not_emit_stack_traces"):
            stack.enter_context(mock.patch.object(torch.fx.config, "do_not_emit_stack_traces", True))
        with suppress(ImportError):  # before torch 2.10 the check finds the length fixed
            from torch.export import _patches

            stack.enter_context(_patches.register_lstm_while_loop_decomposition())
            stack.enter_context(_patches.register_gru_while_loop_decomposition())
        for recurrence in (torch.ops.aten.lstm.input, torch.ops.aten.gru.input):
            recurrence._dispatch_cache.clear()
            stack.callback(recurrence._dispatch_cache.clear)
        if gc.isenabled():
            gc.disable()
            stack.callback(gc.enable)
        yield


def trace(module: nn.Module, graph: Graph, inputs: Sequence[Tensor]) -> torch.export.ExportedProgram:
    """Of a module whose one parameter is `*inputs`. The tracer works out how the sizes are related."""
    free = tuple(dict.fromkeys(axes, torch.export.Dim.DYNAMIC) for axes in free_axes(graph).values())
    return torch.export.export(module, tuple(inputs), dynamic_shapes=(free,), strict=False)


@contextmanager
def quietly() -> Iterator[None]:
    """The exporters warn, log and print about their own insides, even when all goes well."""
    level = logging.root.manager.disable
    logging.disable(logging.CRITICAL)
    try:
        with warnings.catch_warnings(), redirect_stdout(io.StringIO()), redirect_stderr(io.StringIO()):
            warnings.simplefilter("ignore")
            yield
    finally:
        logging.disable(level)


def _chain(error: BaseException | None) -> Iterator[BaseException]:
    while error is not None:
        yield error
        error = error.__cause__


def missing_operator(error: BaseException) -> str:
    """The operator that the format or its runtime lacks, if that is what went wrong."""
    text = "\n".join(f"{type(each).__name__}: {each}" for each in _chain(error))
    matches = (re.search(pattern, text) for pattern in _OPERATOR_ERRORS)
    return next((match[1].rstrip(".:") for match in matches if match), "")


def cause_of(error: BaseException) -> str:
    *_, root = _chain(error)
    lines = re.sub(r"\x1b\[\d+m", "", str(root)).strip().splitlines()
    return (lines[0][:300] if lines else type(root).__name__).rstrip(". ")
