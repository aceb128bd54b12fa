"""The facts from which a detector chooses its input size and anchors."""

import numpy as np

from zoo import Facts
from zoo_detection.data.packed import PackedScenes


def measure(scenes: PackedScenes) -> Facts:
    sizes, wanted = scenes.sizes, ~scenes.ignored
    facts: Facts = {
        "image_side": int(np.median(sizes.min(1))),
        "image_elongation": round(float(np.median(sizes.max(1) / sizes.min(1))), 2),
    }
    if not wanted.any():
        return facts
    owners = np.repeat(np.arange(len(scenes)), np.diff(scenes.starts))[wanted]
    boxes, frames = scenes.boxes[wanted], sizes[owners]
    sides = boxes[:, 2:] - boxes[:, :2]
    shares = np.sqrt(sides.prod(1)) / frames.min(1)
    overhang = (np.maximum(-boxes[:, :2], boxes[:, 2:] - frames) / sides).max(1)
    return facts | {
        "small_object": max(round(float(np.quantile(shares, 0.05)), 4), 1e-4),  # of the shorter side
        "large_object": round(float(np.quantile(shares, 0.95)), 4),
        "box_ratios": np.quantile(sides[:, 1] / sides[:, 0], (0.05, 0.5, 0.95))
        .round(3)
        .clip(0.01, 100)
        .tolist(),
        "usual_object": round(float(np.median(shares)), 4),
        "usual_objects": int(np.median(np.unique(owners, return_counts=True)[1])),  # in an image that has any
        "most_objects": int(np.bincount(owners).max()),
        "boxes_leave_image": bool((overhang > 0.1).mean() > 0.01),
    }
