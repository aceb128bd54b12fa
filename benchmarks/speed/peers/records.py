"""What every training peer takes and leaves: the same flags, and zoo's two files for the same reader."""

import argparse
import json
import time
from pathlib import Path

from safetensors.torch import save_file
from torch import nn


def flags() -> argparse.Namespace:
    parser = argparse.ArgumentParser()
    parser.add_argument("name")
    parser.add_argument("data", type=Path)
    parser.add_argument("--out", type=Path, required=True)
    parser.add_argument("--like", type=Path, help="a run of zoo, whose work this one repeats")
    parser.add_argument("--device", default="cpu")
    for number in ("--seed", "--workers", "--size", "--batch", "--steps"):
        parser.add_argument(number, type=int, default=0)
    return parser.parse_args()


class Records:
    def __init__(self, folder: Path) -> None:
        folder.mkdir(parents=True)
        self._folder, self._started = folder, time.monotonic()

    def add_row(self, step: int, split: str, **values: float) -> None:
        row = {"step": step, "split": split, "seconds": time.monotonic() - self._started, **values}
        with (self._folder / "metrics.jsonl").open("a") as file:
            file.write(json.dumps(row) + "\n")

    def save_model(self, net: nn.Module, step: int) -> None:
        partial = self._folder / "model.partial"
        weights = {name: tensor.contiguous() for name, tensor in net.state_dict().items()}
        save_file(weights, partial, {"step": str(step), "weights": "live"})
        partial.replace(self._folder / "model.safetensors")
