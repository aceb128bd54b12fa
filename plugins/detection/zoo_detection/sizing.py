"""Input size and anchors, chosen from the boxes of the training data."""

import logging
import math
from typing import Any

from zoo import Facts
from zoo_detection.options import DetectorOptions, ImageOptions

log = logging.getLogger("zoo")

_COCOS_SMALL_OBJECT = 0.03
_HARD_BELOW = 8  # pixels
_SMALLEST_INPUT = 192
_FINE_LEVEL_BELOW = 16  # pixels; objects under two cells of P3 need P2


def settle_input(options: ImageOptions, facts: Facts) -> dict[str, Any]:
    """Values for the options that follow the data. The fallbacks describe COCO."""
    small_object = facts.get("small_object", _COCOS_SMALL_OBJECT)
    image_size = options.image_size
    if image_size == "auto":
        wanted = max(options.auto_object_size / small_object, _SMALLEST_INPUT)
        # Enlarging adds no detail, so it is only done for objects that the pyramid would miss.
        useful = max(facts.get("image_side", 480), _FINE_LEVEL_BELOW / small_object)
        image_size = min(32 * math.ceil(min(wanted, useful) / 32), options.max_image_size)
    return {
        "image_size": image_size,
        "max_aspect": min(max(facts.get("image_elongation", 1), 1.67), 4),
        "max_detections": max(100, 2 * facts.get("most_objects", 0)),
        "crowd_metrics": facts.get("crowdhuman", False),
    }


def settle_sizes(options: DetectorOptions, facts: Facts, last_level: int = 6) -> dict[str, Any]:
    """With the pyramid and the anchors."""
    values, small_object = settle_input(options, facts), facts.get("small_object", _COCOS_SMALL_OBJECT)
    image_size = values["image_size"]
    small_side = small_object * image_size

    first_level = options.first_level
    if first_level == "auto":
        first_level = 2 if small_side < _FINE_LEVEL_BELOW else 3
    stride = 2**first_level
    anchor_size = options.anchor_size
    if anchor_size == "auto":
        anchor_size = float(round(min(max(small_side, 2 * stride), 8 * stride)))
        if small_side < _HARD_BELOW and "small_object" in facts:
            log.warning(
                f"At image_size={image_size} the small objects measure {small_side:.1f} pixels; many will "
                f"be missed. --set image_size={math.ceil(_FINE_LEVEL_BELOW / small_object)} gives them "
                f"{_FINE_LEVEL_BELOW}, and takes longer."
            )
    # The largest anchor should overlap a large object by one half.
    reach = 0.7 * facts.get("large_object", 0) * image_size / anchor_size
    low, middle, high = facts.get("box_ratios", (0.5, 1.0, 2.0))
    spread = min(max(math.sqrt(high / low), 1.5), 3)
    return values | {
        "first_level": first_level,
        "anchor_size": anchor_size,
        "anchor_growth": round(min(max(reach ** (1 / (last_level - first_level)), 2), 3), 2),
        "anchor_ratios": [max(round(middle * spread**power, 2), 0.01) for power in (-1, 0, 1)],
        "clip_boxes": not facts.get("boxes_leave_image", False),
    }


def anchor_sides(options: DetectorOptions, levels: int) -> tuple[tuple[int, ...], ...]:
    """For each pyramid level, from the finest, the sides of its square anchors."""
    steps = [2 ** (scale / options.anchor_scales) for scale in range(options.anchor_scales)]
    first, growth = float(options.anchor_size), float(options.anchor_growth)
    return tuple(
        tuple(max(int(first * growth**level * step), 1) for step in steps) for level in range(levels)
    )
