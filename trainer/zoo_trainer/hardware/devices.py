"""Where a task runs, and at which precision."""

import copy
import dataclasses
import os
import sys
from collections.abc import Callable, Mapping, MutableMapping
from contextlib import AbstractContextManager, nullcontext
from typing import Any

import torch
from torch import Tensor, nn

from zoo_trainer.errors import ZooError
from zoo_trainer.options import TrainerOptions, parse_device

_DTYPES = {"fp32": torch.float32, "bf16": torch.bfloat16, "fp16": torch.float16}
_CHANNELS_LAST = {4: torch.channels_last, 5: torch.channels_last_3d}


def map_tensors(value: Any, function: Callable[[Tensor], Tensor]) -> Any:
    """Rebuild a nest of containers and dataclasses with `function` applied to each tensor."""
    if isinstance(value, Tensor):
        return function(value)
    if isinstance(value, nn.utils.rnn.PackedSequence):  # its batch sizes must stay on the CPU
        data, _, *order = value
        return type(value)(function(data), value.batch_sizes, *map_tensors(order, function))
    if isinstance(value, tuple) and hasattr(value, "_fields"):
        return type(value)(*(map_tensors(item, function) for item in value))
    if isinstance(value, list | tuple):
        return type(value)(map_tensors(item, function) for item in value)
    if isinstance(value, Mapping):
        mapped = copy.copy(value) if isinstance(value, MutableMapping) else {}  # a subclass keeps its kind
        mapped.update({key: map_tensors(item, function) for key, item in value.items()})
        return mapped
    if dataclasses.is_dataclass(value) and not isinstance(value, type):
        fields = (field.name for field in dataclasses.fields(value) if field.init)
        return dataclasses.replace(value, **{f: map_tensors(getattr(value, f), function) for f in fields})
    return value


def usable_cores() -> int:
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


def choose_device(name: str) -> torch.device:
    several = int(os.environ.get("WORLD_SIZE", 1)) > 1
    if name == "auto":
        mps = torch.backends.mps.is_available() and not several  # MPS has no collectives
        name = "cuda" if torch.cuda.is_available() else "mps" if mps else "cpu"
    kind, numbers = parse_device(name)
    if kind == "mps" and not torch.backends.mps.is_available():
        raise ZooError("This machine has no MPS device. Use --device cpu.")
    if kind != "cuda":
        return torch.device(kind)
    rank = int(os.environ.get("LOCAL_RANK", 0))
    if 1 < len(numbers) <= rank:
        raise ZooError(f"--device {name} lists {len(numbers)} devices, but this machine runs more processes.")
    index = numbers[rank] if len(numbers) > 1 else sum(numbers) + rank
    if index >= torch.cuda.device_count():
        raise ZooError(
            f"cuda:{index} was asked for, but PyTorch sees {torch.cuda.device_count()} CUDA devices. "
            "Use fewer --devices, or --device cpu."
        )
    torch.cuda.set_device(index)
    return torch.device("cuda", index)


class Placement:
    def __init__(self, options: TrainerOptions, training: bool = True) -> None:
        self.device = choose_device(options.device)
        self._options = options
        self._training = training
        precision = options.precision
        if precision == "auto" and training and self.device.type == "cuda":
            precision = "bf16" if torch.cuda.is_bf16_supported(including_emulation=False) else "fp16"
        self.precision = "fp32" if precision == "auto" else precision
        self.runs_ahead = self.device.type == "cuda"  # a step's numbers are read a step later

    @property
    def cores(self) -> int:
        """This rank's share."""
        return usable_cores() // int(os.environ.get("LOCAL_WORLD_SIZE", 1))

    @property
    def workers(self) -> int:
        if self._options.workers != "auto":
            return self._options.workers
        if sys.platform != "linux":  # without fork, each loader runs the user's script and imports torch anew
            return 0
        cores = self.cores
        # On a CPU the loader and the net compete for the same cores.
        return min(cores // 6 if self.device.type == "cpu" else cores - 1, 8) if cores else 0

    def autocast(self) -> AbstractContextManager[Any]:
        if self.precision == "fp32":
            return nullcontext()
        # The cache would serve a weight that was cast under no_grad to a later pass that needs gradients.
        return torch.autocast(self.device.type, _DTYPES[self.precision], cache_enabled=False)

    def scoring_autocast(self) -> AbstractContextManager[Any]:
        """Validation runs at full precision, as `predict` does by default, so that the two agree."""
        return nullcontext() if self._training else self.autocast()

    def place(self, module: nn.Module) -> None:
        module.to(self.device)
        recurrent = any(isinstance(part, nn.RNNBase) for part in module.modules())
        if recurrent and self.precision == "bf16" and self._options.precision == "auto":
            self.precision = "fp32"  # autocast runs cuDNN's RNNs in fp16, whose gradients would underflow
        wish = self._options.channels_last
        if self.device.type == "cuda" if wish == "auto" else wish:
            for parameter in module.parameters():
                if parameter.ndim in _CHANNELS_LAST:
                    parameter.data = parameter.data.contiguous(memory_format=_CHANNELS_LAST[parameter.ndim])

    def move(self, batch: Any) -> Any:
        if self.device.type == "cpu":
            return batch
        if self.device.type == "mps":  # it has no float64, which is what Python's floats collate to
            return map_tensors(
                batch, lambda t: (t.float() if t.dtype == torch.float64 else t).to(self.device)
            )
        return map_tensors(batch, lambda tensor: tensor.to(self.device, non_blocking=True))

    @staticmethod
    def fetch(outputs: Any) -> Any:
        """Outputs on the CPU, with half precision widened."""
        half = (torch.float16, torch.bfloat16)
        return map_tensors(outputs, lambda t: t.cpu().float() if t.dtype in half else t.cpu())
