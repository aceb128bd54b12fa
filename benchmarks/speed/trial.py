"""What a case is given, and what it gives back."""

from dataclasses import dataclass
from pathlib import Path

from benchmarks.speed.processes import program, zoo
from benchmarks.speed.rows import Reading

Readings = dict[str, Reading]


@dataclass
class Trial:
    """One repeat of a case."""

    seed: int
    out: Path  # an empty folder
    inputs: Path  # a folder for generated data, kept between repeats
    data: Path  # the user's class folders
    cores: int
    workers: int  # the loader processes that zoo takes on this machine
    reduced: bool
    device: str = "cpu"
    boxes: Path | None = None  # the user's detection data

    def size(self, full: int, reduced: int) -> int:
        return reduced if self.reduced else full

    def zoo(self, *arguments: object, **options: object) -> list[object]:
        settings = (f"--set={name}={value}" for name, value in options.items())
        return zoo(
            *arguments, *settings, f"--device={self.device}", f"--seed={self.seed}", "--out", self.out / "zoo"
        )

    def peer(self, module: str, name: str, data: Path, **flags: object) -> list[object]:
        flags = {
            "seed": self.seed,
            "workers": self.workers,
            "out": self.out / name,
            "device": self.device,
        } | flags
        return program(f"peers.{module}", name, data, *(f"--{key}={value}" for key, value in flags.items()))
