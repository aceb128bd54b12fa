"""Tiny tasks and data sets, for testing the loop through `zoo.train`."""

import json
from typing import Annotated

import torch
from torch import nn
from torch.nn import functional

import zoo
from zoo_trainer.storage.files import read_tensors


class ToyOptions(zoo.Options, frozen=True):
    norm: Annotated[bool, zoo.about("Use BatchNorm.")] = True
    flat: Annotated[bool, zoo.about("Reduce a picture to one pixel before the norm.")] = False
    noise: Annotated[bool, zoo.about("Draw random numbers inside a step.")] = True


class Blobs:
    """Small pictures whose brightest channel is their class."""

    classes = ("red", "green", "blue")

    def __init__(self, count, seed=0, damaged=()):
        generator = torch.Generator().manual_seed(seed)
        self.targets = [index % 3 for index in range(count)]
        self.pictures = torch.randn(count, 3, 4, 4, generator=generator)
        self.pictures[range(count), self.targets] += 0.6
        self.damaged = damaged

    def __len__(self):
        return len(self.targets)

    def __getitem__(self, index):
        if index in self.damaged:
            raise zoo.SampleError(f"picture {index} is torn")
        return self.pictures[index], self.targets[index]


def blobs(train=40, val=21):
    return {"train": Blobs(train), "val": Blobs(val, seed=1)}


def jitter(sample):
    import random

    import numpy as np

    return sample[0] + 0.1 * torch.randn(3, 4, 4) + 0.01 * (random.random() + np.random.rand()), sample[1]


class Classifier(zoo.Task):
    heads = {"fc": "classes"}
    main_metric = "top1"

    def __init__(self, options, facts):
        super().__init__(options, facts)
        self.conv = nn.Conv2d(3, 6, 4) if options.flat else nn.Conv2d(3, 6, 3, padding=1)
        self.norm = nn.BatchNorm2d(6) if options.norm else nn.Identity()
        self.drop = nn.Dropout(0.2 * options.noise)
        self.fc = nn.Linear(6, 3)

    def transform(self, training):
        return jitter if training else super().transform(training)

    def criteria(self):
        return {"classification": zoo.losses.CrossEntropy()}

    def predict(self, batch):
        return self.fc(self.drop(self.norm(self.conv(batch[0])).tanh().mean((2, 3))))

    def loss(self, batch):
        return {"classification": self.criterion["classification"](self.predict(batch), batch[1])}

    def metrics(self):
        return [zoo.metrics.Classification(self.facts["classes"])]


class Gan(zoo.Task):
    """Skips some discriminator steps, by a shared running balance, and keeps a pool of fakes on each rank."""

    adversarial = True
    training_only = ("discriminator",)
    shared_state = ("balance",)
    rank_state = ("pool",)

    def __init__(self, options, facts):
        super().__init__(options, facts)
        self.generator = nn.Conv2d(3, 3, 3, padding=1)
        self.idle = nn.Linear(1, 1)  # never used
        norm = nn.BatchNorm2d(4) if options.norm else nn.Identity()
        self.discriminator = nn.Sequential(nn.Conv2d(3, 4, 3), norm, nn.Tanh(), nn.Conv2d(4, 1, 2))
        self.balance = 0.0
        self.pool = []

    def transform(self, training):
        return jitter if training else super().transform(training)

    def optimizers(self):
        return {
            "generator": zoo.Optim([self.generator, self.idle]),
            "discriminator": zoo.Optim(self.discriminator, lr_scale=2),
        }

    def step(self, batch):
        real = batch[0]
        fake = self.generator(real.flip(1) + (torch.randn_like(real) if self.options.noise else 0))
        shown = fake.detach()
        if self.options.noise:
            self.pool = [*self.pool[-2:], shown]
            shown = self.pool[int(torch.randint(len(self.pool), ()))]
        updating = self.balance < 1
        if updating:
            critic = functional.softplus(self.discriminator(shown)).mean()
            critic = critic + functional.softplus(-self.discriminator(real)).mean()
            yield zoo.Update("discriminator", {"critic": critic})
        fooling = functional.softplus(-self.discriminator(fake)).mean()
        yield zoo.Update("generator", {"fooling": fooling}, log={"updated": float(updating)})
        if self.progress.closes_step:
            self.balance = self.balance + self.mean_over_ranks(fooling) if updating else 0.0

    def predict(self, batch):
        return self.generator(batch[0])


def toy(task, **defaults):
    """A record for a task, with quiet and quick defaults."""
    quick = {"batch_size": 8, "lr": 0.02, "log_every": 1, "device": "cpu", "workers": 0}
    return zoo.Model(task.__name__, "", task, api=1, data="", options=ToyOptions, defaults=quick | defaults)


CLASSIFIER, GAN = toy(Classifier, channels_last=True), toy(Gan)


class StopAt(zoo.Tracker):
    def __init__(self, step):
        self.step = step

    def on_step(self, step):
        if step.step == self.step:
            raise zoo.Interrupted("Stop here.")


def weights(folder, name="last"):
    return read_tensors(folder / f"{name}.safetensors")[0]


def rows(folder, split=None):
    """metrics.jsonl without its clock."""
    found = [json.loads(line) for line in (folder / "metrics.jsonl").read_text().splitlines()]
    return [
        {k: v for k, v in row.items() if k != "seconds"} for row in found if split in (None, row["split"])
    ]


def summary(folder):
    return json.loads((folder / "summary.json").read_text())


def assert_same_run(one, other):
    """Bit for bit: both weights files, the whole newest checkpoint's tensors and every logged number."""
    for name in ("last", "model"):
        torch.testing.assert_close(weights(one, name), weights(other, name), rtol=0, atol=0)
    newest = [weights(max(folder.glob("checkpoints/step-*")), "tensors") for folder in (one, other)]
    torch.testing.assert_close(*newest, rtol=0, atol=0)
    assert rows(one) == rows(other)
    assert [summary(one)[key] for key in ("metrics", "best")] == [
        summary(other)[key] for key in ("metrics", "best")
    ]
