"""The vocoder, trained against discriminators."""

from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import torch
from torch import Tensor

from zoo import Facts, Optim, Update, losses
from zoo_speech.nsf.discriminators import Discriminators
from zoo_speech.nsf.spectral_loss import SpectralLoss
from zoo_speech.nsf.task import Nsf
from zoo_speech.options import NsfGanOptions

_CRITIC_STEPS = 5


class NsfGan(Nsf):
    options: NsfGanOptions
    adversarial = True
    training_only = ("discriminators",)
    loss_weights: Mapping[str, float] = {"spectral": 45, "features": 2, "adversarial": 1}

    def __init__(self, options: NsfGanOptions, facts: Facts) -> None:
        super().__init__(options, facts)
        choice = options.losses.get("adversarial", "")
        clipped = (choice if isinstance(choice, str) else choice["name"]) == "wgan"
        # Clipping would hold the gain of each weight-normed layer at 0.01, and leave no signal after six.
        self.discriminators = Discriminators(options, normalised=not clipped)

    def criteria(self) -> Mapping[str, Any]:
        return {
            "spectral": SpectralLoss(absolute=True),
            "adversarial": losses.LeastSquaresGan(),
            "features": losses.FeatureMatching(),
        }

    def optimizers(self) -> Mapping[str, Optim]:
        return {"generator": Optim(self.generator), "discriminators": Optim(self.discriminators)}

    def step(self, batch: Sequence[Tensor]) -> Iterator[Update]:
        (mel, pitch, real), gan = batch, self.criterion["adversarial"]
        usual = _CRITIC_STEPS if isinstance(gan, losses.Wgan | losses.WganGp) else 1
        generator_is_due = self.progress.step % (self.options.generator_every or usual) == 0
        with torch.set_grad_enabled(generator_is_due):
            made = self.generator(mel, pitch)
        yield Update(
            "discriminators", {"discriminators": gan.discriminator(self.discriminators, real, made).loss}
        )
        if generator_is_due:
            judged = gan.generator(self.discriminators, real, made, features=True)
            terms = {
                "adversarial": judged.loss,
                "features": self.criterion["features"](judged.fake_features, judged.real_features),
                "spectral": self.criterion["spectral"](made, real),
            }
            yield Update("generator", terms)
