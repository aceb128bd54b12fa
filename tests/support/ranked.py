"""Tasks for tests with several ranks, which must be able to import them."""

import functools
import os
import signal

import torch
from torch import nn
from torch.utils.checkpoint import checkpoint
from toys import Classifier, ToyOptions, blobs

import zoo


class Joint(Classifier):
    """One Update for two optimizers; a layer that some batches skip; one that a later stage unfreezes."""

    def __init__(self, options, facts):
        super().__init__(options, facts)
        self.rare = nn.Linear(3, 1)

    def optimizers(self):
        return {"body": zoo.Optim([self.conv, self.rare]), "head": zoo.Optim(self.fc)}

    def stages(self):
        return [zoo.Stage("head"), zoo.Stage("all", start=4)]

    def enter_stage(self, name):
        self.conv.requires_grad_(name == "all")

    def step(self, batch):
        logits = checkpoint(self.predict, batch, use_reentrant=False)
        loss = self.criterion["classification"](logits, batch[1])
        if (chosen := batch[0][:, 0, 0, 0] > 1.2).any():
            loss = loss + self.rare(logits[chosen]).square().sum() / len(logits)
        yield zoo.Update(("body", "head"), {"both": loss})


class Drifting(Classifier):
    """Starts from other weights on each rank."""

    def __init__(self, options, facts):
        super().__init__(options, facts)
        nn.init.constant_(self.fc.bias, int(os.environ.get("RANK", 0)))


class Failing(Classifier):
    def loss(self, batch):
        if self.progress.step == 5 and os.environ.get("RANK") == "1":
            if os.environ.get("FAULT") == "raise":
                raise ValueError("out of cheese")
            if os.environ.get("FAULT") == "kill":
                os.kill(os.getpid(), signal.SIGKILL)
        return super().loss(batch)


def _train_and_report(model, folder, options):
    torch.manual_seed(0)
    task = model.target(ToyOptions(**model.defaults), {"classes": ["red", "green", "blue"]})
    zoo.train(task, blobs(), out=folder, **options)
    return dict(task.state_dict())


def train_and_report(model, folder, **options):
    """A job for `run_ranks` that gives back its rank's own weights."""
    return functools.partial(_train_and_report, model, folder, options)


class Centred(Classifier):
    """Trains with a buffer that each rank moves in its own way, and on one rank sometimes has no loss."""

    def __init__(self, options, facts):
        super().__init__(options, facts)
        self.register_buffer("centre", torch.zeros(3))

    def loss(self, batch):
        logits = self.predict(batch)
        self.centre = self.centre.lerp(logits.detach().mean(0), 0.5)
        if self.progress.step == 1 and os.environ.get("RANK") == "1":
            return {}
        return {"classification": self.criterion["classification"](logits - self.centre, batch[1])}
