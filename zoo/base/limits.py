"""Limits on what is read, set above real use."""

import math
import os
import re
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from zoo_trainer.errors import SampleError, ZooError

_MULTIPLES = {"": 1, "k": 10**3, "m": 10**6, "g": 10**9, "t": 10**12}


@dataclass(frozen=True)
class Limit:
    """A number that the environment variable `variable` overrides, written as 8000000, 8e6, 8M or 8MB."""

    variable: str
    default: int
    unit: str

    @property
    def value(self) -> int:
        text = os.environ.get(self.variable, "").strip()
        if not text:
            return self.default
        parts = re.fullmatch(r"(\d+(?:\.\d+)?(?:e\d\d?)?) ?([kmgt]?)b?", text.lower().replace("_", ""))
        number = float(parts[1]) * _MULTIPLES[parts[2]] if parts else 0
        if not 1 <= number < math.inf:
            raise ZooError(f"{self.variable} is '{text}'. Set it to a number of {self.unit}: 500, 8M or 2G.")
        return int(number)

    def refusal(self, finding: str) -> str:
        return (
            f"{finding}, past the limit of {self.value:,} {self.unit}. "
            f"If it is meant to be so, set the environment variable {self.variable} higher."
        )


PIXELS = Limit("ZOO_MAX_PIXELS", 400 * 10**6, "pixels")
CONFIG_BYTES = Limit("ZOO_MAX_CONFIG_BYTES", 16 * 10**6, "bytes")
ANNOTATION_BYTES = Limit("ZOO_MAX_ANNOTATION_BYTES", 4 * 10**9, "bytes")
NESTING = Limit("ZOO_MAX_NESTING", 64, "levels")
UNPACKED_BYTES = Limit("ZOO_MAX_UNPACKED_BYTES", 2 * 10**12, "bytes")
UNPACKED_RATIO = Limit("ZOO_MAX_UNPACKED_RATIO", 200, "times its own size")


def check_pixels(width: int, height: int, name: object) -> None:
    """Refuse an image by the size in its header, before it is decoded."""
    if width * height > PIXELS.value:
        raise SampleError(PIXELS.refusal(f"{name} has {width:,} x {height:,} pixels"))


def check_nesting(value: Any, name: object) -> None:
    """Refuse lists and mappings that are nested too deeply, or contain themselves."""
    level = [value]
    for _ in range(NESTING.value + 1):
        containers = {id(item): item for item in level if isinstance(item, Mapping | list | tuple)}
        if not containers:
            return
        level = [
            child
            for item in containers.values()
            for child in (item.values() if isinstance(item, Mapping) else item)
        ]
    raise too_deep(name)


def too_deep(name: object) -> ZooError:
    return ZooError(NESTING.refusal(f"{name} is nested too deeply"))
