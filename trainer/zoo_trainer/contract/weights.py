"""Tensors on their way into a task, with what their source says about them."""

from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from torch import Tensor


@dataclass
class Weights:
    name: str  # as the user gave it
    tensors: dict[str, "Tensor"]
    model: str = ""  # the zoo model that they belong to, if known
    options: dict[str, Any] = field(default_factory=dict)  # architecture and preprocessing
    facts: dict[str, Any] = field(default_factory=dict)  # the names of the heads' rows
    config: dict[str, Any] = field(default_factory=dict)  # another tool's settings, as it wrote them
    resembles: str = ""  # the zoo model that a foreign file was recognised as, for messages
