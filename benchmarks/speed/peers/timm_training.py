"""ResNet-18 trained with timm's own parts, as its train.py would: that script is not in timm's wheel."""

import argparse
from dataclasses import dataclass, replace
from typing import Any

import timm
import torch
from timm.data import create_dataset, create_loader, resolve_data_config
from timm.loss import LabelSmoothingCrossEntropy
from timm.optim import create_optimizer_v2
from timm.scheduler import create_scheduler_v2
from timm.utils import random_seed
from torch import nn
from torchvision.datasets import ImageFolder

from benchmarks.speed.peers.records import Records, flags
from zoo.base.allocator import keep_freed_memory


@dataclass(frozen=True)
class Recipe:
    """The defaults are those of timm's script."""

    optimizer: str = "sgd"
    batch: int = 128
    lr: float = 0.1 * 128 / 256
    weight_decay: float = 2e-5
    epochs: int = 300
    warmup_epochs: int = 5
    crop_area: float = 0.08
    colour_jitter: float = 0.4
    interpolation: str = "random"
    pretrained: bool = True  # without them it reads through torchvision's ImageFolder
    frozen: tuple[str, ...] = ()
    tuned: bool = False  # zoo's allocator and memory format, a fused optimizer, and a rate set at each step


_TUNED = Recipe(
    optimizer="adamw",
    batch=16,
    lr=1e-3,
    weight_decay=0.05,
    epochs=3,
    warmup_epochs=0,
    crop_area=0.35,
    colour_jitter=0.0,
    interpolation="bicubic",
    tuned=True,
)
RECIPES = {
    "defaults": Recipe(),
    "tuned": _TUNED,
    "frozen": replace(_TUNED, frozen=("conv1", "bn1", "layer1", "layer2", "layer3")),
    "imagefolder": replace(_TUNED, epochs=5, interpolation="bilinear", pretrained=False),
}


def loader(split: str, net: nn.Module, recipe: Recipe, given: argparse.Namespace) -> Any:
    config, training = resolve_data_config({"img_size": given.size}, model=net), split == "train"
    folder = str(given.data / split)
    return create_loader(
        create_dataset("", folder, search_split=False) if recipe.pretrained else ImageFolder(folder),
        config["input_size"],
        given.batch or recipe.batch,
        is_training=training,
        scale=(recipe.crop_area, 1.0),
        color_jitter=recipe.colour_jitter,
        interpolation=recipe.interpolation if training or not recipe.pretrained else config["interpolation"],
        mean=config["mean"],
        std=config["std"],
        crop_pct=config["crop_pct"],
        num_workers=given.workers,
        persistent_workers=given.workers > 0,
        device=torch.device(given.device),
    )


@torch.inference_mode()
def top1(net: nn.Module, batches: Any, layout: torch.memory_format) -> float:
    net.eval()
    hits = [net(images.contiguous(memory_format=layout)).argmax(1) == labels for images, labels in batches]
    return int(torch.cat(hits).sum()) / sum(map(len, hits))


def main() -> None:
    given = flags()
    recipe, records = RECIPES[given.name], Records(given.out)
    layout = torch.channels_last if recipe.tuned else torch.contiguous_format
    if recipe.tuned:
        keep_freed_memory()
    random_seed(given.seed)
    classes = sum(folder.is_dir() for folder in (given.data / "train").iterdir())
    net: Any = timm.create_model("resnet18.a1_in1k", pretrained=recipe.pretrained, num_classes=classes)
    net.to(given.device, memory_format=layout)
    frozen = [net.get_submodule(name).requires_grad_(False) for name in recipe.frozen]
    train, val = (loader(split, net, recipe, given) for split in ("train", "val"))
    fused: dict[str, Any] = {"fused": True} if recipe.tuned else {}
    optimizer = create_optimizer_v2(net, recipe.optimizer, recipe.lr, recipe.weight_decay, 0.9, **fused)
    schedule, _ = create_scheduler_v2(
        optimizer,
        "cosine",
        num_epochs=recipe.epochs,
        warmup_epochs=recipe.warmup_epochs,
        step_on_epochs=not recipe.tuned,
        updates_per_epoch=len(train),
    )
    criterion, step, best = LabelSmoothingCrossEntropy(0.1), 0, -1.0
    for epoch in range(recipe.epochs):
        net.train()
        for part in frozen:
            part.eval()
        for images, labels in train:
            criterion(net(images.contiguous(memory_format=layout)), labels).backward()
            optimizer.step()
            optimizer.zero_grad()
            step += 1
            schedule.step_update(step)
        schedule.step(epoch + 1)
        score = top1(net, val, layout)
        records.add_row(step, "val", top1=score)
        if score > best:
            best = score
            records.save_model(net, step)


if __name__ == "__main__":
    main()
