"""Lightning: ResNet-50 with every default or, with --like, tuned and doing the work of a run of zoo."""

import argparse
from typing import Any

import lightning
import timm
import torch
from lightning.pytorch.callbacks import WeightAveraging
from lightning.pytorch.loggers import CSVLogger
from torch import Tensor, nn
from torch.optim.swa_utils import get_ema_multi_avg_fn
from torch.utils.data import DataLoader
from torchvision import transforms
from torchvision.datasets import ImageFolder

from benchmarks.speed.peers.records import Records, flags


class Classifier(lightning.LightningModule):
    def __init__(self, net: nn.Module, criterion: nn.Module, optimization: Any) -> None:
        super().__init__()
        self.net, self.criterion, self._optimization = net, criterion, optimization

    def training_step(self, batch: list[Tensor]) -> Tensor:
        loss = self.criterion(self.net(batch[0]), batch[1])
        self.log("loss", loss)
        return loss

    def validation_step(self, batch: list[Tensor]) -> None:
        self.log("top1", (self.net(batch[0]).argmax(1) == batch[1]).float().mean())

    def configure_optimizers(self) -> Any:
        return self._optimization


class Clock(lightning.Callback):
    def __init__(self, records: Records, every: int) -> None:
        self._records, self._every = records, every

    def on_train_batch_end(self, trainer: lightning.Trainer, *_: Any, **__: Any) -> None:
        if trainer.global_step % self._every == 0:
            self._records.add_row(trainer.global_step, "train")


def as_it_comes(given: argparse.Namespace) -> None:
    lightning.seed_everything(given.seed)
    crops = {
        "train": [transforms.RandomResizedCrop(given.size), transforms.RandomHorizontalFlip()],
        "val": [transforms.Resize(given.size), transforms.CenterCrop(given.size)],
    }
    to_tensor = [transforms.ToTensor(), transforms.Normalize((0.485, 0.456, 0.406), (0.229, 0.224, 0.225))]
    train, val = (ImageFolder(given.data / s, transforms.Compose(crops[s] + to_tensor)) for s in crops)
    net = timm.create_model("resnet50", num_classes=len(train.classes))
    module = Classifier(net, nn.CrossEntropyLoss(label_smoothing=0.1), torch.optim.AdamW(net.parameters()))
    trainer = lightning.Trainer(
        accelerator=given.device,
        devices=1,
        max_epochs=1,
        default_root_dir=given.out,
        callbacks=Clock(Records(given.out), 1),
    )
    trainer.fit(
        module,
        DataLoader(train, given.batch, shuffle=True, num_workers=given.workers),
        DataLoader(val, given.batch, num_workers=given.workers),
    )


def tuned(given: argparse.Namespace) -> None:
    from benchmarks.speed.peers.same_work import SameWork  # imports zoo, which the other must not pay for

    work, records = SameWork(given), Records(given.out)
    options = work.options
    cosine = torch.optim.lr_scheduler.CosineAnnealingLR(work.optimizer, given.steps)
    optimization = {"optimizer": work.optimizer, "lr_scheduler": {"scheduler": cosine, "interval": "step"}}
    trainer = lightning.Trainer(
        accelerator=given.device,
        devices=1,
        max_steps=given.steps,
        logger=CSVLogger(given.out),
        log_every_n_steps=options.log_every,
        enable_checkpointing=False,
        enable_progress_bar=False,
        callbacks=[
            WeightAveraging(multi_avg_fn=get_ema_multi_avg_fn(options.ema_decay)),
            Clock(records, options.log_every),
        ],
    )
    trainer.fit(Classifier(work.net, work.criterion, optimization), work.loader)


if __name__ == "__main__":
    arguments = flags()
    (tuned if arguments.like else as_it_comes)(arguments)
