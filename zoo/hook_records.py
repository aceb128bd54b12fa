"""The core's entries in `zoo.hooks`."""

from zoo.records import Hook

TENSORBOARD = Hook(
    "tensorboard",
    "Writes curves, samples and options to the run's tensorboard/ folder.",
    "zoo.tensorboard_log:TensorBoardLog",
    api=1,
    automatic=False,
)
