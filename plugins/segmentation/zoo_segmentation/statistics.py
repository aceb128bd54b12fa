"""What the training samples, and no others, say about the bands and the sizes.

Fine-tuned weights keep their band statistics if the new bands are as many and on a like scale: means within
three deviations, and deviations within a factor of three.
"""

import numpy as np

from zoo import Facts, SampleError, Samples, ZooError
from zoo_segmentation.sample import Window

_MOST_AREAS = 400
_MOST_SIDE = 512


def measure(areas: Samples, bands: int) -> Facts:
    """Each band's `mean` and `std` without no-data, the usual shorter `side`, and the `pixels` in all."""
    count = min(len(areas), _MOST_AREAS)
    sizes, moments, failure = [], [], ""
    for index in np.arange(count) * len(areas) // count:
        try:
            area = areas[int(index)]
            height, width = min(area.height, _MOST_SIDE), min(area.width, _MOST_SIDE)
            pixels, _ = area.read(
                Window((area.height - height) // 2, (area.width - width) // 2, height, width)
            )
        except SampleError as error:  # training names and counts it
            failure = f" {error}"
            continue
        sizes.append((area.height, area.width))
        moments.append(_moments(pixels, bands) * [[area.height * area.width / (height * width)], [1], [1]])
    if not moments or not np.sum(moments, 0)[0].any():
        raise ZooError(f"The training images hold no values to learn from. Check `nodata`.{failure}")
    counts, means, variances = np.stack(moments, 1)
    weights = counts / counts.sum(0).clip(min=1)
    mean = (weights * means).sum(0)
    std = np.sqrt((weights * (variances + (means - mean) ** 2)).sum(0))
    return {
        "mean": mean.tolist(),
        "std": np.where(std > 1e-7 * np.abs(mean), std, 1.0).tolist(),  # a band may be constant
        "side": int(np.median(np.min(sizes, 1))),
        "pixels": int(np.prod(sizes, 1).mean() * len(areas)),
    }


def _moments(pixels: np.ndarray, bands: int) -> np.ndarray:
    """(count, mean, variance) by band."""
    values = pixels.reshape(-1, bands, pixels[0].size).astype(np.float64)
    known = ~np.isnan(values)
    count = known.sum((0, 2))
    mean = values.sum((0, 2), where=known) / count.clip(min=1)
    variance = ((values - mean[:, None]) ** 2).sum((0, 2), where=known) / count.clip(min=1)
    return np.stack([count, mean, variance])
