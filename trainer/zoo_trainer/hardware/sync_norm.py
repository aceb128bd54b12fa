"""BatchNorm over the samples of all ranks.

torch's SyncBatchNorm runs only on GPUs, and converting to it drops what a subclass adds, such as the
activation in timm's norms. So the layers stay as they are, and their call of `batch_norm` is redirected.
"""

from collections.abc import Callable
from typing import Any

import torch
import torch.distributed as dist
from torch import Tensor, nn
from torch.nn import functional
from torch.overrides import TorchFunctionMode

from zoo_trainer.layers import is_batch_norm


class _SumOverRanks(torch.autograd.Function):
    @staticmethod
    def forward(context: Any, values: Tensor) -> Tensor:
        total = values.clone(memory_format=torch.contiguous_format)
        dist.all_reduce(total)
        return total

    @staticmethod
    def backward(context: Any, gradient: Tensor) -> Tensor:
        return _SumOverRanks.apply(gradient)


def _shared_batch_norm(
    inputs: Tensor,
    running_mean: Tensor | None,
    running_var: Tensor | None,
    weight: Tensor | None = None,
    bias: Tensor | None = None,
    training: bool = False,
    momentum: float = 0.1,
    eps: float = 1e-5,
) -> Tensor:
    if not training:
        return functional.batch_norm(inputs, running_mean, running_var, weight, bias, False, momentum, eps)
    wide = inputs.to(torch.promote_types(inputs.dtype, torch.float32))
    axes, shape = [0, *range(2, inputs.ndim)], [1, -1] + [1] * (inputs.ndim - 2)
    own_var, own_mean = (moment.double() for moment in torch.var_mean(wide, axes, correction=0))
    moments = torch.stack([torch.ones_like(own_mean), own_mean, own_var + own_mean.square()])
    count, total, squares = _SumOverRanks.apply(moments * (inputs.numel() // inputs.shape[1]))
    mean = total / count
    var = squares / count - mean.square()
    if running_mean is not None and running_var is not None:
        with torch.no_grad():
            running_mean.lerp_(mean.to(running_mean), momentum)
            running_var.lerp_((var * count / (count - 1)).to(running_var), momentum)
    scale = (var + eps).rsqrt().to(wide) * (1 if weight is None else weight)
    outputs = (wide - mean.to(wide).view(shape)) * scale.view(shape)
    return (outputs if bias is None else outputs + bias.view(shape)).to(inputs.dtype)


class _Redirect(TorchFunctionMode):
    def __torch_function__(
        self, function: Callable[..., Any], types: Any, args: Any = (), kwargs: Any = None
    ) -> Any:
        return (_shared_batch_norm if function is functional.batch_norm else function)(*args, **kwargs or {})


def synchronise_norms(network: nn.Module) -> None:
    def redirect(norm: nn.Module) -> None:
        plain = norm.forward

        def forward(*args: Any, **kwargs: Any) -> Any:
            if not norm.training:  # ranks evaluate different numbers of batches
                return plain(*args, **kwargs)
            with _Redirect():
                return plain(*args, **kwargs)

        norm.forward = forward

    for module in network.modules():
        if is_batch_norm(module):
            redirect(module)
