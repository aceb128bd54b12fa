"""Detectors built outside a run."""

import msgspec
import numpy as np
import torch
from PIL import Image

from zoo.catalog import discovery
from zoo_detection.scenes import Scene, Truth


def build(record, classes=("cat", "dog"), recipe=None, **changes):
    """The model at a recipe's size, or else at the conformance kit's."""
    values = {**record.defaults, **(record.recipes[recipe] if recipe else record.check), **changes}
    options, facts = msgspec.convert(values, record.options), {"classes": list(classes), "small_object": 0.3}
    task = discovery.import_target(record.target)
    torch.manual_seed(0)
    return task(msgspec.structs.replace(options, **task.settle(options, facts)), facts)


def scene(boxes, size=(96, 64), ignored=False, image=None):
    boxes = np.array(boxes, float).reshape(-1, 4)
    truth = Truth(size, boxes, np.zeros(len(boxes), int), np.full(len(boxes), ignored), name="photo.jpg")
    return Scene(image or Image.effect_mandelbrot(size, (-2, -1, 1, 1), 20), truth)
