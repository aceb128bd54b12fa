"""The net, optimizer and data of a finished run of zoo, for a loop that is to do the very same work."""

import argparse
from typing import Any

import timm
import torch
from torch.utils.data import DataLoader, Dataset
from torchvision.datasets import ImageFolder

import zoo
from zoo.base.allocator import keep_freed_memory


class Prepared(Dataset[Any]):
    def __init__(self, samples: list[tuple[str, int]], transform: Any) -> None:
        self._samples, self._transform = samples, transform

    def __len__(self) -> int:
        return len(self._samples)

    def __getitem__(self, index: int) -> Any:
        return self._transform(self._samples[index])


class SameWork:
    def __init__(self, given: argparse.Namespace) -> None:
        keep_freed_memory()
        task = zoo.load(given.like, device="cpu").task
        self.options = options = task.options
        torch.manual_seed(given.seed)
        # zoo's own transform, since a slower one would hide the cost of zoo's loop.
        samples = Prepared(ImageFolder(given.data / "train").samples, task.transform(training=True))
        self.loader = DataLoader(
            samples,
            options.batch_size,
            shuffle=True,
            drop_last=True,
            num_workers=given.workers,
            persistent_workers=given.workers > 0,
        )
        self.net: Any = timm.create_model(options.architecture, num_classes=len(task.facts["classes"]))
        self.net.to(given.device, memory_format=torch.channels_last)
        groups: list[dict[str, Any]] = [
            {"params": [p for p in self.net.parameters() if p.ndim > 1]},
            {"params": [p for p in self.net.parameters() if p.ndim <= 1], "weight_decay": 0.0},
        ]
        self.optimizer = torch.optim.AdamW(groups, options.lr, weight_decay=options.weight_decay, fused=True)
        self.criterion = torch.nn.CrossEntropyLoss(label_smoothing=options.label_smoothing)
