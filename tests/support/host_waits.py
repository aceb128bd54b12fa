"""Finds, on a CPU, the operations for which the host would wait on a GPU."""

from contextlib import contextmanager

import torch
from torch.overrides import TorchFunctionMode
from torch.utils._python_dispatch import TorchDispatchMode

_WAITING = ("_local_scalar_dense", "nonzero", "masked_select", "unique")


class NoHostWaits(TorchDispatchMode):
    def __torch_dispatch__(self, operation, types, arguments=(), keywords=None):
        name = str(operation)
        indexes = arguments[1] if name.startswith(("aten.index.", "aten.index_put")) else ()
        by_mask = any(index is not None and index.dtype == torch.bool for index in indexes)
        assert not by_mask and not any(word in name for word in _WAITING), f"{name} makes the host wait"
        return operation(*arguments, **(keywords or {}))


class _Uploads(TorchFunctionMode):
    """Tensors that are made on a device from Python's numbers, which the dispatcher never sees."""

    def __init__(self, waits):
        super().__init__()
        self._waits = waits

    def __torch_function__(self, function, types, arguments=(), keywords=None):
        result = function(*arguments, **(keywords or {}))
        is_made = function in (torch.tensor, torch.Tensor.new_tensor) or (
            function is torch.as_tensor and not torch.is_tensor(arguments[0])
        )
        if is_made and result.is_meta:
            self._waits.append("upload")
        return result


class _Transfers(TorchDispatchMode):
    def __init__(self, waits):
        super().__init__()
        self._waits = waits

    def __torch_dispatch__(self, operation, types, arguments=(), keywords=None):
        name, keywords = str(operation), keywords or {}
        if name.startswith("torchvision.nms"):
            self._waits.append("nms")
            return torch.arange(len(arguments[0]), device="meta")
        if name.startswith("aten._to_copy"):
            source = arguments[0]
            target = keywords.get("device", source.device)
            if source.is_meta and target.type == "cpu":
                self._waits.append("download")
                return torch.zeros(source.shape, dtype=source.dtype)
            if source.is_cpu and target.type == "meta" and not keywords.get("non_blocking"):
                self._waits.append("upload")
        return operation(*arguments, **keywords)


@contextmanager
def counted_waits():
    """Lists the waits of code whose tensors are on the `meta` device, and which so takes a GPU's branches.

    Those tensors hold no values. So any other way to read one, such as `item` or indexing by a mask, raises.
    """
    waits = []
    with _Uploads(waits), _Transfers(waits):
        yield waits
