"""The record of the model. It imports no torch."""

from typing import Annotated

import zoo
from zoo_detection import BASE, BaseOptions


class Options(BaseOptions, frozen=True):
    width: Annotated[int, zoo.about("Channels of the merged feature map.", ge=1)] = 64


CENTRENET = BASE.model(
    "centrenet",
    "Finds objects as peaks of a heat map.",
    "zoo_centrenet.model:CentreNet",
    api=1,
    options=Options,
    defaults={"lr_multipliers": {"backbone": 0.2}, "min_score": 0.3, "channels_last": True},
    check={"width": 8},
)
