"""Turning a 2D ResNet's weights into a 3D net's, which then sees a still clip as the 2D net saw its picture.

That holds exactly for R3D. R(2+1)D's stem is narrower than the 2D one, and CSN's depthwise convolutions have
room for only one spatial pattern of each filter.
"""

import re

import torch
from torch import Tensor, nn

from zoo_action.nets.blocks import Factorised, Separated

Tensors = dict[str, Tensor]

_IMAGE_EPS, _EPS = 1e-5, 1e-3
_NEIGHBOUR_CORRELATION, _COLOUR_CORRELATION = 0.98, 0.9
_SHRINKING = 1 / 8  # so a raised response passes a ReLU unchanged down to eight deviations


def is_image_resnet(tensors: Tensors) -> bool:
    return "conv1.weight" in tensors and tensors["conv1.weight"].ndim == 4


def inflate(image: Tensors, net: nn.Module) -> Tensors:
    """What does not fit is left as it is, for the loader to report."""
    tensors = {
        name: tensor.float() if tensor.is_floating_point() else tensor for name, tensor in image.items()
    }
    for name, module in net.named_modules():
        weight = tensors.get(f"{name}.weight")
        norm = re.sub(r"conv(\d)$", r"bn\1", name).replace("downsample.0", "downsample.1")
        if weight is None or weight.ndim != 4 or f"{norm}.running_var" not in tensors:
            continue
        mean, variance = tensors[f"{norm}.running_mean"], tensors[f"{norm}.running_var"]
        deviation = (variance + _IMAGE_EPS).sqrt()
        gain = tensors[f"{norm}.weight"]
        if isinstance(module, Factorised) and _fits(weight, module.temporal, module.spatial):
            parts, mean = _factorised(module, weight, mean, variance, gain)
            variance, deviation = torch.ones_like(variance), torch.ones_like(variance)
        elif isinstance(module, Separated) and _fits(weight, module.depthwise, module.depthwise):
            mixture, pattern = _rank_one(weight)
            parts = {"pointwise.weight": mixture[..., None, None, None]} | _under(
                "bn", module.bn.state_dict()
            )
            parts["depthwise.weight"] = _over_time(pattern, module.depthwise)
        elif isinstance(module, nn.Conv3d) and _fits(weight, module, module):
            parts = {"weight": _over_time(_rank_one(weight)[1] if module.groups > 1 else weight, module)}
        else:
            continue
        del tensors[f"{name}.weight"]
        gain = gain * (variance + _EPS).sqrt() / deviation
        tensors |= _under(name, parts)
        tensors |= _under(norm, {"weight": gain, "running_mean": mean, "running_var": variance})
    return tensors


def _fits(weight: Tensor, last: nn.Module, spatial: nn.Module) -> bool:
    kernel = spatial.get_parameter("weight").shape[-2:]
    return len(weight) == len(last.get_parameter("weight")) and weight.shape[-2:] == kernel


def _under(prefix: str, tensors: Tensors) -> Tensors:
    return {f"{prefix}.{name}": tensor for name, tensor in tensors.items()}


def _over_time(weight: Tensor, layer: nn.Module) -> Tensor:
    """The filter goes to the middle frame, and where time is strided also to those that would be skipped.

    Spread over all frames, it would respond less at a clip's ends, and late stages have nothing but ends.
    """
    assert isinstance(layer, nn.Conv3d)
    taps, middle = weight.new_zeros(layer.kernel_size[0]), layer.kernel_size[0] // 2
    taps[middle : middle + layer.stride[0]] = 1
    return weight[:, :, None] * (taps / taps.sum()).view(-1, 1, 1)


def _rank_one(weight: Tensor) -> tuple[Tensor, Tensor]:
    """Each filter as a mixture of channels (outputs, inputs) times one pattern (outputs, 1, 3, 3)."""
    left, sizes, right = torch.linalg.svd(weight.flatten(2), full_matrices=False)
    return left[:, :, 0] * sizes[:, :1], right[:, 0].view(-1, 1, *weight.shape[2:])


def _factorised(
    unit: Factorised, filters: Tensor, mean: Tensor, variance: Tensor, gain: Tensor
) -> tuple[Tensors, Tensor]:
    """The unit's tensors and the mean of its outputs, which are the filters' responses at unit variance.

    The ReLU in the middle must lose nothing. A filter gets a negative twin where there is room, since
    relu(x) - relu(-x) = x. Where there is none, its response is shrunk and raised by 1.
    """
    spatial, deviation = unit.spatial.get_parameter("weight").detach().cpu(), (variance + _IMAGE_EPS).sqrt()
    middle, outputs = len(spatial), len(filters)
    kept, mixture = torch.arange(outputs), torch.eye(outputs)
    if middle < outputs:
        seen = _on_photos(filters) / deviation[:, None]
        kept = _most_distinct(seen * gain[:, None], middle)
        mixture = (seen @ torch.linalg.pinv(seen[kept])).float()
    twins = min(middle - len(kept), outputs)
    raised = (torch.arange(len(kept)) >= twins).float()
    scale = _SHRINKING**raised
    spare = middle - len(kept) - twins  # these keep their random filters, and nothing reads them yet

    def for_middle(values: Tensor, twin: float, rest: float) -> Tensor:
        return torch.cat([values, twin * values[:twins], torch.full((spare,), rest)])

    taken = torch.cat([filters[kept], -filters[:twins]])[:, :, None]
    reading = torch.cat([mixture / scale, -mixture[:, :twins], torch.zeros(outputs, spare)], 1)
    tensors = {
        "spatial.weight": torch.cat([taken, spatial[-spare:]]) if spare else taken,
        "bn.weight": for_middle(scale * ((variance + _EPS).sqrt() / deviation)[kept], 1, 1.0),
        "bn.bias": for_middle(raised, 0, 0.0),
        "bn.running_mean": for_middle(mean[kept], -1, 0.0),
        "bn.running_var": for_middle(variance[kept], 1, 1.0),
        "temporal.weight": _over_time(reading[..., None, None], unit.temporal),
    }
    return tensors, mixture @ (raised / scale)


def _on_photos(filters: Tensor) -> Tensor:
    """Rows whose products are the covariances of the filters' responses to a typical photo.

    Neighbours and colours are much alike, so a small error in a filter's sum would drown its response.
    """
    channels, side = filters.shape[1:3]
    places = torch.cartesian_prod(*[torch.arange(side, dtype=torch.float64)] * 2)
    nearness = _NEIGHBOUR_CORRELATION ** torch.cdist(places, places)
    colours = _COLOUR_CORRELATION + (1 - _COLOUR_CORRELATION) * torch.eye(channels, dtype=torch.float64)
    return filters.flatten(1).double() @ torch.linalg.cholesky(torch.kron(colours, nearness))


def _most_distinct(rows: Tensor, count: int) -> Tensor:
    """The rows from which the others are best rebuilt, chosen greedily."""
    chosen = []
    for _ in range(count):
        chosen.append(int(rows.norm(dim=1).argmax()))
        direction = nn.functional.normalize(rows[chosen[-1]], dim=0)
        rows = rows - (rows @ direction)[:, None] * direction
    return torch.tensor(chosen)
