"""Finds, on a CPU, the operations for which the host would wait on a GPU."""

import torch
from torch.utils._python_dispatch import TorchDispatchMode

_WAITING = ("_local_scalar_dense", "nonzero", "masked_select", "unique")


class NoHostWaits(TorchDispatchMode):
    def __torch_dispatch__(self, operation, types, arguments=(), keywords=None):
        name = str(operation)
        indexes = arguments[1] if name.startswith(("aten.index.", "aten.index_put")) else ()
        by_mask = any(index is not None and index.dtype == torch.bool for index in indexes)
        assert not by_mask and not any(word in name for word in _WAITING), f"{name} makes the host wait"
        return operation(*arguments, **(keywords or {}))
