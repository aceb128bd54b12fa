"""From a raw (image, label) pair to tensors."""

import math
import random
from typing import Any

import numpy as np
import torch
from PIL import Image
from timm.data import rand_augment_transform
from timm.data.mixup import cutmix_bbox_and_lam
from timm.data.random_erasing import RandomErasing
from torch import Tensor
from torch.nn import functional as F

from zoo import Facts
from zoo.images import Bands, alike, to_tensor
from zoo_classification.options import decoded_side

_WIDEST_ASPECT = 4 / 3
LONGEST_STRIP = 16  # times its width; of a longer image only the middle is resized


class Preparation:
    """Gives an image (channels, size, size), normalised, and a class index, zeros and ones, or a number.

    Evaluation gives the pixels of timm's own transform, so published weights score as published.
    """

    def __init__(self, options: Any, facts: Facts, training: bool) -> None:
        self.options, self.training = options, training
        self.size: int = options.image_size
        self.filter = Image.Resampling[options.interpolation.upper()]
        self.multi_label_classes = len(facts["classes"]) if facts.get("multi_label") else 0
        self.target_scale = target_scale(facts)
        colours = torch.tensor([options.mean, options.std]).view(2, 3, 1, 1)
        self.bands = Bands(options, facts)
        self.channels = self.bands.channels(options.channels)
        is_grey = self.channels == 1
        self.mean, self.std = (
            colours.mean(1, keepdim=True) if is_grey else colours[:, torch.arange(self.channels) % 3]
        )
        self.resized = math.floor(self.size / options.crop_fraction)
        self.min_side = decoded_side(options)

    def __call__(self, sample: tuple[Any, Any]) -> tuple[Tensor, Tensor]:
        source, label = sample
        mode = "RGB" if self.options.channels == 3 else "L"
        images = self.bands.read(source, mode=mode, min_side=self.min_side, cache=label is not None)
        prepare = self._augmented if self.training else self._centred
        parts = [to_tensor(image) for image in alike(prepare, images)]
        pixels = (parts[0] if len(parts) == 1 else torch.cat(parts)).sub_(self.mean).div_(self.std)
        if self.training and self.options.random_erasing:
            pixels = RandomErasing(self.options.random_erasing, mode="pixel", device="cpu")(pixels)
        return pixels, self._target(label)

    def _target(self, label: Any) -> Tensor:
        if self.target_scale:
            mean, std = self.target_scale
            return torch.tensor(0.0 if label is None else (float(label) - mean) / std)
        if not self.multi_label_classes:
            return torch.tensor(-1 if label is None else int(label))
        target = torch.zeros(self.multi_label_classes)
        target[[] if label is None else torch.as_tensor(label, dtype=torch.long)] = 1
        return target

    def _augmented(self, image: Image.Image) -> Image.Image:
        image = image.resize((self.size, self.size), self.filter, box=self._random_box(*image.size))
        if magnitude := self.options.rand_augment:
            settings = {"img_mean": self._fill(image), "interpolation": self.filter}
            image = rand_augment_transform(f"rand-m{magnitude}-mstd0.5-inc1", settings)(image)
        mirror = self.options.flip and random.random() < 0.5
        return image.transpose(Image.Transpose.FLIP_LEFT_RIGHT) if mirror else image

    def _fill(self, image: Image.Image) -> tuple[int, ...]:
        return tuple(round(255 * value) for value in self.mean.flatten().tolist()[: len(image.getbands())])

    def _random_box(self, width: int, height: int) -> tuple[float, float, float, float]:
        # Where evaluation stretches the whole image, crops keep near its shape instead of near a square.
        shape = width / height if self.options.crop_mode == "squash" else 1
        for _ in range(10):
            area = width * height * random.uniform(self.options.crop_area, 1)
            aspect = shape * _WIDEST_ASPECT ** random.uniform(-1, 1)
            across, down = math.sqrt(area * aspect), math.sqrt(area / aspect)
            if across <= width and down <= height:
                break
        else:
            across = min(width, height * shape * _WIDEST_ASPECT)
            down = min(height, width / shape * _WIDEST_ASPECT)
        left, top = random.uniform(0, width - across), random.uniform(0, height - down)
        return left, top, min(left + across, width), min(top + down, height)

    def _centred(self, image: Image.Image) -> Image.Image:
        side, mode = self.resized, self.options.crop_mode
        if mode == "center" and max(image.size) > LONGEST_STRIP * min(image.size):
            image = _middle(image, *(min(length, 2 * min(image.size)) for length in image.size))
        if mode == "squash":
            width = height = side
        elif mode == "border":
            width, height = (max(round(side * length / max(image.size)), 1) for length in image.size)
        else:
            width, height = (int(side * length / min(image.size)) for length in image.size)
        fill = self._fill(image) if mode == "border" else 0
        if self.options.rounding == "transformers" and self.options.interpolation in ("bilinear", "bicubic"):
            image = _resized_by_torch(image, width, height, self.options.interpolation)
            # An odd margin is rounded down.
            width, height = (side - max(side - self.size, 0) % 2 for side in image.size)
            return _middle(image.crop((0, 0, width, height)), self.size, self.size, fill)
        return _middle(image.resize((width, height), self.filter), self.size, self.size, fill)


def target_scale(facts: Facts) -> tuple[float, float] | None:
    """In regression, the mean and deviation by which the net's output is standardised."""
    return (facts.get("target_mean", 0.0), facts.get("target_std", 1.0)) if facts.get("regression") else None


def _resized_by_torch(image: Image.Image, width: int, height: int, mode: str) -> Image.Image:
    """It differs from Pillow by one level in some pixels, which moves a ViT's scores by up to 0.01."""
    pixels = torch.from_numpy(np.atleast_3d(np.array(image))).permute(2, 0, 1)[None]
    resized = F.interpolate(pixels, (height, width), mode=mode, antialias=True)
    return Image.fromarray(resized[0].permute(1, 2, 0).squeeze(2).numpy())


def _middle(image: Image.Image, width: int, height: int, fill: Any = 0) -> Image.Image:
    """Crop or pad around the centre, rounding as torchvision does."""
    spare = (width - image.width, height - image.height)
    left, top = (extra // 2 if extra > 0 else round(extra / 2) for extra in spare)
    canvas = Image.new(image.mode, (width, height), fill)
    canvas.paste(image, (left, top))
    return canvas


def mix(images: Tensor, targets: Tensor, shares: Tensor) -> tuple[Tensor, Tensor]:
    """Mixup: sample i keeps `shares[i]` of itself, and takes the rest from its mirror in the batch."""
    mixed_images = torch.lerp(images.flip(0), images, shares.view(-1, 1, 1, 1))
    return mixed_images, torch.lerp(targets.flip(0), targets, shares.view(-1, 1))


def cut_mix(images: Tensor, targets: Tensor, share: float) -> tuple[Tensor, Tensor]:
    """CutMix: each image keeps about `share` of its area, and gets a box from its mirror in the batch."""
    (top, bottom, left, right), kept = cutmix_bbox_and_lam(images.shape, share)
    mixed = images.clone()
    mixed[..., top:bottom, left:right] = images[..., top:bottom, left:right].flip(0)
    return mixed, torch.lerp(targets.flip(0), targets, float(kept))
