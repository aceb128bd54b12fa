"""The library's frozen BatchNorms, computed by torch's own function."""

from torch import Tensor, nn
from torch.nn import functional as F

_TENSORS = {"weight", "bias", "running_mean", "running_var"}


class _FrozenNorm(nn.Module):
    weight: Tensor
    bias: Tensor
    running_mean: Tensor
    running_var: Tensor

    def __init__(self, theirs: nn.Module) -> None:
        super().__init__()
        for name, tensor in theirs.named_buffers():
            self.register_buffer(name, tensor)

    def forward(self, x: Tensor) -> Tensor:
        return F.batch_norm(x, self.running_mean, self.running_var, self.weight, self.bias)


def replace_frozen_norms(net: nn.Module) -> None:
    """Each family has a class that multiplies and then adds, which cannot be folded into a convolution."""
    for parent in list(net.modules()):
        for name, child in parent.named_children():
            if type(child).__name__.endswith("FrozenBatchNorm2d") and child.state_dict().keys() == _TENSORS:
                setattr(parent, name, _FrozenNorm(child))
